// Each pass is a product with a matrix of integers. Outputs that mirror each other share the sum of the even
// frequencies and that of the odd ones, so only half of the matrix is needed.
#include "idct.hpp"

#include <bit>
#include <cstdlib>
#include <cstring>

#ifdef __SSE2__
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
    Coefficient* block = blocks.coefficients + index * blocks.coefficient_step;
    int value = (int16_t(block[0]) * quantiser + 4) >> 3;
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

// Two rows of a block, with each column's pair of values side by side.
inline __m256i interleave(const __m256i* rows) {
  return _mm256_blend_epi16(rows[0], _mm256_slli_epi32(rows[1], 16), 0b10101010);
}

template <int side>
bool transform_blocks(BlockRow blocks, const int32_t* quantisers) {
  __m256i factors[4];
  for (int pair = 0; pair < 4; pair++)
    factors[pair] = interleave(reinterpret_cast<const __m256i*>(quantisers) + 2 * pair);
  __m256i columns_seen = _mm256_setzero_si256();
  __m256i samples_seen = _mm256_setzero_si256();
  for (int index = 0; index < blocks.count; index++) {
    auto block = reinterpret_cast<__m256i*>(blocks.coefficients + index * blocks.coefficient_step);
    __m256i row_pairs[4];
    __m256i columns = _mm256_setzero_si256();
    for (int pair = 0; pair < 4; pair++) {
      __m256i both = interleave(block + 2 * pair);
      block[2 * pair] = block[2 * pair + 1] = _mm256_setzero_si256();
      columns = _mm256_add_epi32(columns, _mm256_madd_epi16(_mm256_abs_epi16(both), factors[pair]));
      row_pairs[pair] = _mm256_mullo_epi16(both, factors[pair]);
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

using Ints = int32_t __attribute__((vector_size(16)));
using Shorts = int16_t __attribute__((vector_size(16)));
using Samples = uint8_t __attribute__((vector_size(8)));

// The product of the low 16 bits of each, for which plain x86-64 has a far quicker instruction than for all 32.
inline Ints times(Ints values, Ints factors) {
#ifdef __SSE2__
  return Ints(_mm_madd_epi16(__m128i(values), __m128i(factors & 0xFFFF)));
#else
  return values * factors;
#endif
}

inline Ints all(int value) { return Ints{} + value; }

template <class Vector>
inline Vector magnitude(Vector values) {
  return values < 0 ? -values : values;
}

struct Mirrored {
  Ints near, far;
};

// `input` and `weight` take an index in `frequencies`. The first weight is a power of two, and may not fit in 16 bits.
template <int side, int shift>
inline Mirrored combine(auto input, auto weight) {
  auto term = [&](int index) { return weights<side>[0][index] ? times(input(index), weight(index)) : Ints{}; };
  Ints even = input(0) * weights<side>[0][0] + (1 << (shift - 1)) + term(1) + term(2) + term(3);
  Ints odd = term(4) + term(5) + term(6) + term(7);
  return {(even + odd) >> shift, (even - odd) >> shift};
}

// Four columns of a block, from coefficients to the first pass's results. Returns false if they are too large.
template <int side>
inline bool transform_down(const Coefficient* block, const int32_t* quantisers, Ints (&rows)[side]) {
  Ints inputs[8];
  Ints columns{};
  for (int row = 0; row < 8; row++) {
    Ints values, factors;
    std::memcpy(&values, block + 8 * row, sizeof values);
    std::memcpy(&factors, quantisers + 8 * row, sizeof factors);
    inputs[row] = times(values << 16 >> 16, factors);
    columns += magnitude(inputs[row]);
  }
  if (std::max({columns[0], columns[1], columns[2], columns[3]}) > largest_column) return false;
#pragma GCC unroll 4
  for (int y = 0; y < side / 2; y++) {
    auto [near, far] = combine<side, first_shift<side>>([&](int row) { return inputs[row]; },
                                                        [&](int row) { return all(weights<side>[y][row]); });
    rows[y] = near;
    rows[side - 1 - y] = far;
  }
  return true;
}

// One row, given its even frequencies and its odd ones.
template <int side>
inline Shorts transform_across(Ints even, Ints odd) {
  auto input = [&](int column) { return all(column < 4 ? even[column] : odd[column - 4]); };
  auto weight = [](int column) {
    return Ints{weights<side>[0][column], weights<side>[1][column], weights<side>[2][column], weights<side>[3][column]};
  };
  auto [near, far] = combine<side, second_shift<side>>(input, weight);
  Shorts values = __builtin_convertvector(__builtin_shufflevector(near, far, 0, 1, 2, 3, 7, 6, 5, 4), Shorts);
  if constexpr (side == 4) return __builtin_shufflevector(values, values, 0, 1, 6, 7, 0, 1, 6, 7);
  if constexpr (side == 2) return __builtin_shufflevector(values, values, 0, 7, 0, 7, 0, 7, 0, 7);
  return values;
}

template <int side>
bool transform_blocks(BlockRow blocks, const int32_t* quantisers) {
  Shorts seen{};
  for (int index = 0; index < blocks.count; index++) {
    Coefficient* block = blocks.coefficients + index * blocks.coefficient_step;
    Ints even[side], odd[side];
    if (!transform_down<side>(block, quantisers, even) || !transform_down<side>(block + 4, quantisers + 4, odd))
      return false;
    std::fill_n(block, block_size, 0);
    for (int y = 0; y < side; y++) {
      Shorts values = transform_across<side>(even[y], odd[y]);
      seen |= magnitude(values);
      values = values < -128 ? -128 : values;
      values = values > 127 ? 127 : values;
      Samples samples = __builtin_convertvector(values + 128, Samples);
      std::memcpy(blocks.samples + index * blocks.sample_step + y * blocks.row_stride, &samples, side);
    }
  }
  return std::max({seen[0], seen[1], seen[2], seen[3], seen[4], seen[5], seen[6], seen[7]}) <= largest_sample;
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
