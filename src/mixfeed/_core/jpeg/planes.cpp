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

  int height = mcus_.height() * mcu_height;
  int width = mcus_.width() * mcu_width;
  int overrun = is_stretched() ? 2 * row_step : 0;
  full_ = Canvas(Type::uint8, 3, height * down_.factor, width * across_.factor + overrun);
  if (is_stretched()) small_ = Canvas(Type::uint8, 2, height, width);

  for (int index = 0; index < layout.component_count; index++) {
    const Component& component = layout.components[index];
    int side = index == 0 ? luma_side : chroma_side;
    Image samples = index > 0 && is_stretched() ? small_.channel_range(index - 1, 1) : full_.channel_range(index, 1);
    planes_[index] = {samples, Idct(component, side), side, mcus_.top * component.down * side,
                      mcus_.left * component.across * side};
  }
}

bool Planes::add(Coefficient* coefficients, int first_mcu, int count) {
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

// The chroma of the pixels of row `y`, from the plane's left edge.
void Planes::upsample(const Plane& plane, int y, uint16_t* sums, uint8_t* row) const {
  int last_pixel = region_.right - 1;
  int count = std::max(across_.own(last_pixel), across_.next_nearest(last_pixel)) + 1 - plane.left;
  const uint8_t* near = plane.at(down_.own(y), plane.left);
  const uint8_t* far = plane.at(down_.next_nearest(y), plane.left);
  if (across_.is_smooth) {
    weigh_rows(near, far, count, sums + 1);
    // This is right at the picture's edges. Elsewhere, no pixel of the region depends on it.
    sums[0] = sums[1];
    sums[count + 1] = sums[count];
    double_across(sums, count, down_.is_smooth ? Rounding{8, 7} : Rounding{4, 8}, row);
  } else if (down_.is_smooth) {
    blend_rows(near, far, count, 1 + y % 2, row);
  } else {
    repeat_across(near, count, across_.factor, row);
  }
}

Decoded Planes::to_rgb() && {
  Patch all{full_, planes_[0].top, planes_[0].left};
  int width = region_.right - all.left;
  Buffer sums((width + 2 * row_step) * sizeof(uint16_t));
  for (int y = region_.top; y < region_.bottom; y++) {
    auto row = [&](int channel) { return full_.row(channel, y - all.top); };
    if (layout_.component_count == 1) {
      for (int channel : {1, 2}) std::memcpy(row(channel), row(0), width);
      continue;
    }
    if (is_stretched()) {
      for (int channel : {1, 2}) upsample(planes_[channel], y, sums.data<uint16_t>(), row(channel));
    }
    convert_to_rgb(row(0), row(1), row(2), width);
  }
  return {{all.crop(region_), region_.top, region_.left, reduction_}, std::move(full_.memory)};
}

}  // namespace mixfeed::jpeg
