// The last steps of an image: conversion to floating point, and mixing with another image.
#pragma once

#include <vector>

#include "image.hpp"

namespace mixfeed {

// NumPy has no bfloat16, so an image of either half precision is held as uint16.
enum class Precision { single, half, brain };

// `(value - shift) / divisor` for each channel, in float32. With `luma` weights, RGB first becomes one channel:
// the weighted sum, plus 16.
struct Conversion {
  std::vector<float> shifts, divisors, luma;
  Precision precision;

  void check(const Image& source, const Image& out) const;
};

// If nothing `is_read_soon`, float32 is written past the processor's caches.
void convert(const Image& source, const Conversion& conversion, bool is_read_soon, const Image& out);

// `out` keeps `share` of its own values, and takes the rest from `other`.
void blend(const Image& other, float share, const Image& out);

// Copies the pixels at which the one channel of `mask` is not 0.
void paste(const Image& other, const Image& mask, const Image& out);

}  // namespace mixfeed
