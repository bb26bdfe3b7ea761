#include "colour.hpp"

#include <cmath>
#include <tuple>
#include <vector>

#include "convolve.hpp"
#include "copy.hpp"
#include "lanes.hpp"

namespace mixfeed {
namespace {

// An operation is written once, for a scale. 8-bit levels are rounded down as in torchvision and Pillow, so that
// chains of operations agree with those too. Every other type is worked on as doubles.
struct Levels {
  using Value = uint8_t;
  using Scalar = float;
  using Real = lanes::Floats;  // several values at once
  static constexpr int width = lanes::count;
  static constexpr Scalar white = 255, half_step = 0.5;

  static Real all(Scalar value) { return lanes::all(value); }
  static Real load(const Value* values) { return lanes::load(values); }
  static void store(Value* values, Real real) { lanes::store(values, real); }
  static Real whole(Real real) { return lanes::truncated(real); }
};

struct Reals {
  using Value = double;
  using Scalar = double;
  using Real = double;
  static constexpr int width = 1;
  static constexpr Scalar half_step = 0;
  Scalar white;

  static Real all(Scalar value) { return value; }
  static Real load(const Value* values) { return *values; }
  void store(Value* values, Real real) const { *values = std::clamp(real, 0.0, white); }
  static Real whole(Real real) { return real; }
};

using lanes::absolute, lanes::larger, lanes::smaller;
double absolute(double value) { return std::abs(value); }
double larger(double a, double b) { return std::max(a, b); }
double smaller(double a, double b) { return std::min(a, b); }

template <class Scale>
class Recolouring {
  using Value = typename Scale::Value;
  using Scalar = typename Scale::Scalar;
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

  // `function` changes a `Real` of each of the first `channels` channels.
  template <int channels, class Function>
  static void each_real_of(const Image& image, Scale scale, Function function) {
    auto change = [=](const std::array<Value*, channels>& rows, int x) __attribute__((always_inline)) {
      std::array<Real, channels> reals;
      for (int channel = 0; channel < channels; ++channel) reals[channel] = Scale::load(rows[channel] + x);
      std::apply(function, reals);
      for (int channel = 0; channel < channels; ++channel) scale.store(rows[channel] + x, reals[channel]);
    };
    int rest = image.width % Scale::width, whole = image.width - rest;
    for (int y = 0; y < image.height; ++y) {
      std::array<Value*, channels> rows, ends;
      for (int channel = 0; channel < channels; ++channel) rows[channel] = image.row<Value>(channel, y);
      for (int x = 0; x < whole; x += Scale::width) change(rows, x);
      if (!rest) continue;
      Value padded[channels][Scale::width] = {};
      for (int channel = 0; channel < channels; ++channel)
        std::copy_n(rows[channel] + whole, rest, ends[channel] = padded[channel]);
      change(ends, 0);
      for (int channel = 0; channel < channels; ++channel) std::copy_n(ends[channel], rest, rows[channel] + whole);
    }
  }

  template <class Function>
  void each_real(Function function) {
    for (int channel = 0; channel < image_.channels; ++channel)
      each_real_of<1>(image_.channel_range(channel, 1), scale_, function);
  }

  template <class Function>
  void each_pixel(Function function) {
    each_real_of<3>(image_, scale_, function);
  }

  void each_channel(void (Recolouring::*operation)()) {
    for (int channel = 0; channel < image_.channels; ++channel)
      (Recolouring(image_.channel_range(channel, 1), scale_).*operation)();
  }

  // Operations.

  template <class Number>
  static Number unrounded_grey(Number red, Number green, Number blue) {
    return Scalar(0.2989) * red + Scalar(0.587) * green + Scalar(0.114) * blue;
  }

  double mean_grey() {
    using Grey = std::conditional_t<are_levels, int, double>;
    bool is_grey = image_.channels == 1;
    double total = 0;
    for (int y = 0; y < image_.height; ++y) {
      const Value *red = image_.row<Value>(0, y), *green = image_.row<Value>(!is_grey, y),
                  *blue = image_.row<Value>(2 * !is_grey, y);
      std::conditional_t<are_levels, int64_t, double> sum = 0;
      for (int x = 0, width = image_.width; x < width; ++x)
        sum += is_grey ? red[x] : static_cast<Grey>(unrounded_grey<Scalar>(red[x], green[x], blue[x]));
      total += sum;
    }
    return total / image_.height / image_.width;
  }

  void scale_levels(Scalar gain, Scalar offset) {
    each_real([=](Real& value) { value = value * gain + offset; });
  }

  void adjust_saturation(Scalar factor) {
    if (image_.channels == 1) return;
    each_pixel([=](Real& red, Real& green, Real& blue) {
      Real grey = Scale::whole(unrounded_grey(red, green, blue)) * (1 - factor);
      red = red * factor + grey;
      green = green * factor + grey;
      blue = blue * factor + grey;
    });
  }

