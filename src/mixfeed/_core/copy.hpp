// Moving and filling pixels, with no filter.
#pragma once

#include <span>

#include "image.hpp"

namespace mixfeed {

// Both have one shape, and any strides. Values become the nearest that `out` can hold.
void copy(const Image& source, const Image& out);

// A planar copy.
Canvas copy_as(Type type, const Image& source);

// Sets all of `out` except the region `kept`. `values` has one for all channels, or one for each.
void fill_around(const Image& out, Region kept, std::span<const double> values);

enum class Padding { constant, edge, reflect, symmetric };

// The one of `count` pixels that a padding mode shows at `place`, which may lie outside them.
int extended_place(int place, int count, Padding mode);

// Fills all around `content` by repeating or mirroring it.
void extend(const Image& out, Region content, Padding mode);

// The label of each stored value. A value outside the table is its own label.
using LabelTable = std::span<const int64_t>;

// Writes the pixels that lie `offsets` bytes from `origin` in one channel of a source. `out` has that source's `type`,
// or is int64 and takes labels.
void pick(const uint8_t* origin, Type type, std::span<const ptrdiff_t> offsets, LabelTable table, const Image& out);

}  // namespace mixfeed
