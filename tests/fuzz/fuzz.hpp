// What the checks share. Each takes any bytes, and returns whether it came as far as comparing pixels.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <span>

namespace mixfeed::fuzz {

using Bytes = std::span<const uint8_t>;

// The choices that are not in the file. They are seeded by it, so the file alone reproduces a finding.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  uint64_t bits() { return generator_(); }
  int between(int least, int most) { return least + static_cast<int>(bits() % (most - least + 1)); }
  bool one_in(int count) { return bits() % count == 0; }
  int among(std::initializer_list<int> choices) { return choices.begin()[bits() % choices.size()]; }

 private:
  std::mt19937_64 generator_;
};

inline void expect(bool holds, const char* finding) {
  if (holds) return;
  std::fprintf(stderr, "Finding: %s\n", finding);
  std::abort();
}

bool check_jpeg(Bytes file, Dice& dice);
bool check_png(Bytes file, Dice& dice);
bool check_runs(Bytes input, Dice& dice);

}  // namespace mixfeed::fuzz
