#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "../python.hpp"
#include "jpeg.hpp"

namespace mixfeed {
namespace {

using File = Vector<const uint8_t>;
using Pixels = nb::ndarray<uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;

std::optional<std::tuple<int, int, bool>> probe(const File& file) {
  auto header = jpeg::probe(span_of(file));
  if (!header) return {};
  return {{header->height, header->width, header->is_baseline}};
}

std::tuple<nb::bytes, int> find_marks(const File& file, int most) {
  jpeg::FoundMarks found;
  without_gil([&] { found = jpeg::find_marks(span_of(file), most); });
  return {nb::bytes(found.cursors.data(), found.cursors.size() * sizeof(int64_t)), found.spacing};
}

void interleave(const Image& planes, uint8_t* __restrict out) {
  for (int y = 0; y < planes.height; y++) {
    const uint8_t* rows[] = {planes.row(0, y), planes.row(1, y), planes.row(2, y)};
    for (int x = 0, width = planes.width; x < width; x++) {
      for (const uint8_t* row : rows) *out++ = row[x];
    }
  }
}

bool decode(const File& file, std::tuple<int, int, int, int> edges, int reduction, const Vector<const int64_t>& cursors,
            int spacing, const Pixels& out) {
  auto [top, bottom, left, right] = edges;
  Region region{top, bottom, left, right};
  bool is_decoded = false;
  without_gil([&] {
    auto decoded = jpeg::decode(span_of(file), region, reduction, {span_of(cursors), spacing});
    if (!decoded) return;
    Image planes = decoded->patch.crop(region.reduced(reduction));
    require(out.shape(0) == size_t(planes.height) && out.shape(1) == size_t(planes.width),
            "the output has another size");
    interleave(planes, out.data());
    is_decoded = true;
  });
  return is_decoded;
}

}  // namespace

void bind_jpeg(nb::module_& module) {
  module.def("probe_jpeg", probe);
  module.def("find_jpeg_marks", find_marks);
  module.def("decode_jpeg", decode, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}

}  // namespace mixfeed
