#include <nanobind/stl/optional.h>

#include "../python.hpp"
#include "rows.hpp"

namespace mixfeed {
namespace {

using png::Chunks;
using png::Rows;
using Interleaved = nb::ndarray<uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

std::optional<Chunks> read_png(const Vector<const uint8_t>& file, const Vector<uint8_t>& stream) {
  std::optional<Chunks> chunks;
  without_gil([&] { chunks = png::read_chunks(span_of(file), span_of(stream)); });
  return chunks;
}

Image image_of(const Interleaved& array) {
  auto length = [&](int axis) { return static_cast<int>(std::min<size_t>(array.shape(axis), 1 << 30)); };
  int height = length(0), width = length(1), channels = length(2);
  return {array.data(), Type::uint8, channels, height, width, 1, ptrdiff_t{width} * channels, channels};
}

// Rows, and the array that they go to.
struct BoundRows : Rows {
  Interleaved out;

  BoundRows(const Chunks& chunks, int top, Interleaved out) : Rows(chunks, top, image_of(out)), out(out) {}
};

bool feed(BoundRows& rows, const nb::bytes& piece) {
  png::Bytes bytes(static_cast<const uint8_t*>(piece.data()), piece.size());
  bool is_sound = false;
  without_gil([&] { is_sound = rows.feed(bytes); });
  return is_sound;
}

}  // namespace

void bind_png(nb::module_& module) {
  module.def("read_png", read_png, nb::arg().noconvert(), nb::arg().noconvert());
  nb::class_<Chunks>(module, "PngChunks")
      .def_ro("end", &Chunks::end)
      .def_ro("checksum", &Chunks::checksum)
      .def_ro("is_ordinary", &Chunks::is_ordinary)
      .def_ro("height", &Chunks::height)
      .def_ro("width", &Chunks::width)
      .def_ro("channels", &Chunks::channels)
      .def_ro("is_indexed", &Chunks::is_indexed)
      .def_ro("stream_size", &Chunks::stream_size);
  nb::class_<BoundRows>(module, "PngRows")
      .def(nb::init<const Chunks&, int, Interleaved>(), nb::arg(), nb::arg(), nb::arg().noconvert())
      .def_prop_ro("missing", [](const BoundRows& rows) { return rows.missing(); })
      .def("feed", feed);
}

}  // namespace mixfeed
