#include "../python.hpp"

namespace mixfeed {

void bind_jpeg(nb::module_&) {}

}  // namespace mixfeed
