// Arithmetic on CRC-32s, which are polynomials whose top bit is the constant term.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace mixfeed::png::crc {

constexpr uint32_t times_x(uint32_t a) { return a >> 1 ^ 0xEDB88320 * (a & 1); }

constexpr uint32_t times(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (int bit = 31; bit >= 0; --bit, b = times_x(b)) product ^= b * (a >> bit & 1);
  return product;
}

// The polynomial that moves a CRC on by `count` bytes: crc(a + b) = shift(size of b) * crc(a) ^ crc(b).
constexpr uint32_t shift(size_t count) {
  uint32_t product = 1u << 31;  // the polynomial 1
  uint32_t power = 1u << 23;    // x to the 8th, which moves on by one byte
  for (; count; count >>= 1, power = times(power, power))
    if (count & 1) product = times(product, power);
  return product;
}

// The CRC of what had `crc`, followed by a few more bytes.
constexpr uint32_t extended(uint32_t crc, std::span<const uint8_t> bytes) {
  crc = ~crc;
  for (uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = times_x(crc);
  }
  return ~crc;
}

}  // namespace mixfeed::png::crc
