#include "colour.hpp"

#include <cmath>
#include <vector>

#include "convolve.hpp"
#include "copy.hpp"

namespace mixfeed {
namespace {

// An operation is written once, for a scale. 8-bit levels are rounded down as in torchvision and Pillow, so that
// chains of operations agree with those too. Every other type is worked on as doubles.
struct Levels {
  using Value = uint8_t;
  using Real = float;
  static constexpr Real white = 255;

  static Real whole(Real value) { return static_cast<int>(value); }
  static Value rounded(Real value) { return static_cast<int>(value + 0.5f); }
  static Value clipped(Real value) { return std::clamp(static_cast<int>(value), 0, 255); }
};

struct Reals {
  using Value = double;
  using Real = double;
  Real white;

  static Real whole(Real value) { return value; }
  static Value rounded(Real value) { return value; }
  Value clipped(Real value) const { return std::clamp(value, 0.0, white); }
};

template <class Real>
Real larger(Real a, Real b) {
  return a > b ? a : b;
}

template <class Real>
Real smaller(Real a, Real b) {
  return a < b ? a : b;
}

template <class Scale>
class Recolouring {
  using Value = typename Scale::Value;
  using Real = typename Scale::Real;
  static constexpr bool are_levels = std::is_same_v<Scale, Levels>;

 public:
  Recolouring(const Image& image, Scale scale) : image_(image), scale_(scale) {}

  void apply(Operation operation, const Parameters& parameters) {
    auto [first, second, third] = parameters;
    double level = scale_.white / 255.0;
    switch (operation) {
      case Operation::scale_levels: return scale_levels(first, second * level);
      case Operation::adjust_contrast: return scale_levels(first, mean_grey() * (1 - first));
      case Operation::adjust_saturation: return adjust_saturation(first);
      case Operation::adjust_hsv: return adjust_hsv(first - std::floor(first), second, third);
      case Operation::adjust_sharpness: return adjust_sharpness(first);
      case Operation::solarize: return solarize(first * level);
      case Operation::posterize: return posterize(static_cast<int>(first));
      case Operation::brighten_shadows: return brighten_shadows(first * level);
      case Operation::autocontrast: return each_channel(&Recolouring::autocontrast);
      case Operation::equalize: return each_channel(&Recolouring::equalize);
      case Operation::permute_channels: return permute_channels(parameters);
      case Operation::gaussian_blur: return gaussian_blur(static_cast<int>(first), static_cast<int>(second), third);
    }
  }

 private:
  // Loops. Their functions capture by value, so that the compiler can keep all in registers.

  template <class Function>
  void each_value(Function function) {
    for (int channel = 0; channel < image_.channels; ++channel) {
      for (int y = 0; y < image_.height; ++y) {
        Value* row = image_.row<Value>(channel, y);
        for (int x = 0, width = image_.width; x < width; ++x) function(row[x]);
      }
    }
  }

  template <class Function>
  static void each_pixel_of(Value* __restrict red, Value* __restrict green, Value* __restrict blue, int width, Function function) {
    for (int x = 0; x < width; ++x) function(red[x], green[x], blue[x]);
  }

  template <class Function>
  void each_pixel(Function function) {
    for (int y = 0; y < image_.height; ++y)
      each_pixel_of(image_.row<Value>(0, y), image_.row<Value>(1, y), image_.row<Value>(2, y), image_.width, function);
  }

  void each_channel(void (Recolouring::*operation)()) {
    for (int channel = 0; channel < image_.channels; ++channel)
      (Recolouring(image_.channel_range(channel, 1), scale_).*operation)();
  }

  // Operations.

  static Real grey_of(Real red, Real green, Real blue) {
    return Scale::whole(Real(0.2989) * red + Real(0.587) * green + Real(0.114) * blue);
  }

  double mean_grey() {
    using Sum = std::conditional_t<are_levels, int64_t, double>;
    Sum total = 0;
    if (image_.channels == 1) {
      each_value([&](Value value) { total += value; });
    } else {
      using Grey = std::conditional_t<are_levels, int, double>;
      each_pixel([&](Value red, Value green, Value blue) { total += static_cast<Grey>(grey_of(red, green, blue)); });
    }
    return static_cast<double>(total) / image_.height / image_.width;
  }

  void scale_levels(Real gain, Real offset) {
    each_value([=, scale = scale_](Value& value) { value = scale.clipped(value * gain + offset); });
  }

