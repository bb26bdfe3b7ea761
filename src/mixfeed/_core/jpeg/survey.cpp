#include "survey.hpp"

namespace mixfeed::jpeg {
namespace {

constexpr size_t track_count = 4;
constexpr size_t track_capacity = 8000;  // in blocks
constexpr int turns_between_checks = 16;

// A track's share of a round, in bits. Falling into step costs the same for any share, and overshooting grows with it.
constexpr uint32_t least_share = 8 * 256;
constexpr uint32_t most_share = 8 * 8192;

}  // namespace

struct Survey::Walker {
  size_t position;
  size_t state;
  uint32_t* next;  // where the start of the next block will be noted
};

// Where blocks begin, if the first of them is an MCU's first.
struct Survey::Track {
  uint32_t* starts;
  Walker walker;
  size_t true_from = 0;            // the block at which an earlier track met it
  int64_t last_invalid_code = -1;  // its position

  size_t size() const { return walker.next - starts; }
  bool has_room() const { return size() + 2 * turns_between_checks < track_capacity; }
  bool is_sound() const { return last_invalid_code < starts[true_from]; }
};

Survey::Survey(const Layout& layout, const Codes& codes, const Scan& scan)
    : layout_(layout),
      codes_(codes),
      bytes_(scan.bytes()),
      end_(scan.end()),
      memory_(track_count * track_capacity * sizeof(uint32_t)) {
  for (size_t pair = 0; pair < codes.pairs().size(); pair++) {
    auto& [dc, ac] = codes.pairs()[pair];
    Skips::Tables& tables = skips_.tables[pair];
    fill(tables.first, {}, dc, &ac);
    fill(tables.middle, {}, ac, &ac);
    fill(tables.last, {}, ac, nullptr);

    differences_[pair].fill({});
    for_each_start(dc, dc_lookup_bits, [&](const Symbol& symbol, bool is_positive, int start, int count) {
      Difference difference{uint8_t(symbol.full_length()), int16_t(symbol.bias(is_positive))};
      std::fill_n(&differences_[pair][start], count, difference);
    });
  }
  skips_.link(codes, layout.blocks_in_mcu);
}

// `entries` are those that begin with the symbols of `so_far`.
void Survey::fill(std::span<Skip> entries, Skip so_far, const Huffman& code, const Huffman* next_code) {
  size_t done = 0;
  for (const Symbol& symbol : code.symbols()) {
    size_t count = entries.size() >> symbol.length;
    if (count == 0) break;
    Skip skip{uint8_t(so_far.length + symbol.full_length()), uint8_t(so_far.advance + symbol.advance)};
    Skip* own = &entries[done];
    size_t for_each_value = count >> symbol.size;
    if (next_code && for_each_value > 1 && skip.advance <= reach) {
      fill({own, for_each_value}, skip, *next_code, next_code);
      for (size_t filled = for_each_value; filled < count; filled *= 2) std::copy_n(own, filled, own + filled);
    } else {
      std::fill_n(own, count, skip);
    }
    done += count;
  }
  std::fill(entries.begin() + done, entries.end(), so_far);
}

[[gnu::always_inline]] inline void Survey::take_step(Walker& walker, uint64_t& bits, Track& track) const {
  Skip skip = skips_.look_up(walker.state, bits);
  size_t state = skips_.wrapped[walker.state];
  size_t length = skip.length;
  size_t advance = skip.advance;
  if (!length) [[unlikely]] {
    if (const Symbol* symbol = codes_.at(state).find<lookup_bits + 1>(bits)) {
      length = symbol->full_length();
      advance = symbol->advance;
    } else if (walker.position + 8 <= end_) {  // the last byte is padded with ones, and there the walker stays
      track.last_invalid_code = walker.position;
      length = 1;
    }
  }
  bits <<= length;
  walker.position += length;
  walker.state = state + advance;
  *walker.next = walker.position;
  walker.next += skips_.has_ended[walker.state];
}

// Until each track but the last has reached the start of the next.
void Survey::walk_together(std::span<Track> tracks, uint32_t share) const {
  auto is_short = [&](const Track& track) { return track.walker.position < track.starts[0] + share; };
  auto has_room = [](const Track& track) { return track.has_room(); };
  while (std::any_of(tracks.begin(), tracks.end() - 1, is_short) &&
         std::all_of(tracks.begin(), tracks.end(), has_room)) {
    [&]<size_t... index>(std::index_sequence<index...>) {
      Walker own[] = {tracks[index].walker...};  // which can stay in registers
      for (int turn = 0; turn < turns_between_checks; turn++) {
        uint64_t bits[] = {peek(bytes_, own[index].position)...};
        (take_step(own[index], bits[index], tracks[index]), ...);
        (take_step(own[index], bits[index], tracks[index]), ...);
      }
      ((tracks[index].walker = own[index]), ...);
    }(std::make_index_sequence<track_count>());
  }
}

// To the end of one more block. Returns whether it got there.
bool Survey::walk_on(Track& track) const {
  if (!track.has_room()) return false;
  Walker walker = track.walker;
  while (walker.next == track.walker.next && walker.position + 8 <= end_) {
    uint64_t bits = peek(bytes_, walker.position);
    take_step(walker, bits, track);
  }
  return std::exchange(track.walker, walker).next != walker.next;
}

// The first block that both tracks have, in the same place of an MCU, as its index in each.
std::optional<std::pair<size_t, size_t>> Survey::meet(Track& earlier, const Track& later) const {
  size_t own =
      std::lower_bound(earlier.starts + earlier.true_from, earlier.walker.next, later.starts[0]) - earlier.starts;
  size_t other = 0;
  while (other < later.size()) {
    if (own == earlier.size() && !walk_on(earlier)) break;
    uint32_t own_start = earlier.starts[own];
    uint32_t other_start = later.starts[other];
    if (own_start == other_start && own % layout_.blocks_in_mcu == other % layout_.blocks_in_mcu) return {{own, other}};
    own += own_start <= other_start;
    other += other_start <= own_start;
  }
  return {};
}

// Finds the blocks in about so many bits from the cursor.
void Survey::explore(uint32_t bits) {
  uint32_t share = std::clamp<uint32_t>(bits / track_count, least_share, most_share);
  share = std::min<uint32_t>(share, (end_ - cursor_.position) / track_count);
  ahead_ = {};
  if (share < least_share) return;

  std::array<Track, track_count> tracks;
  for (size_t index = 0; index < track_count; index++) {
    uint32_t* starts = memory_.data<uint32_t>() + index * track_capacity;
    starts[0] = cursor_.position + index * share;
    tracks[index] = {starts, {starts[0], 0, starts + 1}};
  }
  walk_together(tracks, share);

  // The true parts are gathered at the front of the memory.
  uint32_t* known = memory_.data<uint32_t>();
  size_t count = 0;
  auto keep = [&](const Track& track, size_t end) {
    if (!track.is_sound()) return false;
    std::memmove(known + count, track.starts + track.true_from, (end - track.true_from) * sizeof *known);
    count += end - track.true_from;
    return true;
  };
  Track* current = &tracks[0];
  for (Track& later : std::span(tracks).subspan(1)) {
    auto meeting = meet(*current, later);
    if (!meeting) continue;
    if (!keep(*current, meeting->first)) return;
    later.true_from = meeting->second;
    current = &later;
  }
  if (!keep(*current, current->size())) return;
  while (known[count - 1] > end_) count--;
  ahead_ = {known, count};
}

inline int16_t Survey::difference_at(uint32_t position, int pair) const {
  uint64_t bits = peek(bytes_, position);
  Difference difference = differences_[pair][bits >> (64 - dc_lookup_bits)];
  if (difference.length) [[likely]]
    return (bits >> (64 - difference.length)) + difference.bias;
  const Symbol& symbol = *codes_.pairs()[pair].dc.find<dc_lookup_bits>(bits);  // a sound track has passed it
  return symbol.value_in(bits);
}

Cursor Survey::advance_to(int mcu, int horizon) {
  size_t blocks = layout_.blocks_in_mcu;
  while (cursor_.mcu < mcu && !is_stuck_) {
    if (ahead_.size() <= blocks) {
      uint64_t bits_left = end_ - cursor_.position;
      explore(bits_left * (std::max(mcu, horizon) - cursor_.mcu) / (layout_.mcus() - cursor_.mcu));
      is_stuck_ = ahead_.size() <= blocks;
      continue;
    }
    size_t mcus = std::min<size_t>(mcu - cursor_.mcu, (ahead_.size() - 1) / blocks);
    for (size_t block = 0; block < blocks; block++) {
      int pair = codes_.pair_of(block);
      int16_t sum = 0;
      for (size_t index = 0; index < mcus; index++) sum += difference_at(ahead_[index * blocks + block], pair);
      cursor_.dc[layout_.component_of[block]] += sum;
    }
    ahead_ = ahead_.subspan(mcus * blocks);
    cursor_.mcu += mcus;
    cursor_.position = ahead_[0];
  }
  return cursor_;
}

}  // namespace mixfeed::jpeg
