// Decoding Huffman-coded blocks into coefficients.
//
// Each lookup waits for the one before it, which leaves most of a processor idle. So several streams take turns.
#pragma once

#include "huffman.hpp"
#include "scan.hpp"

namespace mixfeed::jpeg {

// Whole MCUs on their way into blocks. Zeros are not written, and a DC coefficient is left as a difference.
struct Stream {
  size_t position = 0;
  size_t state = 0;
  Coefficient* block = nullptr;
  Coefficient* end = nullptr;

  bool is_done() const { return block == end; }
};

class EntropyDecoder {
 public:
  static constexpr size_t most_streams = 2;

  EntropyDecoder(const Layout& layout, const Codes& codes, const Scan& scan);

  // Goes on until one of the streams is done. Returns false at an invalid code.
  bool decode(std::span<Stream> streams) const;

 private:
  static constexpr int lookup_bits = 10;
  static constexpr int reach = 8;

  // One coefficient or two. The last one's value need not lie within the bits that are looked up.
  // It is packed by hand, since one load and some shifts are quicker than a load for each field.
  struct Step {
    uint64_t word;

    Step() = default;
    Step(uint8_t length, uint8_t first_advance, uint8_t advance, uint16_t first_value, uint16_t bias)
        : word(advance | length << 8 | uint64_t{first_advance} << 24 | uint64_t{first_value} << 32 |
               uint64_t{bias} << 48) {}

    size_t length() const { return uint8_t(word >> 8); }  // 0 if the code is too long for the table
    size_t first_advance() const { return uint32_t(word) >> 24; }
    size_t advance() const { return uint8_t(word); }
    Coefficient first_value() const { return word >> 32; }
    Coefficient last_value(uint64_t bits) const { return (bits >> (64 - length())) + (word >> 48); }
  };
  using Steps = Automaton<Step, lookup_bits, reach>;

  static void fill_singly(Steps::Table& table, const Huffman& code);
  static void fill_in_pairs(Steps::Table& table, const Huffman& first, const Huffman& second);

  bool take_step(Stream& stream, uint64_t& bits) const;
  template <size_t count>
  bool take_turns(Stream* streams) const;

  Steps steps_;
  std::array<uint8_t, most_states> place_;  // within its block, of the coefficient that led to each state
  const Codes& codes_;
  const uint8_t* bytes_;
};

}  // namespace mixfeed::jpeg
