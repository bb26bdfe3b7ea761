// Whatever the core decodes must be what libjpeg-turbo decodes. Hostile marks may spoil pixels, but nothing else.
#include "_core/jpeg/jpeg.hpp"

#include <climits>

#include "fuzz.hpp"
#include "libjpeg.hpp"

namespace mixfeed::fuzz {
namespace {

constexpr int furthest_edge = 1024;  // a header may claim 65,535, which would only be slow

Region any_region(jpeg::Header header, Dice& dice) {
  int height = std::min(header.height, furthest_edge), width = std::min(header.width, furthest_edge);
  if (dice.one_in(4)) return {0, height, 0, width};
  int top = dice.between(0, height - 1), left = dice.between(0, width - 1);
  return {top, dice.between(top + 1, height), left, dice.between(left + 1, width)};
}

jpeg::FoundMarks spoiled(jpeg::FoundMarks marks, Dice& dice) {
  if (marks.cursors.empty() || dice.one_in(4)) marks.cursors.resize(dice.between(0, 300));
  if (dice.one_in(3)) marks.spacing = dice.among({INT_MIN, -1, 0, 1, 2, marks.spacing + 1, INT_MAX});
  for (int64_t& cursor : marks.cursors) {
    if (dice.one_in(4)) cursor ^= uint64_t{1} << dice.between(0, 63);
    if (dice.one_in(16)) cursor = static_cast<int64_t>(dice.bits()) >> dice.between(0, 63);
  }
  marks.cursors.shrink_to_fit();
  return marks;
}

void expect_equal(const Patch& patch, Region region, const Reference& reference) {
  expect(patch.pixels.channels == 3 && patch.region().contains(region), "the patch does not cover the region");
  Image pixels = patch.crop(region);
  for (int channel = 0; channel < 3; ++channel) {
    for (int y = 0; y < pixels.height; ++y) {
      const uint8_t* row = pixels.row(channel, y);
      const uint8_t* expected = &reference.rgb[(size_t(region.top + y) * reference.width + region.left) * 3 + channel];
      for (int x = 0; x < pixels.width; ++x) {
        if (row[x] == expected[3 * x]) continue;
        std::fprintf(stderr, "Channel %d at (%d, %d) of rows %d-%d and columns %d-%d, reduced by %d, is %d, not %d\n",
                     channel, region.top + y, region.left + x, region.top, region.bottom, region.left, region.right,
                     patch.reduction, row[x], expected[3 * x]);
        expect(false, "the pixels are not libjpeg-turbo's");
      }
    }
  }
}

bool check_region(Bytes file, Dice& dice) {
  auto header = jpeg::probe(file);
  expect(!header || (header->height > 0 && header->width > 0), "the header has no pixels");
  // A file that has no header is decoded all the same, since nothing stops a caller from trying.
  Region region = any_region(header.value_or(jpeg::Header{16, 16, false}), dice);
  int reduction = dice.among({1, 1, 1, 2, 4, 8});
  jpeg::FoundMarks marks;
  if (dice.one_in(2)) {
    int most = dice.among({0, 1, 7, 200});
    marks = jpeg::find_marks(file, most);
    expect(std::ssize(marks.cursors) <= most, "there are too many marks");
  }
  bool are_hostile = dice.one_in(4);
  if (are_hostile) marks = spoiled(marks, dice);

  auto decoded = jpeg::decode(file, region, reduction, {marks.cursors, marks.spacing});
  if (!decoded || !header || are_hostile) return false;
  expect(header->is_baseline, "a file that is not baseline was decoded");
  expect(decoded->patch.reduction == reduction, "the patch has another reduction");
  Reference reference;
  expect(decode_with_libjpeg(file, reduction, region.reduced(reduction).bottom, reference),
         "libjpeg-turbo refuses the file");
  Region whole = Region{0, header->height, 0, header->width}.reduced(reduction);
  expect(whole.bottom == reference.height && whole.right == reference.width, "libjpeg-turbo finds another size");
  expect_equal(decoded->patch, region.reduced(reduction), reference);
  return true;
}

}  // namespace

// The search favours short files. But only a long one has many routes through it, so it gets more regions.
bool check_jpeg(Bytes file, Dice& dice) {
  bool has_compared = false;
  for (int left = file.size() > 2000 ? 6 : 1; left > 0; --left) has_compared |= check_region(file, dice);
  return has_compared;
}

}  // namespace mixfeed::fuzz
