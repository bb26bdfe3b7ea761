// An input is a mask's height and width in a byte each, and then COCO's compressed run lengths.
#include <vector>

#include "_core/window.hpp"
#include "fuzz.hpp"

namespace mixfeed::fuzz {
namespace {

constexpr int longest_content = 40, most_padding = 3;

Axis any_axis(int length, Dice& dice) {
  int low = dice.between(0, length - 1), high = dice.between(low + 1, length);
  int count = dice.between(1, longest_content);
  double start = low + dice.between(-8, 8) / 4.0;
  double step = dice.one_in(4) ? dice.between(1, 4000) / 1000.0 : double(high - low) / count;
  return {dice.between(0, most_padding), count, start, step, low, high, dice.one_in(2)};
}

// The whole mask, column by column. Only for counts that the core has accepted.
std::vector<uint8_t> expanded(std::string_view counts, int area) {
  std::vector<int64_t> lengths;
  int64_t number = 0, place = 1;
  for (char character : counts) {
    int digit = character - '0';
    number += (digit & 0x1F) * place;
    place *= 32;
    if (digit & 0x20) continue;
    if (digit & 0x10) number -= place;
    lengths.push_back(number + (lengths.size() > 2 ? lengths[lengths.size() - 2] : 0));
    number = 0;
    place = 1;
  }
  std::vector<uint8_t> mask;
  for (size_t run = 0; run < lengths.size(); ++run) mask.insert(mask.end(), lengths[run], run % 2);
  expect(std::ssize(mask) <= area, "runs that are longer than the mask were accepted");
  mask.resize(area);
  return mask;
}

int source_of(const Axis& axis, int place) {
  place -= axis.before;
  return axis.nearest_to(axis.is_flipped ? axis.count - 1 - place : place);
}

}  // namespace

bool check_runs(Bytes input, Dice& dice) {
  if (input.size() < 2 || !input[0] || !input[1]) return false;
  int height = input[0], width = input[1];
  std::string_view counts(reinterpret_cast<const char*>(input.data()) + 2, input.size() - 2);
  Window window{any_axis(height, dice), any_axis(width, dice), dice.one_in(2), Filter::nearest};
  if (window.is_transposed) std::swap(window.y, window.x);

  Region content = window.content();
  int out_height = content.bottom + dice.between(0, most_padding);
  int out_width = content.right + dice.between(0, most_padding);
  std::vector<uint8_t> pixels(out_height * out_width);
  Image out{pixels.data(), Type::uint8, 1, out_height, out_width, 0, out_width, 1};
  try {
    window.check({0, height, 0, width}, out.all());
    draw_runs(counts, height, width, window, out);
  } catch (const std::invalid_argument&) {
    return false;
  }

  auto mask = expanded(counts, height * width);
  for (int y = 0; y < out_height; ++y) {
    for (int x = 0; x < out_width; ++x) {
      int row = source_of(window.y, y), column = source_of(window.x, x);
      if (window.is_transposed) std::swap(row, column);
      bool is_set = content.contains({y, y + 1, x, x + 1}) && mask[column * height + row];
      expect(out.at(0, y, x) == is_set, "the mask is not what its runs say");
    }
  }
  return true;
}

}  // namespace mixfeed::fuzz
