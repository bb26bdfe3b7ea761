#include "libjpeg.hpp"

#include <jpeglib.h>

#include <algorithm>
#include <csetjmp>

namespace mixfeed::fuzz {
namespace {

std::jmp_buf on_error;

void read_rows(jpeg_decompress_struct& decoder, int reduction, size_t rows, Reference& out) {
  jpeg_read_header(&decoder, TRUE);
  decoder.out_color_space = JCS_RGB;
  decoder.scale_denom = reduction;
  jpeg_start_decompress(&decoder);
  out.height = decoder.output_height;
  out.width = decoder.output_width;
  out.rgb.resize(rows * out.width * 3);
  while (decoder.output_scanline < std::min<size_t>(rows, out.height)) {
    uint8_t* row = &out.rgb[size_t{decoder.output_scanline} * out.width * 3];
    jpeg_read_scanlines(&decoder, &row, 1);
  }
}

}  // namespace

bool decode_with_libjpeg(Bytes file, int reduction, int rows, Reference& out) {
  jpeg_error_mgr errors;
  jpeg_decompress_struct decoder;
  decoder.err = jpeg_std_error(&errors);
  errors.emit_message = [](j_common_ptr, int) {};
  errors.error_exit = [](j_common_ptr failed) {
    failed->err->output_message(failed);
    std::longjmp(on_error, 1);
  };
  jpeg_create_decompress(&decoder);
  if (setjmp(on_error)) {
    jpeg_destroy_decompress(&decoder);
    return false;
  }
  jpeg_mem_src(&decoder, file.data(), file.size());
  read_rows(decoder, reduction, rows, out);
  jpeg_destroy_decompress(&decoder);
  return true;
}

}  // namespace mixfeed::fuzz
