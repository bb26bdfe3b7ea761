// Each pass is a product with a matrix of integers. Outputs that mirror each other share the sum of the even
// frequencies and that of the odd ones, so only half of the matrix is needed.
#include "idct.hpp"

#include <bit>
#include <cstdlib>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace mixfeed::jpeg {
namespace {

// A row for each output of the first half, in the order of `frequencies`. At full size a weight is about
// 2^13 sqrt(2) cos((2 output + 1) frequency pi / 16). Each halving adds the rows of two neighbours.
template <int side>
constexpr std::array<std::array<int, 8>, 4> weights{};
template <>
constexpr std::array<std::array<int, 8>, 4> weights<8> = {{
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
}};
template <>
constexpr std::array<std::array<int, 8>, 4> weights<4> = {{
    {16384, 0, 15137, -6270, 20995, 7373, -4926, -4176},
    {16384, 0, -15137, 6270, 8697, -17799, 11893, -1730},
}};
template <>
constexpr std::array<std::array<int, 8>, 4> weights<2> = {{
    {32768, 0, 0, 0, 29692, -10426, 6967, -5906},
}};

// The first pass keeps two bits of fraction. The second drops them, and divides by 8.
template <int side>
constexpr int weight_bits = std::countr_zero(unsigned{weights<side>[0][0]});
template <int side>
constexpr int first_shift = weight_bits<side> - 2;
template <int side>
constexpr int second_shift = weight_bits<side> + 2 + 3;

// While a column's magnitudes add up to no more than this, any two results of the first pass add up within 16 bits.
constexpr int largest_column = 2900;
// Before it is clamped, and has 128 added.
constexpr int largest_sample = 511;

uint8_t to_sample(int value) { return std::clamp(value + 128, 0, 255); }

bool transform_dc(const BlockRow& blocks, int quantiser) {
  bool is_ordinary = true;
  for (int index = 0; index < blocks.count; index++) {
    int16_t* block = blocks.coefficients + index * blocks.coefficient_step;
    int value = (block[0] * quantiser + 4) >> 3;
    is_ordinary &= std::abs(value) <= largest_sample;
    blocks.samples[index * blocks.sample_step] = to_sample(value);
    std::fill_n(block, block_size, 0);
  }
  return is_ordinary;
}

#ifdef __AVX2__

// The weights of a pair of frequencies, for one output. One of them does not fit in 16 bits, but its negative does.
template <int side>
constexpr int pair_of_weights(int output, int pair) {
  auto& row = weights<side>[output];
  int sign = pair == 0 && side == 2 ? -1 : 1;
  return sign * row[2 * pair + 1] << 16 | (sign * row[2 * pair] & 0xFFFF);
}

struct Mirrored {
  __m256i near, far;
};

template <int side, int shift>
inline Mirrored combine(const __m256i (&products)[4]) {
  __m256i half = _mm256_set1_epi32(1 << (shift - 1));
  __m256i even = side == 2 ? _mm256_sub_epi32(half, products[0])
                           : _mm256_add_epi32(_mm256_add_epi32(half, products[0]), products[1]);
  __m256i odd = _mm256_add_epi32(products[2], products[3]);
  return {_mm256_srai_epi32(_mm256_add_epi32(even, odd), shift), _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift)};
}

// Gives row `y` in the low half, and its mirror image in the high one.
template <int side>
inline __m256i transform_down(const __m256i (&row_pairs)[4], int y) {
  __m256i products[4];
  for (int pair = 0; pair < 4; pair++) {
    products[pair] = _mm256_madd_epi16(row_pairs[pair], _mm256_set1_epi32(pair_of_weights<side>(y, pair)));
  }
  auto [near, far] = combine<side, first_shift<side>>(products);
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(near, far), 0b11'01'10'00);
}

// In each half, gives four values from the left edge inwards, and then four from the right edge inwards.
template <int side>
inline __m256i transform_across(__m256i rows) {
  __m256i products[4] = {_mm256_shuffle_epi32(rows, 0x00), _mm256_shuffle_epi32(rows, 0x55),
                         _mm256_shuffle_epi32(rows, 0xAA), _mm256_shuffle_epi32(rows, 0xFF)};
  for (int pair = 0; pair < 4; pair++) {
    auto of = [=](int x) { return pair_of_weights<side>(x, pair); };
    __m256i factors = _mm256_setr_epi32(of(0), of(1), of(2), of(3), of(0), of(1), of(2), of(3));
    products[pair] = _mm256_madd_epi16(products[pair], factors);
  }
  auto [near, far] = combine<side, second_shift<side>>(products);
  return _mm256_packs_epi32(near, far);
}

// Takes what `transform_across` gave for row `y` and the next.
template <int side>
inline void store_rows(__m256i upper, __m256i lower, int y, uint8_t* samples, ptrdiff_t stride) {
  constexpr int64_t order = side == 8 ? 0x04'05'06'07'03'02'01'00 : side == 4 ? 0x04'05'01'00 : 0x04'00;
  constexpr int64_t next_order = order + 0x08'08'08'08'08'08'08'08;
  __m256i bytes = _mm256_xor_si256(_mm256_packs_epi16(upper, lower), _mm256_set1_epi8(-128));
  bytes = _mm256_shuffle_epi8(bytes, _mm256_setr_epi64x(order, next_order, order, next_order));
  auto store = [&](int row, int64_t values) { std::memcpy(samples + row * stride, &values, side); };
  store(y, _mm256_extract_epi64(bytes, 0));
  store(side - 1 - y, _mm256_extract_epi64(bytes, 2));
  if constexpr (side > 2) {
    store(y + 1, _mm256_extract_epi64(bytes, 1));
    store(side - 2 - y, _mm256_extract_epi64(bytes, 3));
  }
}

