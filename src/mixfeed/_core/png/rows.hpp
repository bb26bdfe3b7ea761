// Turning a PNG's inflated stream, which arrives in pieces, into the rows of a patch.
#pragma once

#include "../image.hpp"
#include "chunks.hpp"
#include "filters.hpp"

namespace mixfeed::png {

class Rows {
 public:
  // `out` is interleaved uint8, and takes the rows from `top`, from the left edge. With three channels it takes RGB,
  // and with one the values that a grey or indexed file stores.
  Rows(const Chunks& chunks, int top, const Image& out);

  // How many more bytes of the stream `out` needs.
  size_t missing() const { return (bottom_ - y_) * stride_ - at_; }
  // Takes the next bytes of the stream. Returns false if they name a filter that PNG does not have.
  bool feed(Bytes piece);

 private:
  void finish_row();
  void write(const uint8_t* row, uint8_t* out) const;

  Chunks chunks_;
  Image out_;
  int top_, bottom_;
  size_t stride_;  // a row's bytes in the stream, of which the first names its filter
  Band band_;
  int y_ = 0;      // the row that is arriving
  size_t at_ = 0;  // its bytes so far
};

}  // namespace mixfeed::png
