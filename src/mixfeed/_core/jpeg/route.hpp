// Choosing where to start decoding, so as to reach some MCUs through as few others as pays.
#pragma once

#include "huffman.hpp"
#include "scan.hpp"

namespace mixfeed::jpeg {

// MCUs that are decoded one after another, wanted or not.
struct Leg {
  Cursor start;
  int end;
};

// Legs that do not overlap and that cover `mcus`, in order. Only the last is likely to be long.
std::vector<Leg> plan_route(const Layout& layout, const Codes& codes, const Scan& scan, Region mcus, Marks marks);

}  // namespace mixfeed::jpeg
