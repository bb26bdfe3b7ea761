// Arithmetic on several 8-bit levels at once, as floats. Each lane is by itself, so the width changes no result.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed::lanes {

#ifdef __AVX2__
constexpr int count = 8;
#else
constexpr int count = 4;
#endif

using Floats = float __attribute__((vector_size(4 * count)));
using Ints = int32_t __attribute__((vector_size(4 * count)));

inline Floats all(float value) { return Floats{} + value; }

// Towards 0.
inline Floats truncated(Floats values) {
  return __builtin_convertvector(__builtin_convertvector(values, Ints), Floats);
}

inline Floats absolute(Floats values) { return (Floats)((Ints)values & INT32_MAX); }

// The compiler would build each of these from several instructions, where the processor has one.
#ifdef __AVX2__
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats load(const uint8_t* levels) { return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(levels))); }

// Rounds down, and clips.
inline void store(uint8_t* levels, Floats values) {
  __m256i whole = _mm256_cvttps_epi32(values);
  __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  _mm_storeu_si64(levels, _mm_packus_epi16(words, words));
}
#else
inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
inline Floats load(const uint8_t* levels) {
  return __builtin_convertvector(Ints{levels[0], levels[1], levels[2], levels[3]}, Floats);
}

inline void store(uint8_t* levels, Floats values) {
  Ints whole = __builtin_convertvector(smaller(larger(values, all(0)), all(255)), Ints);
  for (int lane = 0; lane < count; ++lane) levels[lane] = whole[lane];
}
#endif

}  // namespace mixfeed::lanes
