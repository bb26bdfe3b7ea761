#include "warp.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed {
namespace {

struct Range {
  int first, stop;

  int length() const { return stop - first; }
};

int radius_of(const Warp& warp) { return std::min(static_cast<int>(warp.filter), 2); }

// How much the filter is widened, against aliasing.
double stretch_on(const SourceAxis& axis, const Warp& warp) {
  double step = std::sqrt(axis.per_x * axis.per_x + axis.per_y * axis.per_y);
  return warp.antialiases && step > 1 + rounding_slack ? step : 1;
}

double position(const SourceAxis& axis, double x, double y) { return axis.per_x * x + (axis.per_y * y + axis.origin); }

Range needed_on(const SourceAxis& axis, const Warp& warp) {
  auto [top, bottom, left, right] = warp.bounds;
  auto [least, most] = std::minmax({position(axis, left, top), position(axis, right, top), position(axis, left, bottom),
                                    position(axis, right, bottom)});
  if (std::min(most, axis.stop) <= std::max(least, axis.start)) return {0, 0};
  double reach = radius_of(warp) * stretch_on(axis, warp) + 1;
  int low = static_cast<int>(axis.start + rounding_slack),
      high = static_cast<int>(std::ceil(axis.stop - rounding_slack));
  if (high <= low) return {0, 0};
  int first = whole_within(least - reach, low, high - 1);
  return {first, whole_within(std::ceil(most + reach), first + 1, high)};
}

// Those of the columns of row `y` that fall on the source along this axis.
Range falling_on(const SourceAxis& axis, int y, Range columns) {
  double base = position(axis, 0, y + 0.5);
  if (std::abs(axis.per_x) < 1e-12) {
    bool falls = axis.start <= base + rounding_slack && base + rounding_slack < axis.stop;
    return falls ? columns : Range{columns.first, columns.first};
  }
  auto column_at = [&](double edge) {
    return whole_within(std::ceil((edge - base) / axis.per_x - 0.5 - rounding_slack), columns.first, columns.stop);
  };
  int one_end = column_at(axis.start), other_end = column_at(axis.stop);
  return {std::min(one_end, other_end), std::max(one_end, other_end)};
}

Range covered(const Warp& warp, int y) {
  return falling_on(warp.rows, y, falling_on(warp.columns, y, {warp.bounds.left, warp.bounds.right}));
}

void draw_nearest(const Patch& source, const Warp& warp, LabelTable table, const Image& out) {
  Region needed = warp.needed();
  std::vector<ptrdiff_t> offsets;
  for (int y = warp.bounds.top; y < warp.bounds.bottom; ++y) {
    Range columns = covered(warp, y);
    if (!columns.length()) continue;
    offsets.resize(columns.length());
    for (int x = columns.first; x < columns.stop; ++x) {
      int row = whole_within(position(warp.rows, x + 0.5, y + 0.5) + rounding_slack, needed.top, needed.bottom - 1);
      int column =
          whole_within(position(warp.columns, x + 0.5, y + 0.5) + rounding_slack, needed.left, needed.right - 1);
      offsets[x - columns.first] =
          (row - source.top) * source.pixels.row_stride + (column - source.left) * source.pixels.pixel_stride;
    }
    for (int channel = 0; channel < out.channels; ++channel) {
      Image row = out.channel_range(channel, 1).crop({y, y + 1, columns.first, columns.stop});
      pick(source.pixels.row(channel, 0), source.pixels.type, offsets, table, row);
    }
  }
}

// Filtering works on four channels at once, so the source is first packed with a pixel's channels side by side.
constexpr int lanes = 4;
constexpr int margin = 2;  // of repeated edge pixels: the reach of a filter that is not stretched

using Floats = float __attribute__((vector_size(lanes * sizeof(float))));
using Doubles = double __attribute__((vector_size(lanes * sizeof(double))));

template <class T>
class Packed {
 public:
  explicit Packed(const Image& source)
      : height(source.height),
        width(source.width),
        canvas_(source.type, 1, height + 2 * margin, lanes * (width + 2 * margin)) {
    for (int y = 0; y < height; ++y) {
      const T* planes[lanes];
      for (int lane = 0; lane < lanes; ++lane) planes[lane] = source.row<T>(std::min(lane, source.channels - 1), y);
      T* __restrict row = at(y, 0);
      for (ptrdiff_t x = 0, length = width; x < length; ++x)
        for (int lane = 0; lane < lanes; ++lane) row[lanes * x + lane] = planes[lane][x];
      for (int i = 1; i <= margin; ++i) {
        std::copy_n(row, lanes, row - lanes * i);
        std::copy_n(row + lanes * (width - 1), lanes, row + lanes * (width - 1 + i));
      }
    }
    for (int i = 1; i <= margin; ++i) {
      std::copy_n(at(0, -margin), canvas_.width, at(-i, -margin));
      std::copy_n(at(height - 1, -margin), canvas_.width, at(height - 1 + i, -margin));
    }
  }

