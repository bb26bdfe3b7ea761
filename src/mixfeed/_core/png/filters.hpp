// Undoing PNG's row filters, a band of rows at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace mixfeed::png {

enum class Filter : uint8_t { none, sub, up, average, paeth };

// Four rows, before and after unfiltering. The last row that was unfiltered lies above the next band's first.
class Band {
 public:
  static constexpr int height = 4;

  Band(int width, int channels);

  std::array<Filter, height> filters{};
  size_t row_size() const { return static_cast<size_t>(width_) * channels_; }
  uint8_t* filtered(int row) { return &bytes_[row * stride_ + margin]; }
  uint8_t* unfiltered(int row) { return filtered(height + row); }

  void unfilter();

 private:
  static constexpr size_t margin = 16;  // zeros on each side of a row, where a diagonal hangs over its ends

  void along_diagonals();
  void along_rows();

  int width_, channels_;
  ptrdiff_t stride_;
  std::vector<uint8_t> bytes_;
};

}  // namespace mixfeed::png
