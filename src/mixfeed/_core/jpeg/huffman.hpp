// A scan's Huffman codes (ITU-T T.81, annexes C and F.2.2), and the states of a stream that reads them.
#pragma once

#include <numeric>

#include "layout.hpp"

namespace mixfeed::jpeg {

// A code, and what it stands for.
struct Symbol {
  uint16_t code;
  uint8_t length;
  uint8_t size;     // of the value that follows, in bits
  uint8_t advance;  // the coefficients that it accounts for: a whole block's if it ends one

  int full_length() const { return length + size; }

  // The value is the code and the bits after it, read as one number, plus this. The first of those bits is its sign.
  int bias(bool is_positive) const { return (is_positive ? 0 : 1 - (1 << size)) - (code << size); }
  int value_in(uint64_t bits) const { return int(bits >> (64 - full_length())) + bias(bits << length >> 63); }
};

class Huffman {
 public:
  static constexpr int longest_code = 16;

  // Returns whether the table is valid, and has only the sizes that 8-bit samples need.
  bool read(Bytes table, bool is_dc);

  // From the shortest code to the longest.
  std::span<const Symbol> symbols() const { return {symbols_.data(), count_}; }

  // The symbol that `bits` begin with, given that its code has at least `least_length` bits. Null if there is none.
  template <int least_length>
  const Symbol* find(uint64_t bits) const {
    uint32_t window = bits >> (64 - longest_code);
    if (window >= limits_[longest_code]) return nullptr;
    int length = least_length;
    for (int shorter = least_length; shorter < longest_code; shorter++) length += window >= limits_[shorter];
    return &symbols_[offsets_[length] + int(window >> (longest_code - length))];
  }

 private:
  std::array<Symbol, 256> symbols_;
  size_t count_;
  std::array<uint32_t, longest_code + 1> limits_;  // of each length: the first code beyond it, padded with zeros
  std::array<int, longest_code + 1> offsets_;      // of each length: a symbol's index less its code
};

// Calls `function` for each sign of each symbol whose code and sign fit in `bits`, with the range of those bits'
// values.
template <class Function>
void for_each_start(const Huffman& code, int bits, Function function) {
  for (const Symbol& symbol : code.symbols()) {
    if (symbol.length > bits) break;
    int count = 1 << (bits - symbol.length);
    int first = symbol.code * count;
    if (symbol.size == 0) {
      function(symbol, true, first, count);
    } else if (count > 1) {
      function(symbol, false, first, count / 2);
      function(symbol, true, first + count / 2, count / 2);
    }
  }
}

// A stream's state is `states_per_block` times its block's number within the MCU, plus the coefficients it has read of
// that block. Arrays indexed by the state say what comes next, so that no branch is taken at the end of a block.
constexpr int states_per_block = 2 * block_size;
constexpr int most_states = states_per_block * most_blocks_in_mcu;

// The codes of all components. Those that use the same tables share a pair.
class Codes {
 public:
  struct Pair {
    Huffman dc, ac;
  };

  bool read(const Layout& layout);

  std::span<const Pair> pairs() const { return {pairs_.data(), pair_count_}; }
  int pair_of(int block) const { return pair_of_[block]; }

  // The code of the next symbol, in a state whose block has not ended.
  const Huffman& at(size_t state) const {
    const Pair& pair = pairs_[pair_of_[state / states_per_block]];
    return state % states_per_block ? pair.ac : pair.dc;
  }

 private:
  std::array<Pair, 3> pairs_;
  size_t pair_count_;
  std::array<uint8_t, most_blocks_in_mcu> pair_of_;
};

// Lookup tables of `Entry`, and which of them each state uses. An entry may join several symbols, if those before the
// last account for at most `reach` coefficients. A full block has no end code, so symbols go singly near its end.
template <class Entry, int bits, int reach>
struct Automaton {
  using Table = std::array<Entry, 1 << bits>;
  struct Tables {
    Table first, middle, last;  // for the DC coefficient, for most others, and for the last few
  };

  std::array<const Entry*, most_states> table;
  std::array<uint16_t, most_states> wrapped;  // the state itself, or the next block's first if its own has ended
  std::array<uint8_t, most_states> has_ended;
  std::array<Tables, 3> tables;  // for each pair of codes

  void link(const Codes& codes, int blocks_in_mcu) {
    for (int block = 0; block < blocks_in_mcu; block++) {
      int next_block = (block + 1) % blocks_in_mcu;
      const Tables& own = tables[codes.pair_of(block)];
      const Tables& next = tables[codes.pair_of(next_block)];
      int start = block * states_per_block;
      int end = start + block_size;
      table[start] = own.first.data();
      std::fill(&table[start + 1], &table[end - reach], own.middle.data());
      std::fill_n(&table[end - reach], reach, own.last.data());
      std::fill_n(&table[end], block_size, next.first.data());
      std::iota(&wrapped[start], &wrapped[end], start);
      std::fill_n(&wrapped[end], block_size, next_block * states_per_block);
      std::fill_n(&has_ended[start], block_size, 0);
      std::fill_n(&has_ended[end], block_size, 1);
    }
  }

  const Entry& look_up(size_t state, uint64_t window) const { return table[state][window >> (64 - bits)]; }
};

}  // namespace mixfeed::jpeg
