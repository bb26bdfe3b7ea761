// The inverse DCT, to 8, 4, 2 or 1 samples a side, with the weights and the rounding of libjpeg-turbo's accurate one.
#pragma once

#include "layout.hpp"

namespace mixfeed::jpeg {

// The order of the frequencies in a block, both down and across. Neighbours are multiplied and added as a pair.
constexpr std::array<int, 8> frequencies = {0, 4, 2, 6, 1, 3, 5, 7};

// Where each coefficient lies in a block.
constexpr std::array<uint8_t, block_size> zigzag_places = [] {
  std::array<int, 8> index_of{};
  for (int index = 0; index < 8; index++) index_of[frequencies[index]] = index;
  std::array<uint8_t, block_size> places{};
  int count = 0;
  for (int diagonal = 0; diagonal < 15; diagonal++) {
    for (int along = std::max(0, diagonal - 7); along <= std::min(diagonal, 7); along++) {
      int row = diagonal % 2 ? along : diagonal - along;
      places[count++] = 8 * index_of[row] + index_of[diagonal - row];
    }
  }
  return places;
}();

// Blocks at even distances, and where their samples go.
struct BlockRow {
  Coefficient* coefficients;  // aligned to 32 bytes
  ptrdiff_t coefficient_step;
  uint8_t* samples;
  ptrdiff_t sample_step, row_stride;
  int count;
};

class Idct {
 public:
  Idct() = default;
  Idct(const Component& component, int side);

  // Leaves the coefficients zero. Returns false if they are larger than any picture's: so large that libjpeg-turbo's
  // vector code would overflow, or its plain code wrap around.
  bool transform(const BlockRow& blocks) const;

 private:
  alignas(32) std::array<int32_t, block_size> quantisers_;
  int side_;
};

}  // namespace mixfeed::jpeg
