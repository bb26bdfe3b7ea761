#include "jpeg.hpp"

namespace mixfeed::jpeg {

std::optional<Decoded> decode(Bytes, Region, int, Marks) { return {}; }

}  // namespace mixfeed::jpeg
