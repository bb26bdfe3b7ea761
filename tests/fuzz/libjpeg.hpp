// The reference for JPEGs: libjpeg-turbo, with the settings that Pillow uses.
#pragma once

#include <vector>

#include "fuzz.hpp"

namespace mixfeed::fuzz {

struct Reference {
  int height = 0, width = 0;  // of the whole picture, after reduction
  std::vector<uint8_t> rgb;
};

// Decodes the first `rows` rows. Returns false at an error, but goes on after a warning, as Pillow does.
bool decode_with_libjpeg(Bytes file, int reduction, int rows, Reference& out);

}  // namespace mixfeed::fuzz
