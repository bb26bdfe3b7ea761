// A pixel waits for its left neighbour and for the row above, so one row alone leaves the processor mostly idle. Four
// rows go at once, each a pixel behind the one above it: that diagonal is one vector of 4 rows by 4 channels.
#include "filters.hpp"

#include <algorithm>
#include <cstring>

namespace mixfeed::png {
namespace {

using Diagonal = uint8_t __attribute__((vector_size(16)));
using Pixels = uint32_t __attribute__((vector_size(16)));

// A pixel of fewer than four channels brings bytes of the next along. Their results are overwritten a step later.
uint32_t pixel_at(const uint8_t* bytes) {
  uint32_t pixel;
  std::memcpy(&pixel, bytes, sizeof pixel);
  return pixel;
}

Diagonal gather(const uint8_t* first, ptrdiff_t gap) {
  return Diagonal(Pixels{pixel_at(first), pixel_at(first + gap), pixel_at(first + 2 * gap), pixel_at(first + 3 * gap)});
}

void scatter(Diagonal diagonal, uint8_t* first, ptrdiff_t gap) {
  for (int row = 0; row < Band::height; ++row) {
    uint32_t pixel = Pixels(diagonal)[row];
    std::memcpy(first + row * gap, &pixel, sizeof pixel);
  }
}

// Each row's pixel goes to the row below, and the first row takes `entering`.
Diagonal moved_down(Diagonal diagonal, uint32_t entering) {
#ifdef __clang__
  Pixels moved = __builtin_shufflevector(Pixels{}, Pixels(diagonal), 3, 4, 5, 6);
#else
  Pixels moved = __builtin_shuffle(Pixels{}, Pixels(diagonal), Pixels{3, 4, 5, 6});
#endif
  return Diagonal(moved | Pixels{entering});
}

Diagonal min(Diagonal a, Diagonal b) { return a < b ? a : b; }
Diagonal max(Diagonal a, Diagonal b) { return a > b ? a : b; }

Diagonal average(Diagonal left, Diagonal above) { return (left & above) + ((left ^ above) >> 1); }

// Paeth's predictor, in sums that fit a byte. It is the corner if that lies in the middle third between the other two,
// and otherwise whichever of them is further from the corner.
Diagonal paeth(Diagonal left, Diagonal above, Diagonal corner) {
  Diagonal low = min(left, above), high = max(left, above);
  Diagonal fall = corner - min(left, min(above, corner));
  Diagonal rise = max(left, max(above, corner)) - corner;
  Diagonal lesser = min(fall, rise);
  return fall <= rise - lesser ? high : rise <= fall - lesser ? low : corner;
}

}  // namespace

Band::Band(int width, int channels)
    : width_(width), channels_(channels), stride_(row_size() + 2 * margin), bytes_(2 * height * stride_) {}

void Band::unfilter() {
  auto looks_left = [](Filter filter) { return filter != Filter::none && filter != Filter::up; };
  if (std::any_of(filters.begin(), filters.end(), looks_left)) {
    along_diagonals();
  } else {
    along_rows();
  }
}

void Band::along_diagonals() {
  auto rows_with = [&](Filter filter) {
    Pixels mask{};
    for (int row = 0; row < height; ++row) mask[row] = filters[row] == filter ? ~0u : 0;
    return Diagonal(mask);
  };
  Diagonal is_sub = rows_with(Filter::sub), is_up = rows_with(Filter::up);
  Diagonal is_average = rows_with(Filter::average), is_paeth = rows_with(Filter::paeth);

  const uint8_t* in = filtered(0);
  const uint8_t* row_above = unfiltered(height - 1);  // is read three pixels ahead of where it is overwritten
  uint8_t* out = unfiltered(0);
  ptrdiff_t step = channels_;
  ptrdiff_t gap = stride_ - step;  // one row down, and one pixel back
  Diagonal left{}, corner{};
  for (ptrdiff_t at = 0, end = (width_ + height - 1) * step; at < end; at += step) {
    Diagonal above = moved_down(left, pixel_at(row_above + at));
    Diagonal simple = (left & is_sub) | (above & is_up) | (average(left, above) & is_average);
    left = gather(in + at, gap) + simple + (paeth(left, above, corner) & is_paeth);
    corner = above;
    scatter(left, out + at, gap);
  }
}

// For the two filters that do not look to the left, of which masks are mostly made.
void Band::along_rows() {
  for (int row = 0; row < height; ++row) {
    const uint8_t* in = filtered(row);
    const uint8_t* above = unfiltered((row + height - 1) % height);
    uint8_t* out = unfiltered(row);
    uint8_t is_up = filters[row] == Filter::up ? 0xFF : 0;
    for (size_t at = 0, end = row_size(); at < end; ++at) out[at] = in[at] + (above[at] & is_up);
  }
}

}  // namespace mixfeed::png
