// The samples of the MCUs that a region needs: from coefficients on one side, and to RGB on the other.
#pragma once

#include "idct.hpp"

namespace mixfeed::jpeg {

class Planes {
 public:
  // `region` is in pixels of the reduced picture.
  Planes(const Layout& layout, Region region, int reduction);

  // The rows and columns of MCUs that must be added.
  Region mcus() const { return mcus_; }

  // Transforms `count` MCUs of one row, and leaves their coefficients zero. Returns false if those are in doubt.
  bool add(Coefficient* coefficients, int first_mcu, int count);

  Decoded to_rgb() &&;

 private:
  struct Plane {
    Image samples;
    Idct idct;
    int side = 0;  // of a block, in samples
    int top = 0, left = 0;

    uint8_t* at(int y, int x) const { return samples.row(0, y - top) + (x - left); }
  };

  // How chroma is brought to the size of luma, along one axis.
  struct Stretch {
    int factor = 1;
    bool is_smooth = false;  // a pixel is then 3/4 of its own sample and 1/4 of the next nearest
    int samples = 0;         // in the whole picture

    int own(int pixel) const { return pixel / factor; }
    int next_nearest(int pixel) const {
      return is_smooth ? std::clamp(own(pixel) + (pixel % 2 ? 1 : -1), 0, samples - 1) : own(pixel);
    }
  };

  bool is_stretched() const { return across_.factor > 1 || down_.factor > 1; }
  void upsample(const Plane& plane, int y, uint16_t* sums, uint8_t* row) const;

  const Layout& layout_;
  Region region_, mcus_;
  int reduction_;
  Stretch across_, down_;
  std::array<Plane, 3> planes_;
  Canvas full_;   // the planes that need no stretching, and in the end all three, which become RGB where they lie
  Canvas small_;  // the others
};

}  // namespace mixfeed::jpeg
