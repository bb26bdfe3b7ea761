#include "window.hpp"

#include <cmath>
#include <numbers>
#include <vector>

namespace mixfeed {
namespace {

int radius_on(const Axis& axis, Filter filter) { return axis.resamples() ? static_cast<int>(filter) : 0; }

// The axis with `low` and `high` drawn in to the pixels that the filter reaches.
Axis narrowed(Axis axis, Filter filter) {
  double reach = radius_on(axis, filter) * std::max(axis.step, 1.0) - axis.step / 2;
  int low = whole_within(axis.start - reach, axis.low, axis.high - 1);
  axis.high = whole_within(axis.start + axis.count * axis.step + reach + rounding_slack + 1, low + 1, axis.high);
  axis.low = low;
  return axis;
}

// The same view of a source at 1 / `reduction` of its size.
Axis reduced(Axis axis, int reduction) {
  axis.start /= reduction;
  axis.step /= reduction;
  axis.low /= reduction;
  axis.high = (axis.high + reduction - 1) / reduction;
  return axis;
}

double response(double distance, int radius) {
  if (distance >= radius) return 0;
  if (radius == 1) return 1 - distance;
  if (radius == 2) {  // Keys' cubic with a = -0.5, as in Pillow
    return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1
                        : ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
  }
  double angle = std::max(std::numbers::pi * distance, 1e-9);
  return 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
}

// Whether to resample down the columns before resampling across the rows.
bool goes_down_first(const Window& window) {
  const Axis &rows = window.rows(), &columns = window.columns();
  if (window.filter == Filter::bilinear) return rows.step > 1;  // going across is the dearer, so it gets fewer rows
  // Overshoot is clipped after each pass, so matching Pillow takes its order too.
  auto lost = [](const Axis& axis) { return std::round((axis.high - axis.low) * (1 - 1 / axis.step)); };
  return lost(rows) > std::max(0.0, 2 * lost(columns));
}

void resample(Image source, const Taps& down, const Taps& across, bool down_first, const Image& out) {
  Type type = source.type == Type::uint8 ? Type::uint8 : Type::float64;
  Canvas planar_source, planar_out;
  if (source.type != type || !source.is_planar() || !(source.has_slack || down_first))
    source = planar_source = copy_as(type, source);
  bool draws_directly = out.type == type && out.is_planar();
  if (!draws_directly) planar_out = Canvas(type, out);
  const Image& result = draws_directly ? out : planar_out;

  Canvas between(type, out.channels, down_first ? out.height : source.height, down_first ? source.width : out.width);
  if (down_first) {
    convolve_down(source, down, between);
    convolve_across(between, across, result);
  } else {
    convolve_across(source, across, between);
    convolve_down(between, down, result);
  }
  if (!draws_directly) copy(planar_out, out);
}

void draw_nearest(const Patch& source, const Window& window, LabelTable table, const Image& out) {
  // Output pixels are taken in their own order, and each axis adds its part to the place in the source.
  auto offsets_along = [&](const Axis& axis, bool is_rows) {
    std::vector<ptrdiff_t> offsets(axis.count);
    for (int i = 0; i < axis.count; ++i) {
      int place = axis.nearest_to(axis.is_flipped ? axis.count - 1 - i : i);
      offsets[i] = is_rows ? (place - source.top) * source.pixels.row_stride
                           : (place - source.left) * source.pixels.pixel_stride;
    }
    return offsets;
  };
  auto down = offsets_along(narrowed(window.y, window.filter), !window.is_transposed);
  auto across = offsets_along(narrowed(window.x, window.filter), window.is_transposed);
  for (int channel = 0; channel < out.channels; ++channel) {
    for (int y = 0; y < out.height; ++y) {
      Image row = out.channel_range(channel, 1).crop({y, y + 1, 0, out.width});
      if (y > 0 && down[y] == down[y - 1]) {
        std::copy_n(out.row(channel, y - 1), out.width * size_of(out.type), row.data);
      } else {
        pick(source.pixels.row(channel, 0) + down[y], source.pixels.type, across, table, row);
      }
    }
  }
}

void check_axis(const Axis& axis, int source_length, int out_length) {
  require(axis.before >= 0 && axis.count > 0 && axis.count <= out_length - axis.before, "the window leaves its output");
  require(0 <= axis.low && axis.low < axis.high && axis.high <= source_length, "the window leaves its source");
  require(std::abs(axis.start) < 1e12 && axis.step > 1e-12 && axis.step < 1e12, "the window's start or step is absurd");
}

}  // namespace

Taps taps_of(const Axis& axis, Filter filter) {
  int radius = radius_on(axis, filter);
  double stretch = std::max(axis.step, 1.0), support = radius * stretch, per_pixel = 1 / stretch;
  Taps taps{whole_within(std::ceil(2 * support), 1, axis.high - axis.low), std::vector<int>(axis.count), {}};
  taps.weights.resize(size_t(axis.count) * taps.count);
  for (int i = 0; i < axis.count; ++i) {
    double centre = axis.start + ((axis.is_flipped ? axis.count - 1 - i : i) + 0.5) * axis.step;
    int first = whole_within(radius ? centre - support + 0.5 : centre, axis.low, axis.high - taps.count);
    taps.firsts[i] = first - axis.low;
    double *weights = &taps.weights[size_t(i) * taps.count], total = 0;
    for (int tap = 0; tap < taps.count; ++tap)
      total += weights[tap] = response(std::abs(first + tap + 0.5 - centre) * per_pixel, radius);
    if (total < 0.1) {  // no filter, or a centre so far outside the source that the filter misses it
      std::fill_n(weights, taps.count, 0.0);
      total = weights[whole_within(centre - first, 0, taps.count - 1)] = 1;
    }
    double scale = 1 / total;
    for (int tap = 0; tap < taps.count; ++tap) weights[tap] *= scale;
  }
  return taps;
}

bool Axis::resamples() const { return step != 1 || start != std::floor(start); }

int Axis::nearest_to(int place) const { return whole_within(start + (place + 0.5) * step, low, high - 1); }

void Window::check(Region source, Region out) const {
  check_axis(y, is_transposed ? source.width() : source.height(), out.height());
  check_axis(x, is_transposed ? source.height() : source.width(), out.width());
}

Region Window::needed() const {
  Axis down = narrowed(rows(), filter), across = narrowed(columns(), filter);
  return {down.low, down.high, across.low, across.high};
}

int Window::largest_reduction() const {
  int reduction = filter == Filter::nearest ? 1 : 8;
  while (reduction > 1 && std::min(y.step, x.step) < 2 * reduction) reduction /= 2;
  return reduction;
}

void draw(const Patch& source, const Window& window, LabelTable table, const Image& out) {
  Image shown = source.crop(window.needed().reduced(source.reduction));
  Image content = out.crop(window.content());
  Image upright = window.is_transposed ? content.transposed() : content;
  Axis rows = reduced(narrowed(window.rows(), window.filter), source.reduction);
  Axis columns = reduced(narrowed(window.columns(), window.filter), source.reduction);

  bool resamples = rows.resamples() || columns.resamples();
  if (!resamples && table.empty() && shown.has_shape_of(upright)) {
    copy(shown.flipped(rows.is_flipped, columns.is_flipped), upright);
  } else if (!resamples || window.filter == Filter::nearest) {
    draw_nearest(source, window, table, content);
  } else {
    resample(shown, taps_of(rows, window.filter), taps_of(columns, window.filter), goes_down_first(window), upright);
  }
}

}  // namespace mixfeed
