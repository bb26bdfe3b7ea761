// The second bytes of the markers, from table B.1 of ITU-T T.81.
#pragma once

#include <cstdint>

namespace mixfeed::jpeg::marker {

constexpr uint8_t baseline_frame = 0xC0;
constexpr uint8_t extended_frame = 0xC1;
constexpr uint8_t progressive_frame = 0xC2;
constexpr uint8_t huffman_tables = 0xC4;
constexpr uint8_t first_restart = 0xD0;
constexpr uint8_t start = 0xD8;
constexpr uint8_t end = 0xD9;
constexpr uint8_t scan = 0xDA;
constexpr uint8_t quantisers = 0xDB;
constexpr uint8_t restart_interval = 0xDD;
constexpr uint8_t jfif = 0xE0;
constexpr uint8_t exif = 0xE1;
constexpr uint8_t adobe = 0xEE;
constexpr uint8_t last_application = 0xEF;
constexpr uint8_t comment = 0xFE;

}  // namespace mixfeed::jpeg::marker
