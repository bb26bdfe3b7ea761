// What a baseline JPEG's header says about its one scan.
#pragma once

#include <array>

#include "jpeg.hpp"

namespace mixfeed::jpeg {

constexpr int block_size = 64;
constexpr int most_blocks_in_mcu = 10;

// Only its low 16 bits count. The others are there because AMD's processors are slow to store fewer than 32.
using Coefficient = uint32_t;

struct Component {
  int across = 1, down = 1;                      // its blocks in an MCU
  std::array<int16_t, block_size> quantisers{};  // in zigzag order
  Bytes dc_table, ac_table;                      // the number of codes of each length, and then their symbols

  int blocks() const { return across * down; }
};

struct Layout {
  int height = 0, width = 0;
  int component_count = 0;
  std::array<Component, 3> components;  // luma has the most blocks, and the two others have as many as each other

  int mcus_across = 0, mcus_down = 0;
  int blocks_in_mcu = 0;
  std::array<uint8_t, most_blocks_in_mcu> component_of{};  // each block of an MCU
  int restart_interval = 0;                                // in MCUs: all of them if the file has no restart markers
  Bytes scan;                                              // up to the end of the file

  int mcus() const { return mcus_across * mcus_down; }
};

// Nothing unless the file is grey or YCbCr, in one Huffman-coded scan, and its header is in good order.
std::optional<Layout> read_layout(Bytes file);

}  // namespace mixfeed::jpeg
