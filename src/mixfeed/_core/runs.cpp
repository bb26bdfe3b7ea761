// COCO's run-length masks, drawn straight at the output's size.
#include <vector>

#include "window.hpp"

namespace mixfeed {
namespace {

// Where each run ends, counting pixels column by column. Runs of 0 and of 1 take turns, and the first is of 0.
std::vector<int64_t> run_ends(std::string_view counts, int64_t area) {
  std::vector<int64_t> ends;
  int64_t lengths[2] = {};  // the last of each kind
  int64_t end = 0;
  for (size_t at = 0; at < counts.size();) {
    // A number is signed, and has five bits in each character. A sixth says that more follow.
    int64_t number = 0;
    for (int shift = 0, goes_on = true; goes_on; shift += 5) {
      require(at < counts.size() && shift < 40, "a mask's run lengths are damaged");
      int digit = counts[at++] - '0';
      goes_on = digit & 0x20;
      number += int64_t{digit & 0x1F} << shift;
      if (!goes_on && digit & 0x10) number -= int64_t{1} << (shift + 5);
    }
    int64_t& length = lengths[ends.size() % 2];
    length = ends.size() > 2 ? length + number : number;
    require(0 <= length && length <= area - end, "a mask's run lengths do not fit its size");
    ends.push_back(end += length);
  }
  return ends;
}

// The part of one of the output's columns that a run covers.
struct Stroke {
  int x, top, bottom;
};

std::vector<Stroke> strokes_of(const std::vector<int64_t>& ends, int height, const Axis& rows, const Axis& columns) {
  std::vector<int> source_rows(rows.count);
  for (int y = 0; y < rows.count; ++y) source_rows[y] = rows.nearest_to(y);
  auto first_row_from = [&](int64_t row) {
    return static_cast<int>(std::lower_bound(source_rows.begin(), source_rows.end(), row) - source_rows.begin());
  };

  std::vector<Stroke> strokes;
  size_t first_run = 1;
  for (int x = 0; x < columns.count; ++x) {
    int64_t column_start = int64_t{columns.nearest_to(x)} * height;
    while (first_run < ends.size() && ends[first_run] <= column_start) first_run += 2;
    for (size_t run = first_run; run < ends.size() && ends[run - 1] < column_start + height; run += 2) {
      Stroke stroke{x, first_row_from(ends[run - 1] - column_start), first_row_from(ends[run] - column_start)};
      if (stroke.top < stroke.bottom) strokes.push_back(stroke);
    }
  }
  return strokes;
}

}  // namespace

void draw_runs(std::string_view counts, int height, int width, const Window& window, const Image& out) {
  auto strokes = strokes_of(run_ends(counts, int64_t{height} * width), height, window.rows(), window.columns());
  if (strokes.empty()) return;
  Region box;
  for (Stroke stroke : strokes) box = box.joined({stroke.top, stroke.bottom, stroke.x, stroke.x + 1});

  // Writing down columns would miss the cache at every pixel. So only the ends are marked, and rows carry them down.
  Canvas mask(Type::uint8, 1, box.height() + 1, box.width());
  std::fill_n(mask.data, mask.channel_stride, 0);
  for (Stroke stroke : strokes)
    for (int y : {stroke.top, stroke.bottom}) mask.at(0, y - box.top, stroke.x - box.left) ^= 1;
  for (int y = 1; y < box.height(); ++y) {
    const uint8_t* above = mask.row(0, y - 1);
    uint8_t* row = mask.row(0, y);
    for (int x = 0, length = box.width(); x < length; ++x) row[x] ^= above[x];
  }

  Image content = out.crop(window.content());
  Image upright = window.is_transposed ? content.transposed() : content;
  copy(mask.crop({0, box.height(), 0, box.width()}),
       upright.flipped(window.rows().is_flipped, window.columns().is_flipped).crop(box));
}

}  // namespace mixfeed
