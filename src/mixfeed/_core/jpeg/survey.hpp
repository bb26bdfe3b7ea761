// Finding where MCUs begin, in a scan with no restart markers, without decoding them.
//
// One stream starts at a known place, and three more at guessed ones further on. A Huffman stream that starts anywhere
// soon falls into step with the true one. So once a stream meets the track of the next, that track is known to be true.
#pragma once

#include "huffman.hpp"
#include "scan.hpp"

namespace mixfeed::jpeg {

class Survey {
 public:
  Survey(const Layout& layout, const Codes& codes, const Scan& scan);

  // Moves on to this MCU, or stops short of it if the scan is damaged. `horizon` is the last that is likely to be
  // wanted.
  Cursor advance_to(int mcu, int horizon);

 private:
  static constexpr int lookup_bits = 12;
  static constexpr int reach = 12;
  static constexpr int dc_lookup_bits = 9;

  // As many symbols as have their codes within the bits that are looked up.
  struct Skip {
    uint8_t length;  // 0 if the first code is too long for the table
    uint8_t advance;
  };
  using Skips = Automaton<Skip, lookup_bits, reach>;

  struct Difference {
    uint8_t length;  // likewise
    int16_t bias;
  };

  struct Walker;
  struct Track;

  static void fill(std::span<Skip> entries, Skip so_far, const Huffman& code, const Huffman* next_code);

  void take_step(Walker& walker, uint64_t& bits, Track& track) const;
  void walk_together(std::span<Track> tracks, uint32_t share) const;
  bool walk_on(Track& track) const;
  std::optional<std::pair<size_t, size_t>> meet(Track& earlier, const Track& later) const;
  void explore(uint32_t bits);
  int16_t difference_at(uint32_t position, int pair) const;

  Skips skips_;
  std::array<std::array<Difference, 1 << dc_lookup_bits>, 3> differences_;
  const Layout& layout_;
  const Codes& codes_;
  const uint8_t* bytes_;
  uint32_t end_;

  Cursor cursor_;
  Buffer memory_;
  std::span<const uint32_t> ahead_;  // where the blocks from the cursor on begin, as far as is known
  bool is_stuck_ = false;
};

}  // namespace mixfeed::jpeg
