// Weighted sums of neighbouring pixels, down an image or across it. Resizing and blurring are both made of these.
//
// Images are planar, and hold uint8 or float64. Sums of uint8 are exact integer arithmetic, so any processor gives the
// same bits.
#pragma once

#include <vector>

#include "image.hpp"

namespace mixfeed {

// Output pixel `i` is the sum over `tap` of `weights[i * count + tap]` times the source's pixel `firsts[i] + tap`.
struct Taps {
  int count;
  std::vector<int> firsts;
  std::vector<double> weights;  // each pixel's add up to 1
};

void convolve_down(const Image& source, const Taps& taps, const Image& out);

// A source of uint8 must have slack.
void convolve_across(const Image& source, const Taps& taps, const Image& out);

// One list of `weights` for every pixel, so `source` is wider than `out` by all but one of them.
void slide_across(const Image& source, const std::vector<double>& weights, const Image& out);

}  // namespace mixfeed
