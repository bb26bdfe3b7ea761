#include "chunks.hpp"

#include <cstring>
#include <string_view>

#include "../image.hpp"
#include "crc.hpp"

namespace mixfeed::png {
namespace {

enum ColourType { grey = 0, rgb = 2, indexed = 3, grey_alpha = 4, rgba = 6 };

constexpr size_t chunk_overhead = 12;  // four bytes each for the length, the name and the CRC
constexpr size_t header_size = 13;
constexpr uint32_t longest_side = 1 << 28;

uint32_t big_endian(Bytes bytes) { return uint32_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3]; }

int channels_of(int colour_type) {
  switch (colour_type) {
    case grey:
    case indexed: return 1;
    case grey_alpha: return 2;
    case rgb: return 3;
    case rgba: return 4;
    default: return 0;
  }
}

// "Raw profile type exif", "XML:com.adobe.xmp" and "exif" are the keywords under which Pillow finds one.
bool may_hold_orientation(Bytes text) { return !text.empty() && (text[0] == 'R' || text[0] == 'X' || text[0] == 'e'); }

bool has_plain_zlib_header(Bytes stream) {
  if (stream.size() < zlib_header_size) return false;
  int method = stream[0], flags = stream[1];
  bool is_deflate = (method & 0x8F) == 8;
  bool needs_dictionary = flags & 0x20;
  return is_deflate && !needs_dictionary && (method * 256 + flags) % 31 == 0;
}

class Reader {
 public:
  explicit Reader(std::span<uint8_t> stream) : stream_(stream) {}

  std::optional<Chunks> read(Bytes file) {
    while (previous_name_ != "IEND") {
      if (chunks_.end + chunk_overhead > file.size()) return {};
      Bytes rest = file.subspan(chunks_.end);
      size_t size = big_endian(rest);
      if (size > rest.size() - chunk_overhead) return {};
      add_to_checksum(rest.first(size + chunk_overhead));
      std::string_view name(reinterpret_cast<const char*>(&rest[4]), 4);
      chunks_.is_ordinary = chunks_.is_ordinary && take(name, rest.subspan(8, size));
      chunks_.end += size + chunk_overhead;
      previous_name_ = name;
    }
    chunks_.is_ordinary &= has_plain_zlib_header(stream_.first(chunks_.stream_size));
    chunks_.is_ordinary &= has_palette_ || !chunks_.is_indexed;
    return chunks_;
  }

 private:
  void add_to_checksum(Bytes chunk) {
    size_t covered = chunk.size() - 8;  // the name and the body
    if (covered != size_of_shift_) shift_ = crc::shift(covered);
    size_of_shift_ = covered;
    uint32_t checksum = crc::extended(chunks_.checksum, chunk.first(4));
    checksum = crc::times(shift_, checksum) ^ big_endian(chunk.last(4));
    chunks_.checksum = crc::extended(checksum, chunk.last(4));
  }

  // These return whether the chunk is ordinary.
  bool take(std::string_view name, Bytes body) {
    if (previous_name_.empty()) return name == "IHDR" && take_header(body);
    if (name == "IDAT") return take_data(body);
    if (name == "PLTE") return take_palette(body);
    if (name == "tEXt" || name == "zTXt" || name == "iTXt") return !may_hold_orientation(body);
    return name != "IHDR" && name != "eXIf" && name != "acTL";
  }

  bool take_header(Bytes body) {
    if (body.size() != header_size) return false;
    uint32_t width = big_endian(body), height = big_endian(body.subspan(4));
    if (std::min(width, height) == 0 || std::max(width, height) > longest_side) return false;
    int depth = body[8], colour_type = body[9], compression = body[10], filtering = body[11], interlacing = body[12];
    chunks_.width = width;
    chunks_.height = height;
    chunks_.channels = channels_of(colour_type);
    chunks_.is_indexed = colour_type == indexed;
    return depth == 8 && chunks_.channels && !compression && !filtering && !interlacing;
  }

  bool take_palette(Bytes body) {
    if (has_palette_ || has_data_ || body.empty() || body.size() % 3 || body.size() > sizeof(Palette)) return false;
    std::memcpy(&chunks_.palette, body.data(), body.size());
    has_palette_ = true;
    return true;
  }

  bool take_data(Bytes body) {
    if (has_data_ && previous_name_ != "IDAT") return false;
    std::memcpy(&stream_[chunks_.stream_size], body.data(), body.size());
    chunks_.stream_size += body.size();
    has_data_ = true;
    return true;
  }

  std::span<uint8_t> stream_;
  Chunks chunks_;
  std::string_view previous_name_;
  bool has_palette_ = false, has_data_ = false;
  // Most chunks have one size, so its shift is worked out once.
  size_t size_of_shift_ = 0;
  uint32_t shift_ = 0;
};

}  // namespace

std::optional<Chunks> read_chunks(Bytes file, std::span<uint8_t> stream) {
  require(stream.size() >= file.size(), "the stream's array is shorter than the file");
  return Reader(stream).read(file);
}

}  // namespace mixfeed::png
