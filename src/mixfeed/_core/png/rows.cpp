#include "rows.hpp"

#include <cstring>

namespace mixfeed::png {
namespace {

const Image& checked(const Image& out, const Chunks& chunks, int top) {
  require(chunks.is_ordinary, "the PNG is unusual");
  require(out.channels == 3 || (out.channels == 1 && chunks.channels == 1), "the PNG cannot give these channels");
  require(out.height > 0 && out.width > 0, "the patch is empty");
  require(top >= 0 && top <= chunks.height - out.height && out.width <= chunks.width, "the patch lies outside the PNG");
  return out;
}

}  // namespace

Rows::Rows(const Chunks& chunks, int top, const Image& out)
    : chunks_(chunks),
      out_(checked(out, chunks, top)),
      top_(top),
      bottom_(top + out.height),
      stride_(1 + static_cast<size_t>(chunks.width) * chunks.channels),
      band_(out.width, chunks.channels) {}

bool Rows::feed(Bytes piece) {
  while (!piece.empty() && y_ < bottom_) {
    int row = y_ % Band::height;
    size_t taken = 1;
    if (at_ == 0) {
      if (Filter{piece[0]} > Filter::paeth) return false;
      band_.filters[row] = Filter{piece[0]};
    } else {
      taken = std::min(piece.size(), stride_ - at_);
      if (size_t x = at_ - 1; x < band_.row_size())
        std::memcpy(band_.filtered(row) + x, piece.data(), std::min(taken, band_.row_size() - x));
    }
    piece = piece.subspan(taken);
    at_ += taken;
    if (at_ == stride_) finish_row();
  }
  return true;
}

void Rows::finish_row() {
  int band_top = y_ - y_ % Band::height;
  at_ = 0;
  ++y_;
  if (y_ < std::min(band_top + Band::height, bottom_)) return;
  band_.unfilter();
  for (int y = std::max(band_top, top_); y < y_; ++y) write(band_.unfiltered(y - band_top), out_.row(0, y - top_));
}

void Rows::write(const uint8_t* row, uint8_t* out) const {
  ptrdiff_t width = out_.width, channels = chunks_.channels;
  if (channels == out_.channels) {
    std::memcpy(out, row, width * channels);
  } else if (chunks_.is_indexed) {
    for (ptrdiff_t x = 0; x < width; ++x) std::memcpy(out + 3 * x, &chunks_.palette[row[x]], 3);
  } else if (channels == 4) {
    for (ptrdiff_t x = 0; x < width; ++x) std::memcpy(out + 3 * x, row + 4 * x, 3);
  } else {
    for (ptrdiff_t x = 0; x < width; ++x) std::memset(out + 3 * x, row[channels * x], 3);
  }
}

}  // namespace mixfeed::png
