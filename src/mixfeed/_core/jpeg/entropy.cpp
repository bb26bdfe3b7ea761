#include "entropy.hpp"

#include "idct.hpp"

namespace mixfeed::jpeg {

EntropyDecoder::EntropyDecoder(const Layout& layout, const Codes& codes, const Scan& scan)
    : codes_(codes), bytes_(scan.bytes()) {
  auto tables = steps_.tables.begin();
  for (auto& [dc, ac] : codes.pairs()) {
    fill_in_pairs(tables->first, dc, ac);
    fill_in_pairs(tables->middle, ac, ac);
    fill_singly(tables->last, ac);
    tables++;
  }
  steps_.link(codes, layout.blocks_in_mcu);
  // The end of a block writes a zero in its last place. A run that overshoots lands there too, as in libjpeg-turbo.
  for (int block = 0; block < layout.blocks_in_mcu; block++) {
    uint8_t* places = &place_[block * states_per_block];
    std::fill_n(places, states_per_block, zigzag_places.back());
    std::copy(zigzag_places.begin(), zigzag_places.end(), places + 1);
  }
}

void EntropyDecoder::fill_singly(Steps::Table& table, const Huffman& code) {
  int end = 0;
  for_each_start(code, lookup_bits, [&](const Symbol& symbol, bool is_positive, int start, int count) {
    std::fill(&table[end], &table[start], Step{});
    std::fill_n(&table[start], count,
                Step(symbol.full_length(), symbol.advance, symbol.advance, 0, symbol.bias(is_positive)));
    end = start + count;
  });
  std::fill(table.begin() + end, table.end(), Step{});
}

void EntropyDecoder::fill_in_pairs(Steps::Table& table, const Huffman& first, const Huffman& second) {
  fill_singly(table, first);
  for (const Symbol& leader : first.symbols()) {
    if (leader.length >= lookup_bits) break;
    int bits_left = lookup_bits - leader.full_length();
    if (bits_left <= 0 || leader.advance > reach) continue;
    for_each_start(second, bits_left, [&](const Symbol& follower, bool is_positive, int start, int count) {
      int length = leader.full_length() + follower.full_length();
      for (int value = 0; value < 1 << leader.size; value++) {
        int prefix = leader.code << leader.size | value;
        int first_value = prefix + leader.bias(2 * value >= 1 << leader.size);
        int bias = follower.bias(is_positive) - (prefix << follower.full_length());
        Step step(length, leader.advance, leader.advance + follower.advance, first_value, bias);
        std::fill_n(&table[(prefix << bits_left) + start], count, step);
      }
    });
  }
}

// Returns whether the stream can go on.
[[gnu::always_inline]] inline bool EntropyDecoder::take_step(Stream& stream, uint64_t& bits) const {
  Step step = steps_.look_up(stream.state, bits);
  size_t state = steps_.wrapped[stream.state];
  size_t length = step.length();
  Coefficient value;
  if (length) [[likely]] {
    value = step.last_value(bits);
    stream.state = state + step.advance();
    stream.block[place_[state + step.first_advance()]] = step.first_value();
  } else {
    const Symbol* symbol = codes_.at(state).find<lookup_bits>(bits);
    if (!symbol) return false;
    length = symbol->full_length();
    value = symbol->value_in(bits);
    stream.state = state + symbol->advance;
  }
  stream.block[place_[stream.state]] = value;
  stream.block += block_size * steps_.has_ended[stream.state];
  stream.position += length;
  bits <<= length;
  return !stream.is_done();
}

template <size_t count>
bool EntropyDecoder::take_turns(Stream* streams) const {
  [&]<size_t... index>(std::index_sequence<index...>) {
    Stream own[] = {streams[index]...};  // which can stay in registers
    while (true) {
      uint64_t bits[] = {peek(bytes_, own[index].position)...};
      if (!(take_step(own[index], bits[index]) && ...)) break;
      if (!(take_step(own[index], bits[index]) && ...)) break;
    }
    ((streams[index] = own[index]), ...);
  }(std::make_index_sequence<count>());
  return std::any_of(streams, streams + count, [](const Stream& stream) { return stream.is_done(); });
}

bool EntropyDecoder::decode(std::span<Stream> streams) const {
  return streams.size() == 1 ? take_turns<1>(streams.data()) : take_turns<2>(streams.data());
}

}  // namespace mixfeed::jpeg
