// A cursor as the block index stores it: 28 bits of position, and 12 for each DC coefficient.
//
// Indexes outlive releases. If this changes, so must `_FORMAT` in _index/blocks.py.
#pragma once

#include "scan.hpp"

namespace mixfeed::jpeg {

constexpr int mark_dc_bits = 12;

inline Cursor cursor_of(int64_t mark, int mcu) {
  Cursor cursor{mcu, uint32_t(uint64_t(mark) >> 3 * mark_dc_bits)};
  for (int index = 0; index < 3; index++) {
    cursor.dc[index] = mark << (64 - (index + 1) * mark_dc_bits) >> (64 - mark_dc_bits);  // which extends its sign
  }
  return cursor;
}

// Nothing if the cursor does not fit.
inline std::optional<int64_t> mark_of(Cursor cursor) {
  uint64_t mark = cursor.position;
  for (int index = 2; index >= 0; index--) mark = mark << mark_dc_bits | (cursor.dc[index] & ((1 << mark_dc_bits) - 1));
  if (cursor_of(mark, cursor.mcu) != cursor) return {};
  return mark;
}

}  // namespace mixfeed::jpeg
