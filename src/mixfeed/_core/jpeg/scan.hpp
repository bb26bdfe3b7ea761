// A scan's coded data as plain bits, which can be read from any position.
#pragma once

#include <bit>
#include <cstring>

#include "layout.hpp"

namespace mixfeed::jpeg {

static_assert(std::endian::native == std::endian::little);

// All that is needed to decode from the beginning of an MCU.
struct Cursor {
  int mcu = 0;
  uint32_t position = 0;        // in bits
  std::array<int16_t, 3> dc{};  // each component's last DC coefficient

  bool operator==(const Cursor&) const = default;
};

// At least 57 bits, the first of them highest. That is enough for any two symbols with their values.
inline uint64_t peek(const uint8_t* bytes, size_t position) {
  uint64_t word;
  std::memcpy(&word, bytes + position / 8, sizeof word);
  return __builtin_bswap64(word) << position % 8;
}

class Scan {
 public:
  // Removes stuffed bytes and restart markers. Nothing if a marker is missing or out of place.
  static std::optional<Scan> unstuff(const Layout& layout);

  // They are followed by ones. No code is all ones, so a reader that stops at an invalid code needs no other check.
  const uint8_t* bytes() const { return bytes_.data(); }
  uint32_t end() const { return starts_.back(); }

  // Where the restart interval that holds this MCU begins, and ends.
  Cursor restart_before(int mcu) const { return {mcu - mcu % interval_, starts_[mcu / interval_]}; }
  uint32_t end_of_interval(int mcu) const { return starts_[mcu / interval_ + 1]; }

 private:
  Buffer bytes_;
  std::vector<uint32_t> starts_;
  int interval_ = 1;
};

}  // namespace mixfeed::jpeg
