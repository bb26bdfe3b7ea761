#include "planes.hpp"

#include <cstring>

#include "rows.hpp"

namespace mixfeed::jpeg {

Planes::Planes(const Layout& layout, Region region, int reduction)
    : layout_(layout), region_(region), reduction_(reduction) {
  const Component& luma = layout.components[0];
  const Component& chroma = layout.components[layout.component_count - 1];
  int luma_side = 8 / reduction;
  int chroma_side = luma_side;
  across_.factor = luma.across / chroma.across;
  down_.factor = luma.down / chroma.down;

  // These choices are libjpeg-turbo's. It would rather reduce chroma less than stretch it afterwards.
  while (chroma_side < 8 && across_.factor % 2 == 0 && down_.factor % 2 == 0) {
    chroma_side *= 2;
    across_.factor /= 2;
    down_.factor /= 2;
  }
  across_.samples = (layout.width - 1) / (reduction * across_.factor) + 1;
  down_.samples = (layout.height - 1) / (reduction * down_.factor) + 1;
  bool is_too_narrow = across_.factor == 2 && across_.samples <= 2;
  bool is_smooth = luma_side > 1 && across_.factor <= 2 && down_.factor <= 2 && !is_too_narrow;
  across_.is_smooth = is_smooth && across_.factor == 2;
  down_.is_smooth = is_smooth && down_.factor == 2;

  auto first = [](Stretch axis, int pixel) { return std::min(axis.own(pixel), axis.next_nearest(pixel)); };
  auto last = [](Stretch axis, int pixel) { return std::max(axis.own(pixel), axis.next_nearest(pixel)); };
  int mcu_height = chroma.down * chroma_side;
  int mcu_width = chroma.across * chroma_side;
  mcus_ = {first(down_, region.top) / mcu_height, last(down_, region.bottom - 1) / mcu_height + 1,
           first(across_, region.left) / mcu_width, last(across_, region.right - 1) / mcu_width + 1};

  for (int index = 0; index < layout.component_count; index++) {
    const Component& component = layout.components[index];
    int side = index == 0 ? luma_side : chroma_side;
    int height = component.down * side;
    int width = component.across * side;
    planes_[index] = {Canvas(Type::uint8, 1, mcus_.height() * height, mcus_.width() * width), Idct(component, side),
                      side, mcus_.top * height, mcus_.left * width};
  }
}

bool Planes::add(int16_t* coefficients, int first_mcu, int count) {
  int row = first_mcu / layout_.mcus_across;
  int column = first_mcu % layout_.mcus_across;
  for (int index = 0; index < layout_.component_count; index++) {
    const Component& component = layout_.components[index];
    const Plane& plane = planes_[index];
    for (int y = row * component.down; y < (row + 1) * component.down; y++) {
      for (int x = column * component.across; x < (column + 1) * component.across; x++) {
        BlockRow blocks{coefficients,
                        layout_.blocks_in_mcu * block_size,
                        plane.at(y * plane.side, x * plane.side),
                        component.across * plane.side,
                        plane.samples.row_stride,
                        count};
        if (!plane.idct.transform(blocks)) return false;
        coefficients += block_size;
      }
    }
  }
  return true;
}

// The chroma of the pixels of row `y`, from `left` to the region's edge. It is written to `row` if the plane lacks it.
const uint8_t* Planes::upsample(const Plane& plane, int y, int left, uint16_t* sums, uint8_t* row) const {
  int first = across_.own(left);
  int count = across_.own(region_.right - 1) + 1 - first;
  const uint8_t* near = plane.at(down_.own(y), first);
  const uint8_t* far = plane.at(down_.next_nearest(y), first);
  if (across_.is_smooth) {
    // Beyond the picture's edge, the last sample stands in. Beyond the plane's, no pixel of the region depends on it.
    int before = first > plane.left ? -1 : 0;
    int after = across_.next_nearest(region_.right - 1) == first + count ? count : count - 1;
    weigh_rows(near, far, count, sums + 1);
    sums[0] = 3 * near[before] + far[before];
    sums[count + 1] = 3 * near[after] + far[after];
    double_across(sums, count, down_.is_smooth ? Rounding{8, 7} : Rounding{4, 8}, row);
  } else if (down_.is_smooth) {
    blend_rows(near, far, count, 1 + y % 2, row);
  } else if (across_.factor > 1) {
    repeat_across(near, count, across_.factor, row);
  } else {
    return near;
  }
  return row;
}

Decoded Planes::to_rgb() const {
  int left = across_.own(region_.left) * across_.factor;
  int width = region_.right - left;
  Canvas rgb(Type::uint8, 3, region_.height(), width);
  Canvas chroma(Type::uint8, 2, 1, width + 2 * row_step);
  Buffer sums((width + 2 * row_step) * sizeof(uint16_t));
  for (int y = region_.top; y < region_.bottom; y++) {
    auto out = [&](int channel) { return rgb.row(channel, y - region_.top); };
    const uint8_t* luma = planes_[0].at(y, left);
    if (layout_.component_count == 1) {
      for (int channel = 0; channel < 3; channel++) std::memcpy(out(channel), luma, width);
      continue;
    }
    const uint8_t* cb = upsample(planes_[1], y, left, sums.data<uint16_t>(), chroma.row(0, 0));
    const uint8_t* cr = upsample(planes_[2], y, left, sums.data<uint16_t>(), chroma.row(1, 0));
    convert_to_rgb(luma, cb, cr, width, out(0), out(1), out(2));
  }
  return {{rgb, region_.top, left, reduction_}, std::move(rgb.memory)};
}

}  // namespace mixfeed::jpeg
