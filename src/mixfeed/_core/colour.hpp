// Operations that change an image's colours in place.
#pragma once

#include <array>

#include "image.hpp"

namespace mixfeed {

// Each is given with its parameters. Levels among them are on the scale from 0 to 255, whatever the image's type.
enum class Operation {
  scale_levels,       // a gain, and an offset in levels
  adjust_contrast,    // a factor for the distance from the mean grey
  adjust_saturation,  // a factor for the distance from each pixel's grey
  adjust_hsv,         // a turn of the hue as a fraction of the circle; factors for HSV saturation and value
  adjust_sharpness,   // a factor for the distance from a 3 x 3 smoothing
  solarize,           // the level from which to invert
  posterize,          // the number of high bits to keep
  brighten_shadows,   // the levels to add below 128
  autocontrast,
  equalize,
  permute_channels,  // the channels that become red, green and blue
  gaussian_blur,     // the odd numbers of columns and rows, and sigma
};

using Parameters = std::array<double, 3>;

// Throws unless the operation can run on this image with these parameters.
void check(Operation operation, const Parameters& parameters, const Image& image);

// White is the largest value of an integer type, and 1 in floats.
void recolour(Operation operation, const Parameters& parameters, const Image& image);

}  // namespace mixfeed
