#include "copy.hpp"

#include <array>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed {
namespace {

#ifdef __AVX2__
// For each direction, channel and 16-byte third of 16 RGB pixels: the shuffle that takes that channel's bytes from it.
constexpr auto channel_shuffles = [] {
  std::array<std::array<std::array<std::array<int8_t, 16>, 3>, 3>, 2> shuffles{};
  for (int is_reversed = 0; is_reversed < 2; ++is_reversed)
    for (int channel = 0; channel < 3; ++channel)
      for (int third = 0; third < 3; ++third)
        for (int x = 0; x < 16; ++x) {
          int byte = 3 * (is_reversed ? 15 - x : x) + channel;
          shuffles[is_reversed][channel][third][x] = byte / 16 == third ? byte % 16 : -1;
        }
  return shuffles;
}();
#endif

// One row of interleaved RGB, whose pixels are `step` bytes apart, to three planes.
template <int step>
void split_rgb(const uint8_t* pixels, std::array<uint8_t*, 3> planes, int width) {
#ifdef __AVX2__
  if (width >= 16) {
    auto load = [](const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); };
    for (int block = 0; block < width; block += 16) {
      int x = std::min(block, width - 16);  // the last block overlaps
      const uint8_t* first = pixels + step * (step > 0 ? x : x + 15);
      __m128i thirds[] = {load(first), load(first + 16), load(first + 32)};
      for (int channel = 0; channel < 3; ++channel) {
        __m128i levels{};
        for (int third = 0; third < 3; ++third)
          levels |= _mm_shuffle_epi8(thirds[third], load(&channel_shuffles[step < 0][channel][third]));
        _mm_storeu_si128(reinterpret_cast<__m128i*>(planes[channel] + x), levels);
      }
    }
    return;
  }
#endif
  uint8_t* __restrict red = planes[0], * __restrict green = planes[1], * __restrict blue = planes[2];
  for (ptrdiff_t x = 0; x < width; ++x) {
    red[x] = pixels[step * x];
    green[x] = pixels[step * x + 1];
    blue[x] = pixels[step * x + 2];
  }
}

void join_rgb(const uint8_t* red, const uint8_t* green, const uint8_t* blue, uint8_t* __restrict pixels, int width) {
  for (ptrdiff_t x = 0; x < width; ++x) {
    pixels[3 * x] = red[x];
    pixels[3 * x + 1] = green[x];
    pixels[3 * x + 2] = blue[x];
  }
}

bool is_interleaved_rgb(const Image& image, int step) {
  return image.type == Type::uint8 && image.channels == 3 && image.channel_stride == 1 && image.pixel_stride == step;
}

// The steps are in values. The usual ones have loops of their own, which the compiler vectorises.
template <class From, class To>
void copy_row(const From* source, ptrdiff_t source_step, To* __restrict out, ptrdiff_t out_step, ptrdiff_t width) {
  if (source_step == 1 && out_step == 1) {
    for (ptrdiff_t x = 0; x < width; ++x) out[x] = nearest<To>(source[x]);
  } else if (std::is_same_v<From, To> && source_step == -1 && out_step == 1) {
    for (ptrdiff_t x = 0; x < width; ++x) out[x] = nearest<To>(source[-x]);
  } else {
    for (ptrdiff_t x = 0; x < width; ++x) out[x * out_step] = nearest<To>(source[x * source_step]);
  }
}

}  // namespace

