#include "convolve.hpp"

#include <cmath>
#include <cstring>
#include <span>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed {
namespace {

// Weights as int16 multiples of 2 ** -shift. Each pixel has an even number, since they are multiplied in pairs.
struct FixedWeights {
  int count, shift;
  std::vector<int16_t> values;

  FixedWeights(std::span<const double> weights, int taps) : count(taps + taps % 2), shift(0) {
    double largest = 0;
    for (double weight : weights) largest = std::max(largest, std::abs(weight));
    while (shift < 22 && largest * (2 << shift) < INT16_MAX - 1) ++shift;

    values.resize(weights.size() / taps * count);
    double unit = 1 << shift;
    for (size_t pixel = 0; pixel < weights.size() / taps; ++pixel) {
      // Rounding the running sum makes the weights add up to exactly 1, so a flat area stays flat.
      double sum = 0;
      int rounded_so_far = 0;
      for (int tap = 0; tap < taps; ++tap) {
        sum += weights[pixel * taps + tap];
        int rounded = static_cast<int>(std::floor(sum * unit + 0.5));
        values[pixel * count + tap] = rounded - rounded_so_far;
        rounded_so_far = rounded;
      }
    }
  }

  const int16_t* of(size_t pixel) const { return &values[pixel * count]; }
  int half() const { return 1 << shift >> 1; }
  uint8_t level(int sum) const { return std::clamp(sum >> shift, 0, 255); }
};

#ifdef __AVX2__
__m256i load(const void* at) { return _mm256_loadu_si256(static_cast<const __m256i*>(at)); }

__m256i load_pair(const int16_t* weights) {
  int32_t pair;
  std::memcpy(&pair, weights, sizeof pair);
  return _mm256_set1_epi32(pair);
}

__m256i add_products(__m256i sums, __m256i levels, __m256i weights) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(levels, weights));
}

// Each half of the result has the 16 levels of that half of the four sums.
__m256i to_levels(const __m256i (&sums)[4], int shift) {
  auto scaled = [&](int part) { return _mm256_srav_epi32(sums[part], _mm256_set1_epi32(shift)); };
  return _mm256_packus_epi16(_mm256_packs_epi32(scaled(0), scaled(1)), _mm256_packs_epi32(scaled(2), scaled(3)));
}
#endif

// `out[x]` is the weighted sum of `rows[tap][x]`, with the weights of `pixel`.
void sum_rows(const uint8_t* const* rows, const FixedWeights& fixed, int pixel, uint8_t* out, int width) {
  const int16_t* weights = fixed.of(pixel);
  int count = fixed.count, shift = fixed.shift, half = fixed.half();
#ifdef __AVX2__
  if (width >= 32) {
    for (int block = 0; block < width; block += 32) {
      int x = std::min(block, width - 32);  // the last block overlaps
      __m256i zero{}, start = _mm256_set1_epi32(half), sums[] = {start, start, start, start};
      for (int tap = 0; tap < count; tap += 2) {
        __m256i upper = load(rows[tap] + x), lower = load(rows[tap + 1] + x), pair = load_pair(weights + tap);
        __m256i first = _mm256_unpacklo_epi8(upper, lower), second = _mm256_unpackhi_epi8(upper, lower);
        sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(first, zero), pair);
        sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(first, zero), pair);
        sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(second, zero), pair);
        sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(second, zero), pair);
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), to_levels(sums, shift));
    }
    return;
  }
#endif
  constexpr int block_width = 256;
  for (int block = 0; block < width; block += block_width) {
    int length = std::min(block_width, width - block), sums[block_width];
    std::fill_n(sums, length, half);
    for (int tap = 0; tap < count; tap += 2) {
      const uint8_t *upper = rows[tap] + block, *lower = rows[tap + 1] + block;
      for (int x = 0; x < length; ++x) sums[x] += weights[tap] * upper[x] + weights[tap + 1] * lower[x];
    }
    for (int x = 0; x < length; ++x) out[block + x] = std::clamp(sums[x] >> shift, 0, 255);
  }
}

