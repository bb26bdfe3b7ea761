// The core neither inflates nor rejects a checksum, so the image data is taken as inflated, and any change reaches it.
#include <vector>

#include "_core/png/rows.hpp"
#include "fuzz.hpp"

namespace mixfeed::fuzz {
namespace {

constexpr int furthest_edge = 256;

int predicted(int filter, int left, int above, int corner) {
  int estimate = left + above - corner;
  auto distance = [=](int value) { return std::abs(estimate - value); };
  int paeth = std::min({left, above, corner}, [=](int a, int b) { return distance(a) < distance(b); });
  return std::array{0, left, above, (left + above) / 2, paeth}.at(filter);
}

// The standard's own loop, in place.
void unfilter(uint8_t* rows, int count, ptrdiff_t stride, int channels) {
  for (int y = 0; y < count; ++y) {
    uint8_t* row = rows + y * stride;
    for (ptrdiff_t at = 1; at < stride; ++at) {
      bool has_left = at > channels;
      int left = has_left ? row[at - channels] : 0;
      int above = y ? row[at - stride] : 0;
      int corner = y && has_left ? row[at - stride - channels] : 0;
      row[at] += predicted(row[0], left, above, corner);
    }
  }
}

bool feed_in_pieces(png::Rows& rows, Bytes data, Dice& dice) {
  while (rows.missing() && !data.empty()) {
    size_t size = std::min<size_t>(data.size(), dice.between(0, dice.among({3, 300, 30000})));
    if (!rows.feed(std::vector(data.begin(), data.begin() + size))) return false;
    data = data.subspan(size);
  }
  return !rows.missing();
}

}  // namespace

bool check_png(Bytes file, Dice& dice) {
  std::vector<uint8_t> stream(file.size());
  auto chunks = png::read_chunks(file, stream);
  expect(!chunks || chunks->end <= file.size(), "the chunks end after the file");
  if (!chunks || !chunks->is_ordinary) return false;
  std::vector data(stream.begin() + png::zlib_header_size, stream.begin() + chunks->stream_size);

  int bottom = dice.between(1, std::min(chunks->height, furthest_edge)), top = dice.between(0, bottom - 1);
  int width = dice.between(1, std::min(chunks->width, furthest_edge));
  int channels = chunks->channels == 1 ? dice.among({1, 3}) : 3;
  std::vector<uint8_t> pixels((bottom - top) * width * channels);
  Image out{pixels.data(), Type::uint8, channels, bottom - top, width, 1, width * channels, channels};
  png::Rows rows(*chunks, top, out);
  if (!feed_in_pieces(rows, data, dice)) return false;

  ptrdiff_t stride = 1 + ptrdiff_t{chunks->width} * chunks->channels;
  unfilter(data.data(), bottom, stride, chunks->channels);
  bool looks_up = chunks->is_indexed && channels == 3;
  for (int y = top; y < bottom; ++y) {
    for (int x = 0; x < width; ++x) {
      const uint8_t* stored = &data[y * stride + 1 + x * chunks->channels];
      const uint8_t* colour = looks_up ? chunks->palette[*stored].data() : stored;
      bool is_grey = !looks_up && chunks->channels < 3;
      for (int channel = 0; channel < channels; ++channel)
        expect(out.at(channel, y - top, x) == colour[is_grey ? 0 : channel], "the pixels are not the standard's");
    }
  }
  return true;
}

}  // namespace mixfeed::fuzz
