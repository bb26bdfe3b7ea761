// Reading a PNG's chunks, as far as its compressed stream. Inflating that is left to the caller.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace mixfeed::png {

using Bytes = std::span<const uint8_t>;
using Palette = std::array<std::array<uint8_t, 3>, 256>;

constexpr size_t signature_size = 8;
constexpr size_t zlib_header_size = 2;

struct Chunks {
  // The chunks lie between the signature and `end`, and have this CRC together if each has the one that it states.
  // So a library's vector code can check them all in one call.
  size_t end = signature_size;
  uint32_t checksum = 0;

  // Whether the file is still, upright, 8-bit and not interlaced. If not, the members below mean nothing.
  bool is_ordinary = true;
  int height = 0, width = 0, channels = 0;
  bool is_indexed = false;
  Palette palette{};
  size_t stream_size = 0;
};

// Joins the image data in `stream`, which must be as long as the file. Nothing if the file is truncated.
std::optional<Chunks> read_chunks(Bytes file, std::span<uint8_t> stream);

}  // namespace mixfeed::png