  T* at(int y, int x) const { return canvas_.row<T>(0, y + margin) + lanes * (x + margin); }
  ptrdiff_t row_stride() const { return canvas_.row_stride; }

  const int height, width;

 private:
  Canvas canvas_;
};

Floats load_pixel(const uint8_t* pixel) {
#ifdef __AVX2__
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_loadu_si32(pixel)));
#else
  return Floats{float(pixel[0]), float(pixel[1]), float(pixel[2]), float(pixel[3])};
#endif
}

// The filter's weight at a distance. The cubic has a = -1, as Pillow's warps do.
template <class Real>
Real response(Real distance, int radius) {
  Real t = distance < 1 ? distance : distance - 1, u = 1 - t;
  if (radius == 1) return distance < 1 ? u : 0;
  return distance < 1 ? u + t * u * u : distance < 2 ? -t * u * u : 0;
}

// The pixels around a point on one axis, and their weights.
template <class Real>
struct Neighbours {
  int radius, length;
  double stretch;
  std::vector<int> places;
  std::vector<Real> weights;
  Real total = 0;

  Neighbours(int radius, double stretch, int length)
      : radius(radius),
        length(length),
        stretch(stretch),
        places(std::ceil(2 * radius * stretch)),
        weights(places.size()) {}

  void centre_on(double centre) {
    int first = static_cast<int>(std::floor(std::clamp<double>(centre, -1, length + 1) - radius * stretch + 0.5));
    Real offset = first + 0.5 - centre, per_pixel = 1 / stretch;
    total = 0;
    for (int tap = 0, count = places.size(); tap < count; ++tap) {
      places[tap] = std::clamp(first + tap, 0, length - 1);
      total += weights[tap] = response(std::abs(offset + tap) * per_pixel, radius);
    }
  }
};

// The warp, in the coordinates of its packed source.
struct Sampling {
  SourceAxis columns, rows;
  int radius;
  double column_stretch, row_stretch;
};

// Any stretch, in either type. `line` takes `lanes` values for each of the row's `columns`.
template <class T>
void filter_row(const Packed<T>& source, const Sampling& sampling, int y, Range columns, T* line) {
  constexpr bool are_levels = std::is_same_v<T, uint8_t>;
  using Real = std::conditional_t<are_levels, float, double>;
  using Sums = std::conditional_t<are_levels, Floats, Doubles>;
  Neighbours<Real> across(sampling.radius, sampling.column_stretch, source.width);
  Neighbours<Real> down(sampling.radius, sampling.row_stretch, source.height);
  for (int x = columns.first; x < columns.stop; ++x, line += lanes) {
    across.centre_on(position(sampling.columns, x + 0.5, y + 0.5));
    down.centre_on(position(sampling.rows, x + 0.5, y + 0.5));
    Sums sums{};
    for (size_t j = 0; j < down.places.size(); ++j) {
      Sums row{};
      for (size_t i = 0; i < across.places.size(); ++i) {
        const T* pixel = source.at(down.places[j], across.places[i]);
        if constexpr (are_levels) {
          row += across.weights[i] * load_pixel(pixel);
        } else if (across.weights[i] != 0 && down.weights[j] != 0) {  // or a NaN would spread
          row += across.weights[i] * Sums{pixel[0], pixel[1], pixel[2], pixel[3]};
        }
      }
      sums += down.weights[j] * row;
    }
    sums /= across.total * down.total;
    for (int lane = 0; lane < lanes; ++lane) line[lane] = nearest<T>(sums[lane]);
  }
}

// The usual case of levels under a filter that is not stretched, in integers: 14-bit weights across, which leave 6
// fractional bits, and then 14-bit weights down.
template <int taps>
class QuickRow {
 public:
  explicit QuickRow(int most) : offsets_(most + 1), across_(most + 1), down_(most + 1) {}

