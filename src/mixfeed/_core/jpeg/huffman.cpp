#include "huffman.hpp"

namespace mixfeed::jpeg {
namespace {

constexpr int largest_dc_size = 11;
constexpr int largest_ac_size = 10;
constexpr int sixteen_zeros = 0xF0;

}  // namespace

bool Huffman::read(Bytes table, bool is_dc) {
  Bytes values = table.subspan(longest_code);
  count_ = 0;
  int code = 0;
  for (int length = 1; length <= longest_code; length++, code *= 2) {
    offsets_[length] = int(count_) - code;
    for (int left = table[length - 1]; left > 0; left--) {
      int value = values[count_];
      int size = is_dc ? value : value & 15;
      if (size > (is_dc ? largest_dc_size : largest_ac_size)) return false;
      bool ends_block = !is_dc && size == 0 && value != sixteen_zeros;
      int advance = ends_block ? block_size : (value >> 4) + 1;
      symbols_[count_++] = {uint16_t(code++), uint8_t(length), uint8_t(size), uint8_t(advance)};
    }
    if (code >= 1 << length) return false;  // no code may be all ones
    limits_[length] = code << (longest_code - length);
  }
  return true;
}

bool Codes::read(const Layout& layout) {
  pair_count_ = 0;
  const Component* last = nullptr;
  for (int block = 0; block < layout.blocks_in_mcu; block++) {
    const Component& own = layout.components[layout.component_of[block]];
    bool is_shared =
        last && own.dc_table.data() == last->dc_table.data() && own.ac_table.data() == last->ac_table.data();
    if (!is_shared) {
      Pair& pair = pairs_[pair_count_++];
      if (!pair.dc.read(own.dc_table, true) || !pair.ac.read(own.ac_table, false)) return false;
    }
    pair_of_[block] = pair_count_ - 1;
    last = &own;
  }
  return true;
}

}  // namespace mixfeed::jpeg
