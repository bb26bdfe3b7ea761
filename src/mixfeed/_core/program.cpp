#include "program.hpp"

#include <time.h>

namespace mixfeed {
namespace {

constexpr int longest_side = 1 << 28;

// The clock of Python's time.monotonic_ns.
int64_t nanoseconds() {
  timespec now;
#ifdef __APPLE__
  clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

Program::Id Program::add_array(const Image& image, bool is_writable) {
  require(!is_writable || image.is_planar(), "an output's rows must be contiguous");
  return add({is_writable ? Slot::Kind::writable : Slot::Kind::read_only, image, {image}});
}

Program::Id Program::add_canvas(Type type, int channels, int height, int width) {
  return add({Slot::Kind::canvas, {nullptr, type, channels, height, width, 0, 0, size_of(type)}});
}

Program::Id Program::add_picture(int channels, int height, int width, bool is_reducible, jpeg::Bytes jpeg,
                                 jpeg::Marks marks) {
  Slot picture{Slot::Kind::picture, {nullptr, Type::uint8, channels, height, width}};
  picture.reduction = is_reducible ? 8 : 1;
  picture.row = rows_.size();
  picture.jpeg = jpeg;
  picture.marks = marks;
  return add(std::move(picture));
}

void Program::begin_row(int64_t part, int64_t sample) { rows_.push_back({part, sample}); }

void Program::fill(Id out, Region kept, std::vector<double> values) {
  require(values.size() == 1 || values.size() == size_t(output(out).channels),
          "a fill has one value, or one for each channel");
  require(output(out).all().contains(kept) || kept.is_empty(), "the region lies outside the image");
  append({out, out, out},
         [kept, values = std::move(values)](auto& out, auto&, auto&) { fill_around(out, kept, values); });
}

void Program::draw(Id source, Id out, const Window& window, LabelTable table) {
  require(source != out && slot(source).shape.channels == output(out).channels, "the images differ in channels");
  window.check(slot(source).shape.all(), output(out).all());
  read(source, window.needed(), window.largest_reduction());
  append({out, source, out}, [=](auto& out, auto& source, auto&) { mixfeed::draw(source, window, table, out); });
}

void Program::draw(Id source, Id out, const Warp& warp, LabelTable table) {
  require(source != out && slot(source).shape.channels == output(out).channels, "the images differ in channels");
  warp.check(slot(source).shape.all(), output(out).all());
  if (warp.needed().is_empty()) return;
  read(source, warp.needed(), 1);
  append({out, source, out}, [=](auto& out, auto& source, auto&) { mixfeed::draw(source, warp, table, out); });
}

void Program::draw_runs(std::string counts, int height, int width, Id out, const Window& window) {
  require(output(out).type == Type::uint8 && output(out).channels == 1, "a mask is one channel of bytes");
  window.check({0, height, 0, width}, output(out).all());
  append({out, out, out}, [=, counts = std::move(counts)](auto& out, auto&, auto&) {
    mixfeed::draw_runs(counts, height, width, window, out);
  });
}

void Program::extend(Id out, Region content, Padding mode) {
  require(!content.is_empty() && output(out).all().contains(content), "the region lies outside the image");
  append({out, out, out}, [=](auto& out, auto&, auto&) { mixfeed::extend(out, content, mode); });
}

void Program::recolour(Id out, Operation operation, const Parameters& parameters) {
  check(operation, parameters, output(out));
  append({out, out, out}, [=](auto& out, auto&, auto&) { mixfeed::recolour(operation, parameters, out); });
}

void Program::convert(Id source, Id out, Conversion conversion) {
  require(source != out, "a conversion needs an output of its own");
  conversion.check(slot(source).shape, output(out));
  Region all = slot(source).shape.all();
  read(source, all, 1);
  size_t own = commands_.size();
  append({out, source, out}, [=, this, id = out, conversion = std::move(conversion)](auto& out, auto& source, auto&) {
    bool is_read_soon = slots_[id].last_command != own;
    mixfeed::convert(source.crop(all), conversion, is_read_soon, out);
  });
}

void Program::blend(Id other, Id out, float share) {
  require(planar_input(other).has_shape_of(output(out)) && slot(other).shape.type == output(out).type,
          "the images differ");
  require(0 <= share && share <= 1, "a share is from 0 to 1");
  append({out, other, out}, [=](auto& out, auto& other, auto&) { mixfeed::blend(other.pixels, share, out); });
}

void Program::paste(Id other, Id mask, Id out) {
  require(planar_input(other).has_shape_of(output(out)) && slot(other).shape.type == output(out).type,
          "the images differ");
  require(planar_input(mask).has_shape_of(output(out).channel_range(0, 1)) && slot(mask).shape.type == Type::uint8,
          "the mask does not fit");
  append({out, other, mask},
         [](auto& out, auto& other, auto& mask) { mixfeed::paste(other.pixels, mask.pixels, out); });
}

std::optional<Program::Request> Program::run(Heartbeat* heartbeat) {
  for (int row = -1; next_ < commands_.size(); ++next_) {
    const Command& command = commands_[next_];
    if (heartbeat && command.row != row) {
      if (heartbeat->serial < heartbeat->first_wanted) break;
      row = command.row;
      heartbeat->since = nanoseconds();
      heartbeat->part = rows_[row].part;
      heartbeat->sample = rows_[row].sample;
    }
    auto [out, source, mask] = command.images;
    if (command.run) {
      for (Id id : {source, mask, out})
        if (!prepare(slots_[id])) return request_ = Request{id, slots_[id].needed, slots_[id].reduction};
      command.run(slots_[out].patch.pixels, slots_[source].patch, slots_[mask].patch);
    }
    for (Id id : command.images) {
      Slot& used = slots_[id];
      if (used.last_command == next_ && (used.kind == Slot::Kind::canvas || used.kind == Slot::Kind::picture)) {
        used.patch = {};
        used.memory = {};
      }
    }
  }
  return request_ = std::nullopt;
}

Program::Id Program::supply(const Patch& patch) {
  require(request_.has_value(), "no pixels were asked for");
  Slot& picture = slots_[request_->picture];
  require(patch.reduction == 1 || patch.reduction == picture.reduction, "the pixels have another scale");
  require(patch.top >= 0 && patch.top < longest_side && patch.left >= 0 && patch.left < longest_side,
          "the pixels lie outside their picture");
  require(patch.pixels.channels == picture.shape.channels &&
              patch.region().contains(picture.needed.reduced(patch.reduction)),
          "the pixels do not cover what was asked for");
  picture.patch = patch;
  return std::exchange(request_, std::nullopt)->picture;
}

void Program::abandon_row(int row) {
  for (size_t number = next_; number < commands_.size(); ++number)
    if (commands_[number].row == row) commands_[number].run = nullptr;
}

Program::Id Program::add(Slot slot) {
  const Image& shape = slot.shape;
  for (int length : {shape.channels, shape.height, shape.width})
    require(0 < length && length <= longest_side, "an image is empty, or too large");
  require(double(shape.channels) * shape.height * shape.width < 1e12, "an image is too large");
  slots_.push_back(std::move(slot));
  return slots_.size() - 1;
}

Program::Slot& Program::slot(Id id) {
  require(0 <= id && size_t(id) < slots_.size(), "there is no such image");
  return slots_[id];
}

const Image& Program::output(Id id) {
  require(slot(id).kind == Slot::Kind::writable || slot(id).kind == Slot::Kind::canvas, "the image cannot be written");
  return slot(id).shape;
}

const Image& Program::planar_input(Id id) {
  require(slot(id).kind != Slot::Kind::picture && slot(id).shape.is_planar(), "the image's rows must be contiguous");
  return slot(id).shape;
}

void Program::read(Id source, Region region, int largest_reduction) {
  Slot& picture = slot(source);
  bool is_in_its_row = picture.row == rows_.size() && !picture.patch.pixels.data;
  require(picture.kind != Slot::Kind::picture || is_in_its_row, "a picture serves one row, and is decoded once");
  picture.needed = picture.needed.joined(region);
  picture.reduction = std::min(picture.reduction, largest_reduction);
}

void Program::append(std::array<Id, 3> images, decltype(Command::run) run) {
  require(!rows_.empty(), "no row has been begun");
  for (Id id : images) slot(id).last_command = commands_.size();
  commands_.push_back({static_cast<int>(rows_.size()) - 1, images, std::move(run)});
}

// Whether the image's pixels are there now.
bool Program::prepare(Slot& slot) {
  if (slot.patch.pixels.data) return true;
  if (slot.kind == Slot::Kind::canvas) {
    Canvas canvas(slot.shape.type, slot.shape);
    slot.patch = {canvas};
    slot.memory = std::move(canvas.memory);
    return true;
  }
  if (slot.jpeg.empty()) return false;
  int64_t started = nanoseconds();
  auto decoded = jpeg::decode(std::exchange(slot.jpeg, {}), slot.needed, slot.reduction, slot.marks);
  decoding_seconds += (nanoseconds() - started) / 1e9;
  if (!decoded) return false;
  require(decoded->patch.pixels.channels == slot.shape.channels, "a JPEG is decoded as RGB");
  slot.patch = decoded->patch;
  slot.memory = std::move(decoded->memory);
  return true;
}

}  // namespace mixfeed