void copy(const Image& source, const Image& out) {
  require(source.has_shape_of(out), "the images differ in shape");
  if (out.pixel_stride < 0) return copy(source.flipped(false, true), out.flipped(false, true));
  if (!out.is_planar() && std::abs(out.row_stride) == size_of(out.type) && out.height > 1)
    return copy(source.transposed(), out.transposed());  // so that writes are in order

  bool are_bytes = source.type == Type::uint8 && out.type == Type::uint8;
  if (are_bytes && out.is_planar() && (is_interleaved_rgb(source, 3) || is_interleaved_rgb(source, -3))) {
    auto split = source.pixel_stride > 0 ? split_rgb<3> : split_rgb<-3>;
    for (int y = 0; y < out.height; ++y)
      split(source.row(0, y), {out.row(0, y), out.row(1, y), out.row(2, y)}, out.width);
  } else if (are_bytes && source.is_planar() && is_interleaved_rgb(out, 3)) {
    for (int y = 0; y < out.height; ++y)
      join_rgb(source.row(0, y), source.row(1, y), source.row(2, y), out.row(0, y), out.width);
  } else {
    with_type(source.type, [&]<class From>(From) {
      with_type(out.type, [&]<class To>(To) {
        ptrdiff_t source_step = source.pixel_stride / size_of(source.type);
        ptrdiff_t out_step = out.pixel_stride / size_of(out.type);
        for (int channel = 0; channel < out.channels; ++channel)
          for (int y = 0; y < out.height; ++y)
            copy_row(source.row<From>(channel, y), source_step, out.row<To>(channel, y), out_step, out.width);
      });
    });
  }
}

Canvas copy_as(Type type, const Image& source) {
  Canvas canvas(type, source);
  copy(source, canvas);
  return canvas;
}

void fill_around(const Image& out, Region kept, std::span<const double> values) {
  if (kept.is_empty()) kept = {};
  with_type(out.type, [&]<class T>(T) {
    for (int channel = 0; channel < out.channels; ++channel) {
      T value = nearest<T>(values[values.size() == 1 ? 0 : channel]);
      for (int y = 0; y < out.height; ++y) {
        T* row = out.row<T>(channel, y);
        bool crosses_kept = kept.top <= y && y < kept.bottom;
        std::fill(row, row + (crosses_kept ? kept.left : out.width), value);
        if (crosses_kept) std::fill(row + kept.right, row + out.width, value);
      }
    }
  });
}

int extended_place(int place, int count, Padding mode) {
  if (mode == Padding::edge) return std::clamp(place, 0, count - 1);
  bool repeats_edge = mode == Padding::symmetric;
  int period = repeats_edge ? 2 * count : std::max(1, 2 * count - 2);
  int offset = (place % period + period) % period;
  return offset < count ? offset : period - offset - repeats_edge;
}

void extend(const Image& out, Region content, Padding mode) {
  with_type(out.type, [&]<class T>(T) {
    for (int channel = 0; channel < out.channels; ++channel) {
      for (int y = content.top; y < content.bottom; ++y) {
        T* row = out.row<T>(channel, y) + content.left;
        for (int x = -content.left; x < 0; ++x) row[x] = row[extended_place(x, content.width(), mode)];
        for (int x = content.width(); x < out.width - content.left; ++x)
          row[x] = row[extended_place(x, content.width(), mode)];
      }
      for (int y = 0; y < out.height; ++y) {
        int shown = content.top + extended_place(y - content.top, content.height(), mode);
        if (shown != y) std::copy_n(out.row<T>(channel, shown), out.width, out.row<T>(channel, y));
      }
    }
  });
}

void pick(const uint8_t* origin, Type type, std::span<const ptrdiff_t> offsets, LabelTable table, const Image& out) {
  require(out.type == type || out.type == Type::int64, "the images differ in type");
  with_type(type, [&]<class T>(T) {
    auto value_at = [=](ptrdiff_t offset) { return *reinterpret_cast<const T*>(origin + offset); };
    if (out.type == Type::int64) {
      int64_t* labels = out.row<int64_t>(0, 0);
      for (ptrdiff_t offset : offsets) {
        int64_t value = nearest<int64_t>(value_at(offset));
        *labels++ = static_cast<uint64_t>(value) < table.size() ? table[value] : value;
      }
    } else {
      T* values = out.row<T>(0, 0);
      for (ptrdiff_t offset : offsets) *values++ = value_at(offset);
    }
  });
}

}  // namespace mixfeed
