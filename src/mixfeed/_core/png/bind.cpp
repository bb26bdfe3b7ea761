#include "../python.hpp"

namespace mixfeed {

void bind_png(nb::module_&) {}

}  // namespace mixfeed