template <int side>
bool transform_blocks(BlockRow blocks, const int16_t* quantisers) {
  __m256i columns_seen = _mm256_setzero_si256();
  __m256i samples_seen = _mm256_setzero_si256();
  for (int index = 0; index < blocks.count; index++) {
    auto block = reinterpret_cast<__m256i*>(blocks.coefficients + index * blocks.coefficient_step);
    __m256i row_pairs[4];
    __m256i columns = _mm256_setzero_si256();
    for (int pair = 0; pair < 4; pair++) {
      __m256i factors = reinterpret_cast<const __m256i*>(quantisers)[pair];
      columns = _mm256_add_epi32(columns, _mm256_madd_epi16(_mm256_abs_epi16(block[pair]), factors));
      row_pairs[pair] = _mm256_mullo_epi16(block[pair], factors);
      block[pair] = _mm256_setzero_si256();
    }
    columns_seen = _mm256_max_epu32(columns_seen, _mm256_abs_epi32(columns));

#pragma GCC unroll 2
    for (int y = 0; y < side / 2; y += 2) {
      __m256i upper = transform_across<side>(transform_down<side>(row_pairs, y));
      __m256i lower = side == 2 ? upper : transform_across<side>(transform_down<side>(row_pairs, y + 1));
      samples_seen = _mm256_or_si256(samples_seen, _mm256_or_si256(_mm256_abs_epi16(upper), _mm256_abs_epi16(lower)));
      store_rows<side>(upper, lower, y, blocks.samples + index * blocks.sample_step, blocks.row_stride);
    }
  }
  __m256i excess = _mm256_or_si256(_mm256_cmpgt_epi32(columns_seen, _mm256_set1_epi32(largest_column)),
                                   _mm256_andnot_si256(_mm256_set1_epi16(largest_sample), samples_seen));
  return _mm256_testz_si256(excess, excess);
}

#else

// Transforms each of `lanes` columns.
template <int side, int shift, int lanes>
inline void transform_down(const int16_t (&in)[8][lanes], int16_t (&out)[side][lanes]) {
#pragma GCC unroll 4
  for (int y = 0; y < side / 2; y++) {
#pragma GCC unroll 1  // or it would be unrolled before it could be vectorised
    for (int x = 0; x < lanes; x++) {
      int even = 1 << (shift - 1);
      int odd = 0;
      for (int row = 0; row < 4; row++) even += weights<side>[y][row] * in[row][x];
      for (int row = 4; row < 8; row++) odd += weights<side>[y][row] * in[row][x];
      out[y][x] = (even + odd) >> shift;
      out[side - 1 - y][x] = (even - odd) >> shift;
    }
  }
}

template <int side>
bool transform_block(int16_t* block, const int16_t* quantisers, uint8_t* samples, ptrdiff_t stride) {
  int16_t coefficients[8][8];
  int columns[8] = {};
  for (int row = 0; row < 8; row += 2) {
#pragma GCC unroll 1
    for (int column = 0; column < 8; column++) {
      int place = place_of(row, column);
      int upper = block[place] * quantisers[place];
      int lower = block[place + 1] * quantisers[place + 1];
      columns[column] += std::abs(upper) + std::abs(lower);
      coefficients[row][column] = upper;
      coefficients[row + 1][column] = lower;
    }
  }
  std::fill_n(block, block_size, 0);
  if (*std::max_element(columns, columns + 8) > largest_column) return false;

  int16_t rows[side][8], turned[8][side], values[side][side];
  transform_down<side, first_shift<side>>(coefficients, rows);
  for (int y = 0; y < side; y++) {
    for (int column = 0; column < 8; column++) turned[column][y] = rows[y][column];
  }
  transform_down<side, second_shift<side>>(turned, values);

  int16_t seen = 0;
  uint8_t levels[side][side];
  for (int x = 0; x < side; x++) {
#pragma GCC unroll 1
    for (int y = 0; y < side; y++) {
      seen |= std::abs(values[x][y]);
      levels[x][y] = to_sample(values[x][y]);
    }
  }
  for (int y = 0; y < side; y++) {
    for (int x = 0; x < side; x++) samples[y * stride + x] = levels[x][y];
  }
  return seen <= largest_sample;
}

template <int side>
bool transform_blocks(BlockRow blocks, const int16_t* quantisers) {
  for (int index = 0; index < blocks.count; index++) {
    int16_t* block = blocks.coefficients + index * blocks.coefficient_step;
    uint8_t* samples = blocks.samples + index * blocks.sample_step;
    if (!transform_block<side>(block, quantisers, samples, blocks.row_stride)) return false;
  }
  return true;
}

#endif

}  // namespace

Idct::Idct(const Component& component, int side) : side_(side) {
  for (int k = 0; k < block_size; k++) quantisers_[zigzag_places[k]] = component.quantisers[k];
}

bool Idct::transform(const BlockRow& blocks) const {
  switch (side_) {
    case 8: return transform_blocks<8>(blocks, quantisers_.data());
    case 4: return transform_blocks<4>(blocks, quantisers_.data());
    case 2: return transform_blocks<2>(blocks, quantisers_.data());
    default: return transform_dc(blocks, quantisers_[0]);
  }
}

}  // namespace mixfeed::jpeg
