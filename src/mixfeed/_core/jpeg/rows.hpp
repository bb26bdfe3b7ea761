// Upsampling and colour conversion of one row, with libjpeg-turbo's rounding.
#pragma once

#include <cstdint>

namespace mixfeed::jpeg {

// These functions round `count` up to a multiple of this, and read and write that far.
constexpr int row_step = 32;

// What is added to even and to odd pixels, in sixteenths. They differ so that rounding has no bias.
struct Rounding {
  uint16_t even, odd;
};

// Three times `near`, plus `far`.
void weigh_rows(const uint8_t* near, const uint8_t* far, int count, uint16_t* sums);

// A quarter of the same.
void blend_rows(const uint8_t* near, const uint8_t* far, int count, int rounding, uint8_t* out);

// Two pixels for each of `count` sums, which have one more before them and one after.
void double_across(const uint16_t* sums, int count, Rounding rounding, uint8_t* out);

void repeat_across(const uint8_t* samples, int count, int factor, uint8_t* out);

// In place: luma becomes red, `cb` green, and `cr` blue.
void convert_to_rgb(uint8_t* luma, uint8_t* cb, uint8_t* cr, int count);

}  // namespace mixfeed::jpeg
