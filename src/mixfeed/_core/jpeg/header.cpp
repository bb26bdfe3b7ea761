// Reading the segments before the first scan (ITU-T T.81, annex B).
#include <cstring>
#include <numeric>
#include <string_view>

#include "layout.hpp"
#include "markers.hpp"

namespace mixfeed::jpeg {
namespace {

using namespace std::string_view_literals;

constexpr int longest_side = 65500;  // libjpeg-turbo's limit
constexpr int largest_quantiser = 8191;

int two_bytes(Bytes bytes, size_t at) { return bytes[at] << 8 | bytes[at + 1]; }

bool begins_with(Bytes bytes, std::string_view text) {
  return bytes.size() >= text.size() && std::memcmp(bytes.data(), text.data(), text.size()) == 0;
}

// Whether the first directory of EXIF data is odd, or holds an orientation other than 0 or 1.
bool may_turn(Bytes tiff) {
  constexpr size_t orientation_tag = 0x0112, short_type = 3, entry_size = 12;
  if (tiff.size() < 8) return true;
  size_t high = tiff[0] == 'I';  // which half of a number is the high one
  size_t low = 1 - high;
  auto short_at = [&](size_t at) { return size_t{tiff[at + high]} << 8 | tiff[at + low]; };

  size_t directory = short_at(4 + 2 * high) << 16 | short_at(4 + 2 * low);
  if (directory > tiff.size() - 2) return true;
  size_t end = directory + 2 + entry_size * short_at(directory);
  if (end > tiff.size()) return true;
  for (size_t entry = directory + 2; entry < end; entry += entry_size) {
    if (short_at(entry) != orientation_tag) continue;
    if (short_at(entry + 2) != short_type || short_at(entry + 8) > 1) return true;
  }
  return false;
}

// The contents of the segments that matter. A table is empty if the file does not define it.
struct Segments {
  Bytes frame, scan_header, scan;
  std::array<Bytes, 4> quantisers, dc_tables, ac_tables;
  int restart_interval = 0;
  bool is_progressive = false;
  bool is_jfif = false;
  std::optional<int> adobe_transform;

  int height() const { return two_bytes(frame, 1); }
  int width() const { return two_bytes(frame, 3); }
  size_t component_count() const { return frame[5]; }
  bool is_one_scan() const { return !is_progressive && scan_header[0] == component_count(); }