// Taps of weight 0 are passed over, or a NaN would spread to pixels that do not depend on it.
void sum_rows(const double* const* rows, std::span<const double> weights, double* __restrict out, int width) {
  std::fill_n(out, width, 0.0);
  for (size_t tap = 0; tap < weights.size(); ++tap)
    if (weights[tap] != 0)
      for (int x = 0; x < width; ++x) out[x] += weights[tap] * rows[tap][x];
}

#ifdef __AVX2__
// Four neighbouring output pixels take each pair of taps from one load of 16 bytes, by a shuffle that stays the same
// from pair to pair. A vector has two such groups, and a block of 32 pixels four vectors.
class ShufflingSummer {
 public:
  static bool suits(const Taps& taps) {
    for (size_t x = 3; x < taps.firsts.size(); ++x)
      if (std::abs(taps.firsts[x] - taps.firsts[x - 3]) > 14) return false;
    return taps.firsts.size() >= 32;
  }

  ShufflingSummer(const Taps& taps, const FixedWeights& fixed)
      : width_(taps.firsts.size()), pairs_(fixed.count / 2), shift_(fixed.shift), half_(fixed.half()) {
    int blocks = (width_ + 31) / 32;
    starts_.resize(8 * blocks);
    table_ = Buffer(sizeof(__m256i) * 4 * (1 + pairs_) * blocks);
    for (int group = 0; group < 8 * blocks; ++group) {
      int block = group / 8, half = group / 4 % 2, vector = group % 4;
      int x = std::min(32 * block, width_ - 32) + 4 * (group % 8);
      starts_[group] = std::min(taps.firsts[x], taps.firsts[x + 3]);
      uint32_t* entries = table_.data<uint32_t>() + 8 * (4 * (1 + pairs_) * block + vector) + 4 * half;
      for (int i = 0; i < 4; ++i) {
        uint32_t offset = taps.firsts[x + i] - starts_[group];
        entries[i] = 0xFF01FF00 + offset * 0x00010001;  // two neighbouring bytes, widened to 16 bits
        for (int pair = 0; pair < pairs_; ++pair)
          std::memcpy(entries + i + 32 * (1 + pair), fixed.of(x + i) + 2 * pair, 4);
      }
    }
  }

  void sum(const Image& source, const Image& out) const {
    // Known numbers of pairs let the compiler unroll the innermost loop.
    auto sum_row = pairs_ == 1   ? &ShufflingSummer::sum_row<1>
                   : pairs_ == 2 ? &ShufflingSummer::sum_row<2>
                                 : &ShufflingSummer::sum_row<0>;
    for (int channel = 0; channel < out.channels; ++channel)
      for (int y = 0; y < out.height; ++y) (this->*sum_row)(source.row(channel, y), out.row(channel, y));
  }

 private:
  template <int known_pairs>
  void sum_row(const uint8_t* row, uint8_t* out) const {
    int pairs = known_pairs ? known_pairs : pairs_, width = width_, shift = shift_;
    __m256i start = _mm256_set1_epi32(half_);
    const __m256i* table = table_.data<__m256i>();
    const int* starts = starts_.data();
    for (int block = 0; block < width; block += 32, starts += 8, table += 4 * (1 + pairs)) {
      __m256i sums[] = {start, start, start, start};
      for (int pair = 0; pair < pairs; ++pair) {
        for (int vector = 0; vector < 4; ++vector) {
          auto bytes_of = [&](int group) { return reinterpret_cast<const __m128i*>(row + starts[group] + 2 * pair); };
          __m256i bytes = _mm256_loadu2_m128i(bytes_of(4 + vector), bytes_of(vector));
          __m256i levels = _mm256_shuffle_epi8(bytes, table[vector]);
          sums[vector] = add_products(sums[vector], levels, table[4 * (1 + pair) + vector]);
        }
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + std::min(block, width - 32)), to_levels(sums, shift));
    }
  }

  int width_, pairs_, shift_, half_;
  std::vector<int> starts_;  // where each group's bytes begin
  Buffer table_;             // for each block: four shuffles, and then four vectors of weights for each pair
};
#endif

