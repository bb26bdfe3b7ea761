// Affine warps that turn or shear. Those that only scale and shift are windows, which are quicker.
#pragma once

#include "window.hpp"

namespace mixfeed {

// Output pixel (x, y) lies at `per_x * (x + 0.5) + per_y * (y + 0.5) + origin` on one axis of the source. It is drawn
// only if that is from `start` up to `stop`.
struct SourceAxis {
  double per_x, per_y, origin, start, stop;
};

struct Warp {
  SourceAxis columns, rows;
  Region bounds;  // the part of the output that may be drawn
  Filter filter;  // Lanczos is taken for bicubic
  bool antialiases;

  // Throws unless the warp lies inside both. The other members rely on that.
  void check(Region source, Region out) const;
  // The source's pixels that drawing reads. Empty if none is in view.
  Region needed() const;
};

// Leaves the pixels that do not show the source alone. An `out` of int64 under the nearest filter takes labels.
void draw(const Patch& source, const Warp& warp, LabelTable table, const Image& out);

}  // namespace mixfeed
