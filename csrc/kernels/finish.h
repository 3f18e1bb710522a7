// The elementwise steps that usually follow a convolution, which its kernels apply before they store a sum.
// Each has the bits of its own loop in pointwise/, and is rounded as a tensor of the result's type would be.
#pragma once

#include <limits>

#include "core/block.h"

namespace penlight::kernels {

struct Finish {
  // (x - mean) * slope + shift, with a value for each channel, unless they are null.
  const float *mean = nullptr, *slope = nullptr, *shift = nullptr;
  const void* residual = nullptr;  // is added; it has the layout and the type of the result
  // A value that reaches `at` becomes `to`. None reaches NaN.
  struct Bound {
    float at = std::numeric_limits<float>::quiet_NaN(), to = 0;
  } low, high;
};

// A channels-last result: a row of channels for each pixel.
struct PixelRows {
  void* data;
  bool is_bfloat16;
  int64_t channels;
  Finish finish = {};
  const BlockVisitor* then = nullptr;
};

}  // namespace penlight::kernels