  // Each of these returns whether the segment is in good order.
  bool add(uint8_t kind, Bytes content);
  bool add_frame(Bytes content);
  bool add_quantisers(Bytes content);
  bool add_huffman_tables(Bytes content);
};

bool Segments::add(uint8_t kind, Bytes content) {
  switch (kind) {
    case marker::baseline_frame:
    case marker::extended_frame:
    case marker::progressive_frame: is_progressive = kind == marker::progressive_frame; return add_frame(content);
    case marker::quantisers: return add_quantisers(content);
    case marker::huffman_tables: return add_huffman_tables(content);
    case marker::restart_interval:
      if (content.size() != 2) return false;
      restart_interval = two_bytes(content, 0);
      return true;
    case marker::scan: scan_header = content; return !frame.empty() && !content.empty();
    case marker::jfif: is_jfif |= content.size() >= 14 && begins_with(content, "JFIF\0"sv); return true;
    case marker::exif: return !begins_with(content, "Exif\0\0"sv) || !may_turn(content.subspan(6));
    case marker::adobe:
      if (content.size() >= 12 && begins_with(content, "Adobe")) adobe_transform = content[11];
      return true;
    default: return kind == marker::comment || (marker::jfif < kind && kind <= marker::last_application);
  }
}

bool Segments::add_frame(Bytes content) {
  if (!frame.empty() || content.size() < 6) return false;
  frame = content;
  int precision = frame[0];
  if (precision != 8 || height() == 0 || width() == 0) return false;
  return (component_count() == 1 || component_count() == 3) && frame.size() == 6 + 3 * component_count();
}

bool Segments::add_quantisers(Bytes content) {
  while (!content.empty()) {
    size_t is_wide = content[0] >> 4;
    size_t slot = content[0] & 15;
    size_t size = block_size * (1 + is_wide);
    if (is_wide > 1 || slot > 3 || content.size() <= size) return false;
    quantisers[slot] = content.subspan(1, size);
    content = content.subspan(1 + size);
  }
  return true;
}

bool Segments::add_huffman_tables(Bytes content) {
  while (!content.empty()) {
    if (content.size() <= 16) return false;
    size_t is_ac = content[0] >> 4;
    size_t slot = content[0] & 15;
    size_t codes = std::accumulate(content.begin() + 1, content.begin() + 17, 0);
    size_t size = 16 + codes;
    if (is_ac > 1 || slot > 3 || codes > 256 || content.size() <= size) return false;
    (is_ac ? ac_tables : dc_tables)[slot] = content.subspan(1, size);
    content = content.subspan(1 + size);
  }
  return true;
}

std::optional<Segments> read_segments(Bytes file) {
  if (file.size() < 2 || file[0] != 0xFF || file[1] != marker::start) return {};
  Segments segments;
  Bytes rest = file.subspan(2);
  while (segments.scan_header.empty()) {
    if (rest.size() < 4 || rest[0] != 0xFF) return {};
    size_t length = two_bytes(rest, 2);  // which counts itself
    if (length < 2 || 2 + length > rest.size()) return {};
    if (!segments.add(rest[1], rest.subspan(4, length - 2))) return {};
    rest = rest.subspan(2 + length);
  }
  segments.scan = rest;
  return segments;
}

// Coded data never holds the end marker, so a file without one is cut short, wherever the crop may lie.
bool has_end_marker(Bytes scan) {
  for (size_t end = scan.size(); end >= 2; end--) {
    if (scan[end - 1] == marker::end && scan[end - 2] == 0xFF) return true;
  }
  return false;
}

bool is_ycbcr(const Segments& segments) {
  auto name = [&](int component) { return segments.frame[6 + 3 * component]; };
  if (name(0) == name(1) || name(1) == name(2) || name(0) == name(2)) return false;
  if (segments.is_jfif) return true;
  if (segments.adobe_transform) return segments.adobe_transform == 1;
  return name(0) != 'R';
}

std::optional<Component> read_component(const Segments& segments, int index) {
  Bytes in_frame = segments.frame.subspan(6 + 3 * index, 3);
  Bytes in_scan = segments.scan_header.subspan(1 + 2 * index, 2);
  int quantiser_slot = in_frame[2];
  int dc_slot = in_scan[1] >> 4;
  int ac_slot = in_scan[1] & 15;
  if (in_frame[0] != in_scan[0] || std::max({quantiser_slot, dc_slot, ac_slot}) > 3) return {};

  Component component{in_frame[1] >> 4, in_frame[1] & 15, {}, segments.dc_tables[dc_slot], segments.ac_tables[ac_slot]};
  if (std::min(component.across, component.down) < 1 || std::max(component.across, component.down) > 4) return {};
  if (segments.component_count() == 1) component.across = component.down = 1;  // a lone component is not interleaved

  Bytes quantisers = segments.quantisers[quantiser_slot];
  if (quantisers.empty() || component.dc_table.empty() || component.ac_table.empty()) return {};
  for (int k = 0; k < block_size; k++) {
    int quantiser = quantisers.size() == block_size ? quantisers[k] : two_bytes(quantisers, 2 * k);
    if (quantiser > largest_quantiser) return {};
    component.quantisers[k] = quantiser;
  }
  return component;
}

bool has_usual_sampling(const Layout& layout) {
  auto& [luma, blue, red] = layout.components;
  if (blue.across != red.across || blue.down != red.down) return false;
  return luma.across % blue.across == 0 && luma.down % blue.down == 0;
}

}  // namespace

std::optional<Header> probe(Bytes file) {
  auto segments = read_segments(file);
  if (!segments || !has_end_marker(segments->scan)) return {};
  return Header{segments->height(), segments->width(), segments->is_one_scan()};
}

std::optional<Layout> read_layout(Bytes file) {
  auto segments = read_segments(file);
  if (!segments || !segments->is_one_scan()) return {};
  Layout layout;
  layout.height = segments->height();
  layout.width = segments->width();
  layout.component_count = segments->component_count();
  layout.scan = segments->scan;
  if (std::max(layout.height, layout.width) > longest_side) return {};
  if (layout.component_count == 3 && !is_ycbcr(*segments)) return {};

  constexpr auto every_coefficient_in_full = "\x00\x3F\x00"sv;
  if (segments->scan_header.size() != 4 + 2 * segments->component_count()) return {};
  if (!begins_with(segments->scan_header.last(3), every_coefficient_in_full)) return {};

  for (int index = 0; index < layout.component_count; index++) {
    auto component = read_component(*segments, index);
    if (!component) return {};
    int blocks = component->blocks();
    if (layout.blocks_in_mcu + blocks > most_blocks_in_mcu) return {};
    std::fill_n(layout.component_of.begin() + layout.blocks_in_mcu, blocks, index);
    layout.blocks_in_mcu += blocks;
    layout.components[index] = *component;
  }
  if (!has_usual_sampling(layout)) return {};

  layout.mcus_across = (layout.width - 1) / (8 * layout.components[0].across) + 1;
  layout.mcus_down = (layout.height - 1) / (8 * layout.components[0].down) + 1;
  layout.restart_interval = segments->restart_interval ? segments->restart_interval : layout.mcus();
  return layout;
}

}  // namespace mixfeed::jpeg
