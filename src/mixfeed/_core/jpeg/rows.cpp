#include "rows.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed::jpeg {
namespace {

// The factors of JFIF, with 15 bits of fraction. Those of red and blue are less 1, to fit in 16 bits.
constexpr int16_t red_per_cr = 13173;
constexpr int16_t green_per_cb = -11277;
constexpr int16_t green_per_cr = -23401;
constexpr int16_t blue_per_cb = 25297;
constexpr int half = 1 << 14;

// Told that no remainder is left, the compiler makes a bare vector loop.
size_t rounded_up(int count) { return size_t(count + row_step - 1) / row_step * row_step; }

}  // namespace

void weigh_rows(const uint8_t* near, const uint8_t* far, int count, uint16_t* __restrict sums) {
  for (size_t x = 0; x < rounded_up(count); x++) sums[x] = 3 * near[x] + far[x];
}

void blend_rows(const uint8_t* near, const uint8_t* far, int count, int rounding, uint8_t* __restrict out) {
  for (size_t x = 0; x < rounded_up(count); x++) out[x] = uint16_t(3 * near[x] + far[x] + rounding) >> 2;
}

void double_across(const uint16_t* sums, int count, Rounding rounding, uint8_t* __restrict out) {
  for (size_t x = 0; x < rounded_up(count); x++) {
    uint16_t even = 3 * sums[x + 1] + sums[x] + rounding.even;
    uint16_t odd = 3 * sums[x + 1] + sums[x + 2] + rounding.odd;
    uint16_t both = even >> 4 | (odd << 4 & 0xFF00);
    std::memcpy(out + 2 * x, &both, sizeof both);
  }
}

void repeat_across(const uint8_t* samples, int count, int factor, uint8_t* __restrict out) {
  for (int x = 0; x < count; x++) {
    uint32_t four = samples[x] * 0x01010101u;
    std::memcpy(out + x * factor, &four, sizeof four);
  }
}

#ifdef __AVX2__

void convert_to_rgb(uint8_t* luma, uint8_t* cb, uint8_t* cr, int count) {
  auto all = [](int16_t value) { return _mm256_set1_epi16(value); };
  auto green_of = [&](__m256i pairs) {
    __m256i sum = _mm256_madd_epi16(pairs, _mm256_unpacklo_epi16(all(green_per_cb), all(green_per_cr)));
    return _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(half)), 15);
  };
  for (int x = 0; x < count; x += row_step) {
    auto widen = [&](const uint8_t* row, int part) {
      __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(row + x));
      return part ? _mm256_unpackhi_epi8(bytes, all(0)) : _mm256_unpacklo_epi8(bytes, all(0));
    };
    __m256i reds[2], greens[2], blues[2];
    for (int part = 0; part < 2; part++) {
      __m256i y = widen(luma, part);
      __m256i u = _mm256_sub_epi16(widen(cb, part), all(128));
      __m256i v = _mm256_sub_epi16(widen(cr, part), all(128));
      __m256i to_green =
          _mm256_packs_epi32(green_of(_mm256_unpacklo_epi16(u, v)), green_of(_mm256_unpackhi_epi16(u, v)));
      reds[part] = _mm256_add_epi16(_mm256_add_epi16(y, v), _mm256_mulhrs_epi16(v, all(red_per_cr)));
      greens[part] = _mm256_add_epi16(y, to_green);
      blues[part] = _mm256_add_epi16(_mm256_add_epi16(y, u), _mm256_mulhrs_epi16(u, all(blue_per_cb)));
    }
    auto store = [&](uint8_t* row, const __m256i(&parts)[2]) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(row + x), _mm256_packus_epi16(parts[0], parts[1]));
    };
    store(luma, reds);
    store(cb, greens);
    store(cr, blues);
  }
}

#else

void convert_to_rgb(uint8_t* __restrict luma, uint8_t* __restrict cb, uint8_t* __restrict cr, int count) {
  auto clamped = [](int16_t value) { return std::min<int16_t>(std::max<int16_t>(value, 0), 255); };
  for (size_t x = 0; x < rounded_up(count); x++) {
    int16_t y = luma[x];
    int16_t u = cb[x] - 128;
    int16_t v = cr[x] - 128;
    luma[x] = clamped(y + v + ((red_per_cr * v + half) >> 15));
    cb[x] = clamped(y + ((green_per_cb * u + green_per_cr * v + half) >> 15));
    cr[x] = clamped(y + u + ((blue_per_cb * u + half) >> 15));
  }
}

#endif

}  // namespace mixfeed::jpeg