  void adjust_saturation(Real factor) {
    if (image_.channels == 1) return;
    each_pixel([=, scale = scale_](Value& red, Value& green, Value& blue) {
      Real grey = grey_of(red, green, blue) * (1 - factor);
      red = scale.clipped(red * factor + grey);
      green = scale.clipped(green * factor + grey);
      blue = scale.clipped(blue * factor + grey);
    });
  }

  void adjust_hsv(Real turn, Real saturation, Real gain) {
    if (image_.channels == 1) return scale_levels(gain, are_levels ? 0.5 : 0);
    Real white = scale_.white, least = are_levels ? 1 : 1e-30;
    each_pixel([=](Value& red, Value& green, Value& blue) {
      Real r = red, g = green, b = blue;
      Real value = larger(r, larger(g, b)), chroma = value - smaller(r, smaller(g, b));
      Real lean = value == r ? g - b : value == g ? b - r + 2 * chroma : r - g + 4 * chroma;
      Real hue = lean / larger(chroma, least) + 6 * turn;  // in sixths of the circle, from -1 to 11
      hue = hue < 5 ? hue : hue - 6;
      Real new_value = smaller(value * gain, white);
      Real new_chroma = new_value * smaller<Real>(chroma * saturation / larger(value, least), 1);
      // A channel is full within one sixth of its own hue, and fades over the next.
      auto channel = [=](Real distance) {
        return Scale::rounded(new_value - new_chroma * smaller<Real>(larger<Real>(distance - 1, 0), 1));
      };
      red = channel(smaller(std::abs(hue), 6 - hue));
      green = channel(std::abs(hue - 2));
      blue = channel(smaller(std::abs(hue - 4), hue + 2));
    });
  }

  // The outermost pixels stay.
  void adjust_sharpness(Real factor) {
    using Sum = std::conditional_t<are_levels, int16_t, double>;
    Canvas before = copy_as(image_.type, image_);
    Scale scale = scale_;
    for (int channel = 0; channel < image_.channels; ++channel) {
      for (int y = 1; y < image_.height - 1; ++y) {
        const Value *above = before.row<Value>(channel, y - 1), *middle = before.row<Value>(channel, y);
        const Value* below = before.row<Value>(channel, y + 1);
        Value* __restrict out = image_.row<Value>(channel, y);
        for (int x = 1, last = image_.width - 1; x < last; ++x) {
          Sum total = above[x - 1] + above[x] + above[x + 1] + middle[x - 1] + 5 * middle[x] + middle[x + 1] +
                      below[x - 1] + below[x] + below[x + 1];
          Real smooth = Scale::whole(total * Real(1.0 / 13) + Real(are_levels ? 0.5 : 0));
          out[x] = scale.clipped(smooth + factor * (middle[x] - smooth));
        }
      }
    }
  }

  void solarize(Real threshold) {
    each_value([=, white = Value(scale_.white)](Value& value) { value = value >= threshold ? white - value : value; });
  }

  void posterize(int bits) {
    if constexpr (are_levels) {
      each_value([kept = Value(0xFF00 >> bits)](Value& value) { value &= kept; });
    } else {
      Real steps = 1 << bits, step = scale_.white / steps;
      each_value([=](Value& value) { value = smaller(std::floor(value / step), steps - 1) * step; });
    }
  }

  void brighten_shadows(Real amount) {
    each_value([=, scale = scale_](Value& value) { value = value < scale.white / 2 ? scale.clipped(value + amount) : value; });
  }

  void autocontrast() {
    Value low = scale_.white, high = 0;
    for (int y = 0; y < image_.height; ++y) {
      const Value* row = image_.row<Value>(0, y);
      for (int x = 0, width = image_.width; x < width; ++x) {
        low = smaller(low, row[x]);
        high = larger(high, row[x]);
      }
    }
    if (low >= high) return;
    Real gain = (scale_.white + (are_levels ? 0.001 : 0)) / (high - low);  // so the highest is not rounded down to 254
    each_value([=, scale = scale_](Value& value) { value = scale.clipped((value - low) * gain); });
  }

