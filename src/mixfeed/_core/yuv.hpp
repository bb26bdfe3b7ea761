// A video decoder's planes as RGB, only where they are wanted.
#pragma once

#include <array>

#include "image.hpp"

namespace mixfeed {

struct Yuv {
  // Luma and the two of chroma: uint8 or uint16, with one channel each.
  std::array<Image, 3> planes;
  // One sample of chroma serves 2 to these powers of rows and of columns, as in FFmpeg's usual conversion.
  int shift_down, shift_across;
  // For red, green and blue: the weights of the three samples, and an offset. The sum is a level from 0 to 255.
  std::array<std::array<double, 4>, 3> matrix;
  // The width that makes the pixels square.
  int shown_width;
};

// `region` is in square pixels, and `out` is three planes of uint8. A pixel is the same in whatever region it lies.
void to_rgb(const Yuv& frame, Region region, const Image& out);

}  // namespace mixfeed
