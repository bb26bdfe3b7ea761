#include "yuv.hpp"

#include <cmath>

#include "window.hpp"

namespace mixfeed {
namespace {

constexpr int fraction_bits = 20;

// Sums are unsigned, so that samples beyond their stated depth wrap around and do no harm.
uint32_t fixed(double value) { return nearest<int32_t>(std::ldexp(value, fraction_bits)); }

// What chroma adds to one colour, for each pixel that these samples serve.
template <int Repeats, class Sample>
void weigh_chroma(const Sample* blue, const Sample* red, int count, const std::array<double, 4>& weights,
                  uint32_t* __restrict sums) {
  uint32_t of_blue = fixed(weights[1]), of_red = fixed(weights[2]), offset = fixed(weights[3] + 0.5);
  for (int x = 0; x < count; ++x) {
    uint32_t sum = blue[x] * of_blue + red[x] * of_red + offset;
    for (int repeat = 0; repeat < Repeats; ++repeat) sums[x * Repeats + repeat] = sum;
  }
}

template <class Sample>
void add_luma(const Sample* luma, uint32_t weight, const uint32_t* sums, int count, uint8_t* __restrict out) {
  for (int x = 0; x < count; ++x) out[x] = std::clamp(int32_t(luma[x] * weight + sums[x]) >> fraction_bits, 0, 255);
}

// `region` is in stored pixels.
template <class Sample>
void convert(const Yuv& frame, Region region, const Image& out) {
  auto& [luma, blue, red] = frame.planes;
  int shift = frame.shift_across;
  int first = region.left >> shift, count = ((region.right - 1) >> shift) + 1 - first;
  auto weigh = std::array{weigh_chroma<1, Sample>, weigh_chroma<2, Sample>, weigh_chroma<4, Sample>}[shift];
  Canvas sums(Type::int32, 3, 1, count << shift);
  for (int y = region.top; y < region.bottom; ++y) {
    int chroma_y = y >> frame.shift_down;
    bool has_new_chroma = y == region.top || y == chroma_y << frame.shift_down;
    for (int colour = 0; colour < 3; ++colour) {
      auto& weights = frame.matrix[colour];
      uint32_t* row = sums.row<uint32_t>(colour, 0);
      if (has_new_chroma)
        weigh(blue.row<Sample>(0, chroma_y) + first, red.row<Sample>(0, chroma_y) + first, count, weights, row);
      add_luma(luma.row<Sample>(0, y) + region.left, fixed(weights[0]), row + region.left - (first << shift),
               region.width(), out.row(colour, y - region.top));
    }
  }
}

void check(const Yuv& frame, Region region, const Image& out) {
  auto& [luma, blue, red] = frame.planes;
  for (int shift : {frame.shift_down, frame.shift_across}) require(0 <= shift && shift <= 2, "chroma is too sparse");
  require(luma.type == Type::uint8 || luma.type == Type::uint16, "samples are uint8 or uint16");
  for (const Image& plane : frame.planes)
    require(plane.type == luma.type && plane.channels == 1 && plane.is_planar(), "the planes differ");
  require(luma.width > 0 && blue.has_shape_of(red) && blue.height > (luma.height - 1) >> frame.shift_down &&
              blue.width > (luma.width - 1) >> frame.shift_across,
          "chroma does not cover luma");
  require(!region.is_empty() && Region{0, luma.height, 0, frame.shown_width}.contains(region),
          "the region lies outside the image");
  require(out.type == Type::uint8 && out.is_planar() && out.channels == 3 && out.height == region.height() &&
              out.width == region.width(),
          "the output has another size");
}

}  // namespace

void to_rgb(const Yuv& frame, Region region, const Image& out) {
  check(frame, region, out);
  const Image& luma = frame.planes[0];
  auto convert_stored = luma.type == Type::uint8 ? convert<uint8_t> : convert<uint16_t>;
  if (frame.shown_width == luma.width) return convert_stored(frame, region, out);

  // The taps are cut from those of a whole row, so that their rounding does not depend on the region.
  Axis whole{0, frame.shown_width, 0, double(luma.width) / frame.shown_width, 0, luma.width, false};
  Taps all = taps_of(whole, Filter::bicubic);
  Taps taps{all.count,
            {all.firsts.begin() + region.left, all.firsts.begin() + region.right},
            {all.weights.begin() + region.left * all.count, all.weights.begin() + region.right * all.count}};
  Region stored{region.top, region.bottom, taps.firsts.front(), taps.firsts.back() + taps.count};
  for (int& first : taps.firsts) first -= stored.left;
  Canvas unstretched(Type::uint8, 3, stored.height(), stored.width());
  convert_stored(frame, stored, unstretched);
  convolve_across(unstretched, taps, out);
}

}  // namespace mixfeed