  // Flattens a histogram of 256 bins in any type, as torchvision does.
  void equalize() {
    Real level = scale_.white / 255;
    auto bin_of = [=](Value value) { return are_levels ? static_cast<uint8_t>(value) : nearest<uint8_t>(value / level); };
    uint32_t counts[4][256] = {};  // neighbours often agree, and would wait for each other's count
    unsigned turn = 0;
    each_value([&](Value value) { ++counts[turn++ % 4][bin_of(value)]; });
    int64_t totals[256], brightest = 0;
    for (int bin = 0; bin < 256; ++bin) {
      totals[bin] = int64_t{counts[0][bin]} + counts[1][bin] + counts[2][bin] + counts[3][bin];
      if (totals[bin]) brightest = totals[bin];
    }
    int64_t step = (int64_t{image_.height} * image_.width - brightest) / 255, darker = step / 2;
    if (!step) return;
    Value table[256];
    for (int bin = 0; bin < 256; darker += totals[bin++]) table[bin] = std::min<int64_t>(darker / step, 255) * level;
    each_value([&](Value& value) { value = table[bin_of(value)]; });
  }

  void permute_channels(const Parameters& order) {
    if (image_.channels == 1) return;
    Canvas before = copy_as(image_.type, image_);
    for (int channel = 0; channel < 3; ++channel)
      copy(before.channel_range(static_cast<int>(order[channel]), 1), image_.channel_range(channel, 1));
  }

  static std::vector<double> bell(int size, double sigma) {
    auto height = [=](int distance) { return std::exp(-0.5 * (distance / sigma) * (distance / sigma)); };
    int reach = size / 2;
    while (reach > 0 && height(reach) < (are_levels ? 1e-4 : 1e-18)) --reach;  // such taps change nothing
    std::vector<double> weights(2 * reach + 1);
    double total = 0;
    for (int i = -reach; i <= reach; ++i) total += weights[reach + i] = height(i);
    for (double& weight : weights) weight /= total;
    return weights;
  }

  // The edges reflect, as in torchvision.
  void gaussian_blur(int columns, int rows, double sigma) {
    std::vector<double> across = bell(columns, sigma);
    Taps down{0, std::vector<int>(image_.height), {}};
    std::vector<double> weights = bell(rows, sigma);
    down.count = weights.size();
    for (int y = 0; y < image_.height; ++y) {
      down.firsts[y] = y;
      down.weights.insert(down.weights.end(), weights.begin(), weights.end());
    }
    int top = down.count / 2, left = across.size() / 2;
    Region inner{top, top + image_.height, left, left + image_.width};
    Canvas padded(image_.type, image_.channels, inner.bottom + top, inner.right + left);
    copy(image_, padded.crop(inner));
    extend(padded, inner, Padding::reflect);
    Canvas between(image_.type, image_.channels, padded.height, image_.width);
    slide_across(padded, across, between);
    convolve_down(between, down, image_);
  }

  Image image_;
  Scale scale_;
};

bool is_whole_from(double value, int least, int most) { return least <= value && value <= most && value == std::floor(value); }

}  // namespace

void check(Operation operation, const Parameters& parameters, const Image& image) {
  using enum Operation;
  auto [first, second, third] = parameters;
  for (double parameter : parameters) require(std::abs(parameter) <= 1e6, "a colour operation's parameter is absurd");
  if (operation == adjust_contrast || operation == adjust_saturation || operation == adjust_hsv || operation == permute_channels)
    require(image.channels == 1 || image.channels == 3, "this colour operation takes 1 or 3 channels");
  if (operation == adjust_hsv) require(second >= 0 && third >= 0, "HSV factors cannot be negative");
  if (operation == posterize) require(is_whole_from(first, 0, 8), "posterizing keeps from 0 to 8 bits");
  if (operation == permute_channels)
    for (double channel : parameters) require(is_whole_from(channel, 0, 2), "there is no such channel");
  if (operation == gaussian_blur) require(first >= 1 && second >= 1 && third > 0, "a blur needs a size and a sigma");
}

void recolour(Operation operation, const Parameters& parameters, const Image& image) {
  if (image.type == Type::uint8) return Recolouring(image, Levels{}).apply(operation, parameters);
  double white = with_type(image.type, []<class T>(T) { return std::is_integral_v<T> ? double(std::numeric_limits<T>::max()) : 1.0; });
  Canvas values = copy_as(Type::float64, image);
  // Resampling may have overshot.
  Recolouring(values, Reals{white}).apply(Operation::scale_levels, {1, 0, 0});
  Recolouring(values, Reals{white}).apply(operation, parameters);
  copy(values, image);
}

}  // namespace mixfeed
