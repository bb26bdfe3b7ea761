// Pixels as the core sees them: a strided view of (channels, height, width) values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "buffer.hpp"

namespace mixfeed {

inline void require(bool holds, const char* complaint) {
  if (!holds) throw std::invalid_argument(complaint);
}

enum class Type { uint8, uint16, int32, int64, float32, float64 };

// Calls `function` with a zero of the C++ type that `type` stands for.
template <class Function>
auto with_type(Type type, Function&& function) {
  switch (type) {
    case Type::uint8: return function(uint8_t{});
    case Type::uint16: return function(uint16_t{});
    case Type::int32: return function(int32_t{});
    case Type::int64: return function(int64_t{});
    case Type::float32: return function(float{});
    default: return function(double{});
  }
}

inline ptrdiff_t size_of(Type type) {
  return with_type(type, [](auto zero) { return ptrdiff_t{sizeof zero}; });
}

// The value of type `To` that is nearest to `value`. NaN becomes an integer's lowest.
template <class To, class From>
To nearest(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To> || std::is_same_v<To, From>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_integral_v<From>) {
    return static_cast<To>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
  } else {
    double rounded = __builtin_floor(value + 0.5);
    if (rounded >= static_cast<double>(Limits::max())) return Limits::max();
    return rounded > Limits::min() ? static_cast<To>(rounded) : Limits::min();
  }
}

// Rows from `top` up to `bottom`, and columns from `left` up to `right`.
struct Region {
  int top = 0, bottom = 0, left = 0, right = 0;

  int height() const { return bottom - top; }
  int width() const { return right - left; }
  bool is_empty() const { return bottom <= top || right <= left; }
  bool contains(Region other) const {
    return top <= other.top && other.bottom <= bottom && left <= other.left && other.right <= right;
  }
  Region joined(Region other) const {
    if (is_empty()) return other;
    return {std::min(top, other.top), std::max(bottom, other.bottom), std::min(left, other.left),
            std::max(right, other.right)};
  }
  // What covers this region in a picture at 1 / `reduction` of its size.
  Region reduced(int reduction) const {
    auto up = [=](int edge) { return (edge + reduction - 1) / reduction; };
    return {top / reduction, up(bottom), left / reduction, up(right)};
  }
};

struct Image {
  uint8_t* data = nullptr;
  Type type = Type::uint8;
  int channels = 0, height = 0, width = 0;
  ptrdiff_t channel_stride = 0, row_stride = 0, pixel_stride = 0;  // in bytes
  bool has_slack = false;  // whether `Buffer::slack` bytes may be read past the end of each row

  template <class T = uint8_t>
  T* row(int channel, int y) const {
    return reinterpret_cast<T*>(data + channel * channel_stride + y * row_stride);
  }
  template <class T = uint8_t>
  T& at(int channel, int y, int x) const {
    return *reinterpret_cast<T*>(row(channel, y) + x * pixel_stride);
  }

  Region all() const { return {0, height, 0, width}; }
  bool is_planar() const { return pixel_stride == size_of(type) || width == 1; }
  bool has_shape_of(const Image& other) const {
    return channels == other.channels && height == other.height && width == other.width;
  }

  Image crop(Region region) const {
    require(!region.is_empty() && all().contains(region), "the region lies outside the image");
    Image part = *this;
    part.data += region.top * row_stride + region.left * pixel_stride;
    part.height = region.height();
    part.width = region.width();
    return part;
  }
  Image channel_range(int first, int count) const {
    Image part = *this;
    part.data += first * channel_stride;
    part.channels = count;
    return part;
  }
  Image transposed() const { return {data, type, channels, width, height, channel_stride, pixel_stride, row_stride}; }
  Image flipped(bool vertically, bool horizontally) const {
    Image view = *this;
    if (vertically) {
      view.data += (height - 1) * row_stride;
      view.row_stride = -row_stride;
    }
    if (horizontally) {
      view.data += (width - 1) * pixel_stride;
      view.pixel_stride = -pixel_stride;
    }
    return view;
  }
};

// An uninitialised, planar image that owns its memory. Each row begins at a multiple of 32 bytes.
struct Canvas : Image {
  Buffer memory;

  Canvas() = default;
  Canvas(Type type, int channels, int height, int width) {
    ptrdiff_t row_bytes = (width * size_of(type) + 31) / 32 * 32;
    memory = Buffer(row_bytes * height * channels);
    Image& image = *this;
    image = {memory.data(), type, channels, height, width, row_bytes * height, row_bytes, size_of(type), true};
  }
  Canvas(Type type, const Image& shape) : Canvas(type, shape.channels, shape.height, shape.width) {}
};

// Part of a picture, at 1 / `reduction` of its size. `top` and `left` are in pixels of that size.
struct Patch {
  Image pixels;
  int top = 0, left = 0, reduction = 1;

  Region region() const { return {top, top + pixels.height, left, left + pixels.width}; }
  Image crop(Region part) const {
    return pixels.crop({part.top - top, part.bottom - top, part.left - left, part.right - left});
  }
};

}  // namespace mixfeed
