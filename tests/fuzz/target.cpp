// libFuzzer's entry. An input's first byte chooses the parser.
#include <string_view>

#include "fuzz.hpp"

namespace {

// The report shows that a run without findings did compare something.
struct Tally {
  long jpegs = 0, pngs = 0, masks = 0;
  ~Tally() { std::fprintf(stderr, "Compared %ld JPEGs, %ld PNGs and %ld masks\n", jpegs, pngs, masks); }
} tally;

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace mixfeed::fuzz;
  Dice dice(std::hash<std::string_view>{}({reinterpret_cast<const char*>(data), size}));
  if (size == 0 || data[0] == 0xFF) {
    tally.jpegs += check_jpeg({data, size}, dice);
  } else if (data[0] == 0x89) {
    tally.pngs += check_png({data, size}, dice);
  } else {
    tally.masks += check_runs({data, size}, dice);
  }
  return 0;
}
