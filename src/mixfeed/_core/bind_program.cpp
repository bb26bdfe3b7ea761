#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "program.hpp"
#include "python.hpp"
#include "yuv.hpp"

namespace mixfeed {
namespace {

using Id = Program::Id;
using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::device::cpu>;
using WritablePixels = nb::ndarray<nb::ndim<3>, nb::device::cpu>;
using Table = std::optional<Vector<const int64_t>>;

// Python passes small records as tuples, which cost it the least to make.
using RegionFields = std::array<int, 4>;
using AxisFields = std::tuple<int, int, double, double, int, int, bool>;
using WindowFields = std::tuple<AxisFields, AxisFields, bool, int>;
using SourceAxisFields = std::array<double, 5>;

template <class Record, class Fields>
Record record_of(const Fields& fields) {
  return std::apply([](auto... field) { return Record{field...}; }, fields);
}

template <class Enum>
Enum one_of(int number, Enum last) {
  require(0 <= number && number <= static_cast<int>(last), "there is no such choice");
  return static_cast<Enum>(number);
}

Window window_of(const WindowFields& fields) {
  auto& [y, x, is_transposed, filter] = fields;
  return {record_of<Axis>(y), record_of<Axis>(x), is_transposed, one_of(filter, Filter::lanczos)};
}

Type type_of(nb::dlpack::dtype dtype) {
  if (dtype == nb::dtype<bool>()) return Type::uint8;
  for (Type type : {Type::uint8, Type::uint16, Type::int32, Type::int64, Type::float32, Type::float64})
    if (with_type(type, [&]<class T>(T) { return dtype == nb::dtype<T>(); })) return type;
  throw nb::type_error("the core has no such dtype");
}

template <class Array>
Image image_of(const Array& array) {
  Type type = type_of(array.dtype());
  auto* data = static_cast<uint8_t*>(const_cast<void*>(static_cast<const void*>(array.data())));
  require(reinterpret_cast<uintptr_t>(data) % size_of(type) == 0, "the array is not aligned");
  auto length = [&](int axis) { return static_cast<int>(std::min<size_t>(array.shape(axis), 1 << 30)); };
  auto stride = [&](int axis) { return array.stride(axis) * size_of(type); };
  return {data, type, length(0), length(1), length(2), stride(0), stride(1), stride(2)};
}

// A program, and the arrays that it refers to.
struct Bound {
  Program program;
  std::vector<nb::ndarray<nb::ro>> arrays;
  std::vector<std::pair<Id, nb::ndarray<nb::ro>>> supplied;

  Bound() = default;
  Bound(const Bound&) = delete;