// A dot product for each pixel, in whole vectors of 8 taps. Those beyond a pixel's own have the weight 0.
void sum_across(const Image& source, const Taps& taps, const FixedWeights& fixed, const Image& out) {
  int count = (fixed.count + 7) / 8 * 8, width = out.width;
  std::vector<int16_t> weights(size_t(count) * width);
  for (int x = 0; x < width; ++x) std::copy_n(fixed.of(x), fixed.count, &weights[size_t(count) * x]);
  Canvas widened(Type::uint16, 1, 1, source.width + 8);
  int16_t* levels = widened.row<int16_t>(0, 0);
  for (int channel = 0; channel < out.channels; ++channel) {
    for (int y = 0; y < out.height; ++y) {
      std::copy_n(source.row(channel, y), widened.width, levels);
      uint8_t* row = out.row(channel, y);
      for (int x = 0; x < width; ++x) {
        const int16_t *own = &weights[size_t(count) * x], *first = levels + taps.firsts[x];
        int sum = fixed.half();
        for (int tap = 0; tap < (count & ~7); ++tap) sum += own[tap] * first[tap];
        row[x] = fixed.level(sum);
      }
    }
  }
}

}  // namespace

void convolve_down(const Image& source, const Taps& taps, const Image& out) {
  if (source.type == Type::uint8) {
    FixedWeights fixed(taps.weights, taps.count);
    std::vector<const uint8_t*> rows(fixed.count);
    for (int channel = 0; channel < out.channels; ++channel) {
      for (int y = 0; y < out.height; ++y) {
        for (int tap = 0; tap < fixed.count; ++tap)
          rows[tap] = source.row(channel, taps.firsts[y] + std::min(tap, taps.count - 1));
        sum_rows(rows.data(), fixed, y, out.row(channel, y), out.width);
      }
    }
    return;
  }
  std::vector<const double*> rows(taps.count);
  for (int channel = 0; channel < out.channels; ++channel) {
    for (int y = 0; y < out.height; ++y) {
      for (int tap = 0; tap < taps.count; ++tap) rows[tap] = source.row<double>(channel, taps.firsts[y] + tap);
      sum_rows(rows.data(), {&taps.weights[y * rows.size()], rows.size()}, out.row<double>(channel, y), out.width);
    }
  }
}

void convolve_across(const Image& source, const Taps& taps, const Image& out) {
  if (source.type == Type::uint8) {
    FixedWeights fixed(taps.weights, taps.count);
#ifdef __AVX2__
    if (ShufflingSummer::suits(taps)) return ShufflingSummer(taps, fixed).sum(source, out);
#endif
    return sum_across(source, taps, fixed, out);
  }
  for (int channel = 0; channel < out.channels; ++channel) {
    for (int y = 0; y < out.height; ++y) {
      const double* weights = taps.weights.data();
      for (int x = 0; x < out.width; ++x, weights += taps.count) {
        const double* values = source.row<double>(channel, y) + taps.firsts[x];
        double sum = 0;
        for (int tap = 0; tap < taps.count; ++tap) sum += weights[tap] != 0 ? weights[tap] * values[tap] : 0;
        out.row<double>(channel, y)[x] = sum;
      }
    }
  }
}

void slide_across(const Image& source, const std::vector<double>& weights, const Image& out) {
  int count = weights.size();
  FixedWeights fixed(weights, count);
  std::vector<const uint8_t*> levels(fixed.count);
  std::vector<const double*> values(count);
  for (int channel = 0; channel < out.channels; ++channel) {
    for (int y = 0; y < out.height; ++y) {
      if (source.type == Type::uint8) {
        for (int tap = 0; tap < fixed.count; ++tap) levels[tap] = source.row(channel, y) + std::min(tap, count - 1);
        sum_rows(levels.data(), fixed, 0, out.row(channel, y), out.width);
      } else {
        for (int tap = 0; tap < count; ++tap) values[tap] = source.row<double>(channel, y) + tap;
        sum_rows(values.data(), weights, out.row<double>(channel, y), out.width);
      }
    }
  }
}

}  // namespace mixfeed
