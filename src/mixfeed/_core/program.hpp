// A batch's drawing as a list of commands. Each is checked when it is added, and all then run without Python.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "colour.hpp"
#include "finish.hpp"
#include "jpeg/jpeg.hpp"
#include "warp.hpp"
#include "window.hpp"

namespace mixfeed {

// The cells that a worker shares with its owner, as in _batch/heartbeat.py.
struct Heartbeat {
  volatile int64_t first_wanted, serial, step, part, sample, since;
};

class Program {
 public:
  // An image that commands read or write.
  using Id = int;

  // Pixels that only the caller can decode. The region is in the picture's own pixels.
  struct Request {
    Id picture;
    Region region;
    int reduction;
  };

  // Images. The caller keeps their memory alive. A canvas or a picture takes memory only between its first and its
  // last command, and a picture is decoded only as far as its commands read it.

  Id add_array(const Image& image, bool is_writable);
  Id add_canvas(Type type, int channels, int height, int width);
  Id add_picture(int channels, int height, int width, bool is_reducible, jpeg::Bytes jpeg, jpeg::Marks marks);

  // Commands. Each belongs to the row that was last begun.

  void begin_row(int64_t part, int64_t sample);
  void fill(Id out, Region kept, std::vector<double> values);
  void draw(Id source, Id out, const Window& window, LabelTable table);
  void draw(Id source, Id out, const Warp& warp, LabelTable table);
  void draw_runs(std::string counts, int height, int width, Id out, const Window& window);
  void extend(Id out, Region content, Padding mode);
  void recolour(Id out, Operation operation, const Parameters& parameters);
  void convert(Id source, Id out, Conversion conversion);
  void blend(Id other, Id out, float share);
  void paste(Id other, Id mask, Id out);

  // Running. It goes on from where it stopped: at the end, at a request, at an exception, or at a row that the
  // heartbeat no longer wants.

  std::optional<Request> run(Heartbeat* heartbeat);
  // Answers the request, and returns its picture. The caller keeps the pixels alive for as long as `holds` says.
  Id supply(const Patch& patch);
  bool holds(Id picture) const { return slots_[picture].patch.pixels.data; }
  // The row at which running stopped.
  int row() const { return next_ < commands_.size() ? commands_[next_].row : static_cast<int>(rows_.size()) - 1; }
  // Drops what is left of a row's commands.
  void abandon_row(int row);

  double decoding_seconds = 0;

 private:
  struct Slot {
    enum class Kind { read_only, writable, canvas, picture } kind;
    Image shape;
    Patch patch{};  // what is there now
    Buffer memory{};
    size_t last_command = 0;
    // For a picture:
    size_t row = 0;  // how many had been begun when it was added
    Region needed{};
    int reduction = 1;
    jpeg::Bytes jpeg{};
    jpeg::Marks marks{};
  };

  struct Command {
    int row;
    std::array<Id, 3> images;  // the output comes first, and stands in for those that are not used
    std::function<void(const Image& out, const Patch& source, const Patch& mask)> run;
  };

  struct Row {
    int64_t part, sample;
  };

  Id add(Slot slot);
  Slot& slot(Id id);
  const Image& output(Id id);
  const Image& planar_input(Id id);
  void read(Id source, Region region, int largest_reduction);
  void append(std::array<Id, 3> images, decltype(Command::run) run);
  bool prepare(Slot& slot);

  std::vector<Slot> slots_;
  std::vector<Command> commands_;
  std::vector<Row> rows_;
  size_t next_ = 0;
  std::optional<Request> request_;
};

}  // namespace mixfeed