  template <class Array>
  const Array& kept(const Array& array) {
    arrays.emplace_back(array);
    return array;
  }
  LabelTable kept(const Table& table) { return table ? span_of(kept(*table)) : LabelTable{}; }
};

void bind_images(nb::class_<Bound>& type) {
  type.def(
      "source",
      [](Bound& self, const Pixels& pixels) { return self.program.add_array(image_of(self.kept(pixels)), false); },
      nb::arg().noconvert());
  type.def(
      "destination",
      [](Bound& self, const WritablePixels& pixels) {
        return self.program.add_array(image_of(self.kept(pixels)), true);
      },
      nb::arg().noconvert());
  type.def("canvas", [](Bound& self, int type, int channels, int height, int width) {
    return self.program.add_canvas(one_of(type, Type::float64), channels, height, width);
  });
  type.def("picture", [](Bound& self, int channels, int height, int width, bool is_reducible) {
    return self.program.add_picture(channels, height, width, is_reducible, {}, {});
  });
  type.def(
      "jpeg",
      [](Bound& self, const Vector<const uint8_t>& file, int height, int width, bool is_reducible, const Table& cursors,
         int spacing) {
        return self.program.add_picture(3, height, width, is_reducible, span_of(self.kept(file)),
                                        {self.kept(cursors), spacing});
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

void bind_commands(nb::class_<Bound>& type) {
  type.def("begin_row", [](Bound& self, int64_t part, int64_t sample) { self.program.begin_row(part, sample); });
  type.def("fill", [](Bound& self, Id out, RegionFields kept, std::vector<double> values) {
    self.program.fill(out, record_of<Region>(kept), std::move(values));
  });
  type.def(
      "draw",
      [](Bound& self, Id source, Id out, const WindowFields& window, const Table& table) {
        self.program.draw(source, out, window_of(window), self.kept(table));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  type.def(
      "warp",
      [](Bound& self, Id source, Id out,
         const std::tuple<SourceAxisFields, SourceAxisFields, RegionFields, int, bool>& fields, const Table& table) {
        auto& [columns, rows, bounds, filter, antialiases] = fields;
        Warp warp{record_of<SourceAxis>(columns), record_of<SourceAxis>(rows), record_of<Region>(bounds),
                  one_of(filter, Filter::lanczos), antialiases};
        self.program.draw(source, out, warp, self.kept(table));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  type.def("draw_runs", [](Bound& self, nb::bytes counts, int height, int width, Id out, const WindowFields& window) {
    self.program.draw_runs({counts.c_str(), counts.size()}, height, width, out, window_of(window));
  });
  type.def("extend", [](Bound& self, Id out, RegionFields content, int mode) {
    self.program.extend(out, record_of<Region>(content), one_of(mode, Padding::symmetric));
  });
  type.def("recolour", [](Bound& self, Id out, int operation, const std::vector<double>& given) {
    Parameters parameters{};
    require(given.size() <= parameters.size(), "the operation has too many parameters");
    std::copy(given.begin(), given.end(), parameters.begin());
    self.program.recolour(out, one_of(operation, Operation::gaussian_blur), parameters);
  });
  type.def("convert", [](Bound& self, Id source, Id out,
                         std::tuple<std::vector<float>, std::vector<float>, std::vector<float>, int> fields) {
    auto& [shifts, divisors, luma, precision] = fields;
    self.program.convert(
        source, out, {std::move(shifts), std::move(divisors), std::move(luma), one_of(precision, Precision::brain)});
  });
  type.def("blend", [](Bound& self, Id other, Id out, float share) { self.program.blend(other, out, share); });
  type.def("paste", [](Bound& self, Id other, Id mask, Id out) { self.program.paste(other, mask, out); });
}

void bind_running(nb::class_<Bound>& type) {
  type.def(
      "run",
      [](Bound& self, const std::optional<Vector<int64_t>>& cells) -> nb::object {
        require(!cells || cells->nbytes() == sizeof(Heartbeat), "that is no heartbeat");
        std::optional<Program::Request> request;
        without_gil([&] { request = self.program.run(cells ? reinterpret_cast<Heartbeat*>(cells->data()) : nullptr); });
        if (!request) return nb::none();
        auto [top, bottom, left, right] = request->region;
        return nb::make_tuple(request->picture, top, bottom, left, right, request->reduction);
      },
      nb::arg().noconvert().none());
  type.def(
      "supply",
      [](Bound& self, const Pixels& pixels, int top, int left, int reduction) {
        std::erase_if(self.supplied, [&](auto& entry) { return !self.program.holds(entry.first); });
        self.supplied.emplace_back(self.program.supply({image_of(pixels), top, left, reduction}), pixels);
      },
      nb::arg().noconvert(), nb::arg(), nb::arg(), nb::arg());
  type.def("abandon_row", [](Bound& self, int row) { self.program.abandon_row(row); });
  type.def_prop_ro("row", [](const Bound& self) { return self.program.row(); });
  type.def_prop_ro("decoding_seconds", [](const Bound& self) { return self.program.decoding_seconds; });
}

void yuv_to_rgb(const Pixels& luma, const Pixels& blue, const Pixels& red, std::array<int, 2> shifts,
                const decltype(Yuv::matrix)& matrix, int shown_width, RegionFields region, const WritablePixels& out) {
  Yuv frame{{image_of(luma), image_of(blue), image_of(red)}, shifts[0], shifts[1], matrix, shown_width};
  Image rgb = image_of(out);
  without_gil([&] { to_rgb(frame, record_of<Region>(region), rgb); });
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Bound> type(module, "Program");
  type.def(nb::init<>());
  bind_images(type);
  bind_commands(type);
  bind_running(type);
  module.def("yuv_to_rgb", yuv_to_rgb, nb::arg().noconvert(), nb::arg().noconvert(), nb::arg().noconvert(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert());
}

}  // namespace mixfeed
