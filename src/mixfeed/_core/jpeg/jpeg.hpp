// Decoding a region of a baseline JPEG, to the very pixels that libjpeg-turbo gives.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "../image.hpp"

namespace mixfeed::jpeg {

// A file, as it was read. Nothing may be read past its end.
using Bytes = std::span<const uint8_t>;

struct Header {
  int height, width;
  bool is_baseline;  // if not, `decode` will refuse it
};

// The header of an upright, grey or three-channel, 8-bit JPEG that reaches its end marker. Nothing for any other file.
std::optional<Header> probe(Bytes file);

// A file's entry in the block index: where every `spacing`th MCU begins. `decode` trusts it no more than the file.
struct Marks {
  std::span<const int64_t> cursors;
  int spacing = 1;
};

struct FoundMarks {
  std::vector<int64_t> cursors;
  int spacing = 1;
};

// At most `most` marks. There are none unless the whole file decodes cleanly.
FoundMarks find_marks(Bytes file, int most);

// Planar RGB that covers a region, and the memory that it lies in.
struct Decoded {
  Patch patch;
  Buffer memory;
};

// `region` is in the file's own pixels, and `reduction` is 1, 2, 4 or 8. Nothing if the file is unusual or in doubt.
std::optional<Decoded> decode(Bytes file, Region region, int reduction, Marks marks);

}  // namespace mixfeed::jpeg
