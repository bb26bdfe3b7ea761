#include "scan.hpp"

#include "markers.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed::jpeg {
namespace {

constexpr size_t largest_scan = 1 << 28;  // so that a position fits in 32 bits
constexpr size_t padding = 32;

// Copies up to the next 0xFF, or to `end`, and returns how many bytes that is. It may write more, but no more than
// remain.
size_t copy_plain_bytes(const uint8_t* from, const uint8_t* end, uint8_t* to) {
  size_t size = end - from;
  size_t done = 0;
#ifdef __AVX2__
  for (; done + 64 <= size; done += 64) {
    uint64_t found = 0;
    for (int half : {0, 32}) {
      __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + done + half));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + done + half), bytes);
      found |= uint64_t{uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1))))} << half;
    }
    if (found) return done + std::countr_zero(found);
  }
#endif
  auto found = static_cast<const uint8_t*>(std::memchr(from + done, 0xFF, size - done));
  size_t plain = found ? found - from : size;
  std::memcpy(to + done, from + done, plain - done);
  return plain;
}

}  // namespace

std::optional<Scan> Scan::unstuff(const Layout& layout) {
  // A block takes at least two bits. So a small file cannot claim much memory by stating a large size.
  size_t blocks = size_t(layout.mcus()) * layout.blocks_in_mcu;
  if (layout.scan.size() > largest_scan || layout.scan.size() * 8 < 2 * blocks) return {};

  Scan scan;
  scan.bytes_ = Buffer(layout.scan.size() + padding);
  scan.interval_ = layout.restart_interval;
  scan.starts_ = {0};
  uint8_t* bytes = scan.bytes_.data();
  size_t size = 0;
  const uint8_t* from = layout.scan.data();
  const uint8_t* end = from + layout.scan.size();
  while (true) {
    size_t plain = copy_plain_bytes(from, end, bytes + size);
    from += plain;
    size += plain;
    if (end - from < 2) return {};
    if (from[1] == 0) {
      bytes[size++] = 0xFF;
      from += 2;
      continue;
    }
    from = std::find_if(from, end, [](uint8_t byte) { return byte != 0xFF; });  // fill bytes may precede a marker
    if (from == end) return {};
    uint8_t kind = *from++;
    uint8_t next_restart = marker::first_restart + (scan.starts_.size() - 1) % 8;
    scan.starts_.push_back(8 * size);
    if (kind == marker::end) break;
    if (kind != next_restart) return {};
  }
  std::memset(bytes + size, 0xFF, padding);

  size_t needed = (layout.mcus() - 1) / layout.restart_interval + 1;
  size_t found = scan.starts_.size() - 1;
  bool last_is_empty =
      scan.starts_[found - 1] == scan.end();  // some encoders close the last interval with a marker too
  if (found - last_is_empty != needed) return {};
  return scan;
}

}  // namespace mixfeed::jpeg
