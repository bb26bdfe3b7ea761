#include "finish.hpp"

#include <bit>

#include "copy.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed {
namespace {

// Both round to the nearest, and ties to even.

uint16_t to_bfloat16(float value) {
  uint32_t bits = std::bit_cast<uint32_t>(value);
  return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

uint16_t to_float16(float value) {
  uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7FFFFFFF;
  constexpr uint32_t least_normal = 113 << 23, infinity = 255 << 23, bias_gap = 112 << 23;
  uint32_t normal = std::min<uint32_t>((magnitude - bias_gap + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00);
  // Beside 0.5, a float's last bit is worth that of a subnormal half. So the addition does the rounding.
  uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - std::bit_cast<uint32_t>(0.5f);
  return (bits >> 16 & 0x8000) | (magnitude > infinity ? 0x7E00 : magnitude < least_normal ? subnormal : normal);
}

template <class T>
void normalise(const T* values, float shift, float divisor, [[maybe_unused]] bool streams, float* __restrict out,
               int width) {
  int x = 0;
#ifdef __AVX2__
  if constexpr (std::is_same_v<T, uint8_t>) {
    for (; streams && reinterpret_cast<uintptr_t>(out) % 32 == 0 && x + 8 <= width; x += 8) {
      __m256 levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(values + x)));
      _mm256_stream_ps(out + x, (levels - shift) / divisor);
    }
  }
#endif
  for (; x < width; ++x) out[x] = (static_cast<float>(values[x]) - shift) / divisor;
}

Canvas luma_of(const Image& source, const std::vector<float>& weights) {
  Canvas rgb = copy_as(Type::float32, source), luma(Type::float32, 1, source.height, source.width);
  for (int y = 0; y < source.height; ++y) {
    const float *red = rgb.row<float>(0, y), *green = rgb.row<float>(1, y), *blue = rgb.row<float>(2, y);
    float* row = luma.row<float>(0, y);
    for (int x = 0; x < source.width; ++x)
      row[x] = red[x] * weights[0] + green[x] * weights[1] + blue[x] * weights[2] + 16;
  }
  return luma;
}

}  // namespace

void Conversion::check(const Image& source, const Image& out) const {
  bool channels_agree =
      luma.empty() ? source.channels == out.channels : source.channels == 3 && out.channels == 1 && luma.size() == 3;
  require(channels_agree && out.all().contains(source.all()), "the image does not fit its output");
  require(shifts.size() == size_t(out.channels) && divisors.size() == shifts.size(),
          "each channel needs a shift and a divisor");
  require(out.type == (precision == Precision::single ? Type::float32 : Type::uint16),
          "the output has another precision");
}

void convert(const Image& given, const Conversion& conversion, bool is_read_soon, const Image& out) {
  Canvas prepared;
  if (!conversion.luma.empty()) {
    prepared = luma_of(given, conversion.luma);
  } else if (!given.is_planar()) {
    prepared = copy_as(given.type, given);
  }
  const Image& source = prepared.data ? prepared : given;
  int width = source.width;
  Canvas line(Type::float32, 1, 1, width);
  const float* floats = line.row<float>(0, 0);
  with_type(source.type, [&]<class T>(T) {
    for (int channel = 0; channel < source.channels; ++channel) {
      float shift = conversion.shifts[channel], divisor = conversion.divisors[channel];
      for (int y = 0; y < source.height; ++y) {
        if (conversion.precision == Precision::single) {
          normalise(source.row<T>(channel, y), shift, divisor, !is_read_soon, out.row<float>(channel, y), width);
          continue;
        }
        normalise(source.row<T>(channel, y), shift, divisor, false, line.row<float>(0, 0), width);
        uint16_t* halves = out.row<uint16_t>(channel, y);
        if (conversion.precision == Precision::brain) {
          for (int x = 0; x < width; ++x) halves[x] = to_bfloat16(floats[x]);
        } else {
          for (int x = 0; x < width; ++x) halves[x] = to_float16(floats[x]);
        }
      }
    }
  });
#ifdef __AVX2__
  _mm_sfence();  // another thread may be the next to read what was streamed
#endif
}

void blend(const Image& other, float share, const Image& out) {
  float rest = 1 - share;
  with_type(out.type, [&]<class T>(T) {
    for (int channel = 0; channel < out.channels; ++channel) {
      for (int y = 0; y < out.height; ++y) {
        const T* theirs = other.row<T>(channel, y);
        T* own = out.row<T>(channel, y);
        for (int x = 0, width = out.width; x < width; ++x) {
          if constexpr (std::is_same_v<T, uint8_t>) {
            own[x] = static_cast<int>(share * own[x] + rest * theirs[x] + 0.5f);
          } else {
            own[x] = nearest<T>(share * own[x] + rest * theirs[x]);
          }
        }
      }
    }
  });
}

void paste(const Image& other, const Image& mask, const Image& out) {
  with_type(out.type, [&]<class T>(T) {
    for (int channel = 0; channel < out.channels; ++channel) {
      for (int y = 0; y < out.height; ++y) {
        const uint8_t* is_pasted = mask.row(0, y);
        const T* theirs = other.row<T>(channel, y);
        T* own = out.row<T>(channel, y);
        for (int x = 0, width = out.width; x < width; ++x) {
          T pasted = theirs[x], kept = own[x];
          own[x] = is_pasted[x] ? pasted : kept;
        }
      }
    }
  });
}

}  // namespace mixfeed