  void filter(const Packed<uint8_t>& source, const Sampling& sampling, int y, Range columns, uint8_t* line) {
    int count = columns.length();
    std::fill_n(offsets_.data(), count + 1, 0);
    place(sampling.columns, y, columns, source.width, lanes, across_.data());
    place(sampling.rows, y, columns, source.height, source.row_stride(), down_.data());
    const uint8_t* origin = source.at(0, 0);
    ptrdiff_t stride = source.row_stride();
#ifdef __AVX2__
    for (int x = 0; x < count; x += 2) sum_two(origin, stride, x, line + lanes * x);
#else
    for (int x = 0; x < count; ++x) sum_one(origin, stride, x, line + lanes * x);
#endif
  }

 private:
  struct Weights {
    int16_t of_tap[4];
  };

  // Works out the weights on one axis, and adds that axis's part to each pixel's first tap's offset.
  void place(const SourceAxis& axis, int y, Range columns, int length, int stride, Weights* __restrict weights) {
    int32_t* __restrict offsets = offsets_.data();
    double first = position(axis, columns.first + 0.5, y + 0.5) + 0.5, per_x = axis.per_x, most = length + 0.5;
    for (int x = 0, count = columns.length(); x < count; ++x) {
      double shifted = first + per_x * x;
      shifted = shifted < 0.5 ? 0.5 : shifted > most ? most : shifted;
      int after = static_cast<int>(shifted);  // the first pixel whose centre lies past the point
      offsets[x] += (after - taps / 2) * stride;
      float t = static_cast<float>(shifted - after), u = 1 - t;
      auto fixed = [](float weight) { return static_cast<int>(weight * (1 << 14) + 0.5f); };
      // The cubic's outer taps take from the inner ones, so the sum is exactly 1.
      int linear = fixed(t), left = taps == 4 ? fixed(t * u * u) : 0, right = taps == 4 ? fixed(u * t * t) : 0;
      weights[x].of_tap[0] = taps == 4 ? -left : (1 << 14) - linear;
      weights[x].of_tap[1] = taps == 4 ? (1 << 14) - linear + left : linear;
      weights[x].of_tap[2] = taps == 4 ? linear + right : 0;
      weights[x].of_tap[3] = -right;
    }
  }

  void sum_one(const uint8_t* origin, ptrdiff_t stride, int x, uint8_t* out) const {
    int sums[lanes] = {};
    for (int j = 0; j < taps; ++j) {
      const uint8_t* pixels = origin + offsets_[x] + j * stride;
      for (int lane = 0; lane < lanes; ++lane) {
        int row = 0;
        for (int i = 0; i < taps; ++i) row += across_[x].of_tap[i] * pixels[lanes * i + lane];
        sums[lane] += down_[x].of_tap[j] * (row >> 8);
      }
    }
    for (int lane = 0; lane < lanes; ++lane) out[lane] = std::clamp((sums[lane] + (1 << 19)) >> 20, 0, 255);
  }

#ifdef __AVX2__
  // `sum_one` for two pixels, each in one half of a vector.
  void sum_two(const uint8_t* origin, ptrdiff_t stride, int x, uint8_t* out) const {
    auto pair_of = [&](const std::vector<Weights>& weights, int pair) {
      __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(&weights[x])));
      return _mm256_castps_si256(_mm256_permutevar_ps(
          _mm256_castsi256_ps(both), _mm256_setr_m128i(_mm_set1_epi32(pair), _mm_set1_epi32(2 + pair))));
    };
    const __m256i first_two =
        _mm256_broadcastsi128_si256(_mm_setr_epi16(-256, -252, -255, -251, -254, -250, -253, -249));
    const __m256i last_two = _mm256_add_epi16(first_two, _mm256_set1_epi16(8));
    const uint8_t *one = origin + offsets_[x], *other = origin + offsets_[x + 1];
    __m256i near_weights = pair_of(across_, 0), far_weights = pair_of(across_, 1);
    auto row_sum = [&](int j) {
      __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(other + j * stride),
                                           reinterpret_cast<const __m128i*>(one + j * stride));
      __m256i sum = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_two), near_weights);
      return taps == 2 ? sum
                       : _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, last_two), far_weights));
    };
    __m256i sums = _mm256_set1_epi32(1 << 19);
    for (int j = 0; j < taps; j += 2) {
      __m256i rows = _mm256_blend_epi16(_mm256_srli_epi32(row_sum(j), 8), _mm256_slli_epi32(row_sum(j + 1), 8), 0xAA);
      sums = _mm256_add_epi32(sums, _mm256_madd_epi16(rows, pair_of(down_, j / 2)));
    }
    sums = _mm256_srai_epi32(sums, 20);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(out), _mm_packus_epi16(words, words));
  }
