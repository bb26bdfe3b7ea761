// Drawing a source through a window: any run of crops, resizes, flips and transpositions, as one resample.
#pragma once

#include <string_view>

#include "convolve.hpp"
#include "copy.hpp"
#include "image.hpp"

namespace mixfeed {

constexpr double rounding_slack = 1e-6;  // keeps rounding error from pulling in a neighbouring pixel

inline int whole_within(double place, int least, int most) {
  return static_cast<int>(std::clamp<double>(place, least, most));
}

// A filter is named by its radius, in output pixels.
enum class Filter { nearest, bilinear, bicubic, lanczos };

// One axis of the output. After `before` pixels of padding come `count` pixels of content, which cover the source from
// `start` in strides of `step`, backwards if `is_flipped`. A filter may read the source's pixels from `low` up to
// `high`.
struct Axis {
  int before, count;
  double start, step;
  int low, high;
  bool is_flipped;

  bool resamples() const;
  // The source pixel under the centre of this pixel of content, counted as if the axis were not flipped.
  int nearest_to(int place) const;
};

// Source pixels are counted from `axis.low`. All output pixels have as many taps, which keeps branches predictable.
Taps taps_of(const Axis& axis, Filter filter);

// If `is_transposed`, `y` runs along the source's columns.
struct Window {
  Axis y, x;
  bool is_transposed;
  Filter filter;

  const Axis& rows() const { return is_transposed ? x : y; }
  const Axis& columns() const { return is_transposed ? y : x; }
  Region content() const { return {y.before, y.before + y.count, x.before, x.before + x.count}; }

  // Throws unless the window lies inside both. The other members rely on that.
  void check(Region source, Region out) const;
  // The source's pixels that drawing reads.
  Region needed() const;
  // The smallest scale of the source that leaves two pixels for each of the output's: 1, 2, 4 or 8.
  int largest_reduction() const;
};

// Draws the window's content, and leaves its padding alone. An `out` of int64 under the nearest filter takes labels.
void draw(const Patch& source, const Window& window, LabelTable table, const Image& out);

// Sets the pixels of an object's mask to 1, in an `out` of uint8 that is all 0. `counts` is COCO's compressed run
// lengths of a source of that size.
void draw_runs(std::string_view counts, int height, int width, const Window& window, const Image& out);

}  // namespace mixfeed