  // Hues are in sixths of the circle. This one rounds to the nearest level.
  void adjust_hsv(Scalar turn, Scalar saturation, Scalar gain) {
    if (image_.channels == 1) return scale_levels(gain, Scale::half_step);
    Real white = Scale::all(scale_.white), least = Scale::all(are_levels ? 1 : 1e-30), one = Scale::all(1),
         two = Scale::all(2);
    each_pixel([=](Real& red, Real& green, Real& blue) __attribute__((always_inline)) {
      Real value = larger(red, larger(green, blue)), chroma = value - smaller(red, smaller(green, blue));
      Real lean = value == red ? green - blue : value == green ? blue - red + 2 * chroma : red - green + 4 * chroma;
      Real hue = lean / larger(chroma, least) + 6 * turn;
      hue = hue < 5 ? hue : hue - 6;  // from -1 up to 5
      Real new_value = smaller(value * gain, white);
      Real new_chroma = new_value * smaller(chroma * saturation / larger(value, least), one);
      // A channel is full within one sixth of its own hue, and fades over the next.
      Real top = new_value + new_chroma + Scale::half_step;
      auto at_distance = [=](Real distance) { return top - new_chroma * smaller(larger(distance, one), two); };
      red = at_distance(smaller(hue, 6 - hue));
      green = at_distance(absolute(hue - 2));
      blue = at_distance(smaller(4 - hue, hue + 2));
    });
  }

  // The outermost pixels stay.
  void adjust_sharpness(Scalar factor) {
    if (std::min(image_.height, image_.width) < 3) return;
    Canvas before = copy_as(image_.type, image_), after(image_.type, image_);
    Scale scale = scale_;
    for (int channel = 0; channel < image_.channels; ++channel) {
      for (int y = 1; y < image_.height - 1; ++y) {
        const Value* rows[] = {before.row<Value>(channel, y - 1), before.row<Value>(channel, y),
                               before.row<Value>(channel, y + 1)};
        Value* out = after.row<Value>(channel, y);
        for (int x = 1, last = image_.width - 1; x < last; x += Scale::width) {  // which may end in the slack
          Real middle = Scale::load(rows[1] + x), total = 4 * middle;
          for (const Value* row : rows)
            total += Scale::load(row + x - 1) + Scale::load(row + x) + Scale::load(row + x + 1);
          Real smooth = Scale::whole(total * Scalar(1.0 / 13) + Scale::half_step);
          scale.store(out + x, smooth + factor * (middle - smooth));
        }
      }
    }
    Region inner{1, image_.height - 1, 1, image_.width - 1};
    copy(after.crop(inner), image_.crop(inner));
  }

  void solarize(Scalar threshold) {
    each_value([=, white = Value(scale_.white)](Value& value) { value = value >= threshold ? white - value : value; });
  }

  void posterize(int bits) {
    if constexpr (are_levels) {
      each_value([kept = Value(0xFF00 >> bits)](Value& value) { value &= kept; });
    } else {
      double steps = 1 << bits, step = scale_.white / steps;
      each_value([=](Value& value) { value = smaller(std::floor(value / step), steps - 1) * step; });
    }
  }

  void brighten_shadows(Scalar amount) {
    each_real([=, middle = scale_.white / 2](Real& value) { value = value < middle ? value + amount : value; });
  }

  void autocontrast() {
    Value low = scale_.white, high = 0;
    for (int y = 0; y < image_.height; ++y) {
      const Value* row = image_.row<Value>(0, y);
      for (int x = 0, width = image_.width; x < width; ++x) {
        Value value = row[x];
        low = value < low ? value : low;
        high = value > high ? value : high;
      }
    }
    if (low >= high) return;
    Scalar gain =
        (scale_.white + (are_levels ? 0.001 : 0)) / (high - low);  // so the highest is not rounded down to 254
    each_real([=, low = Scalar(low)](Real& value) { value = (value - low) * gain; });
  }

  // Flattens a histogram of 256 bins in any type, as torchvision does.
  void equalize() {
    Scalar level = scale_.white / 255;
    auto bin_of = [=](Value value) {
      return are_levels ? static_cast<uint8_t>(value) : nearest<uint8_t>(value / level);
    };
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

bool is_whole_from(double value, int least, int most) {
  return least <= value && value <= most && value == std::floor(value);
}

}  // namespace

void check(Operation operation, const Parameters& parameters, const Image& image) {
  using enum Operation;
  auto [first, second, third] = parameters;
  for (double parameter : parameters) require(std::abs(parameter) <= 1e6, "a colour operation's parameter is absurd");
  if (operation == adjust_contrast || operation == adjust_saturation || operation == adjust_hsv ||
      operation == permute_channels)
    require(image.channels == 1 || image.channels == 3, "this colour operation takes 1 or 3 channels");
  if (operation == adjust_hsv) require(second >= 0 && third >= 0, "HSV factors cannot be negative");
  if (operation == posterize) require(is_whole_from(first, 0, 8), "posterizing keeps from 0 to 8 bits");
  if (operation == permute_channels)
    for (double channel : parameters) require(is_whole_from(channel, 0, 2), "there is no such channel");
  if (operation == gaussian_blur) require(first >= 1 && second >= 1 && third > 0, "a blur needs a size and a sigma");
}

void recolour(Operation operation, const Parameters& parameters, const Image& image) {
  if (image.type == Type::uint8) return Recolouring(image, Levels{}).apply(operation, parameters);
  double white = with_type(
      image.type, []<class T>(T) { return std::is_integral_v<T> ? double(std::numeric_limits<T>::max()) : 1.0; });
  Canvas values = copy_as(Type::float64, image);
  // Resampling may have overshot.
  Recolouring(values, Reals{white}).apply(Operation::scale_levels, {1, 0, 0});
  Recolouring(values, Reals{white}).apply(operation, parameters);
  copy(values, image);
}

}  // namespace mixfeed