#endif

  std::vector<int32_t> offsets_;
  std::vector<Weights> across_, down_;
};

// Up to `lanes` channels. `filter` draws a row of packed pixels.
template <class T, class RowFilter>
void draw_rows(const Warp& warp, const Image& out, RowFilter filter) {
  Canvas line(sizeof(T) == 1 ? Type::uint8 : Type::float64, 1, 1, lanes * out.width);
  Canvas planes(line.type, lanes, 1, out.width);
  for (int y = warp.bounds.top; y < warp.bounds.bottom; ++y) {
    Range columns = covered(warp, y);
    if (!columns.length()) continue;
    const T* pixels = line.row<T>(0, 0);
    filter(y, columns, line.row<T>(0, 0));
    T* __restrict a = planes.row<T>(0, 0), * __restrict b = planes.row<T>(1, 0);
    T* __restrict c = planes.row<T>(2, 0), * __restrict d = planes.row<T>(3, 0);
    for (ptrdiff_t x = 0, count = columns.length(); x < count; ++x) {
      a[x] = pixels[lanes * x];
      b[x] = pixels[lanes * x + 1];
      c[x] = pixels[lanes * x + 2];
      d[x] = pixels[lanes * x + 3];
    }
    copy(planes.channel_range(0, out.channels).crop({0, 1, 0, columns.length()}),
         out.crop({y, y + 1, columns.first, columns.stop}));
  }
}

template <class T>
void draw_filtered(const Image& planes, const Warp& warp, const Sampling& sampling, const Image& out) {
  Packed<T> source(planes);
  if constexpr (std::is_same_v<T, uint8_t>) {
    auto draw_quickly = [&](auto quick) {
      draw_rows<T>(warp, out, [&](int y, Range columns, T* line) { quick.filter(source, sampling, y, columns, line); });
    };
    bool offsets_fit = source.row_stride() * (source.height + 2 * margin) < INT32_MAX;
    if (sampling.column_stretch == 1 && sampling.row_stretch == 1 && offsets_fit)
      return sampling.radius == 1 ? draw_quickly(QuickRow<2>(out.width)) : draw_quickly(QuickRow<4>(out.width));
  }
  draw_rows<T>(warp, out, [&](int y, Range columns, T* line) { filter_row(source, sampling, y, columns, line); });
}

void check_axis(const SourceAxis& axis, int source_length) {
  require(axis.start > -rounding_slack && axis.stop < source_length + rounding_slack / 2 && axis.start <= axis.stop,
          "the warp leaves its source");
  require(std::abs(axis.per_x) < 1e6 && std::abs(axis.per_y) < 1e6 && std::abs(axis.origin) < 1e15,
          "the warp's matrix is absurd");
}

}  // namespace

void Warp::check(Region source, Region out) const {
  require(out.contains(bounds) && bounds.top <= bounds.bottom && bounds.left <= bounds.right,
          "the warp leaves its output");
  check_axis(columns, source.width());
  check_axis(rows, source.height());
}

Region Warp::needed() const {
  Range down = needed_on(rows, *this), across = needed_on(columns, *this);
  return bounds.is_empty() ? Region{} : Region{down.first, down.stop, across.first, across.stop};
}

void draw(const Patch& source, const Warp& warp, LabelTable table, const Image& out) {
  Region needed = warp.needed();
  Image shown = source.crop(needed);
  if (warp.filter == Filter::nearest) return draw_nearest(source, warp, table, out);

  Sampling sampling{warp.columns, warp.rows, radius_of(warp), stretch_on(warp.columns, warp),
                    stretch_on(warp.rows, warp)};
  sampling.columns.origin -= needed.left;
  sampling.rows.origin -= needed.top;
  Type type = shown.type == Type::uint8 ? Type::uint8 : Type::float64;
  Canvas planar;
  if (shown.type != type || !shown.is_planar()) shown = planar = copy_as(type, shown);
  for (int first = 0; first < out.channels; first += lanes) {
    int count = std::min(lanes, out.channels - first);
    auto draw_channels = type == Type::uint8 ? draw_filtered<uint8_t> : draw_filtered<double>;
    draw_channels(shown.channel_range(first, count), warp, sampling, out.channel_range(first, count));
  }
}

}  // namespace mixfeed
