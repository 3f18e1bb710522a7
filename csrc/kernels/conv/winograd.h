// Winograd's method for 3x3 kernels of stride one: tiles of 2x2 results for 16 products a pair of channels,
// or of 4x4 for 36, where the definition takes 36 and 144.
//
// With 2x2 tiles a result is computed from no pixel but those that it reads. With 4x4 tiles, and in the
// weights' gradient with either, other pixels of the tile come in and cancel only up to rounding. So do the
// pixels under a tap that is zero.
//
// The transforms can turn an infinity into a NaN. These functions return false if a result is not finite, and
// the caller then turns to a direct method.
#pragma once

#include "kernels/conv/correlation.h"
#include "kernels/finish.h"

namespace penlight::kernels::conv {

bool suits_winograd(const Shape& shape);

// Whether the weights have enough zeros to cut one tap of one channel off, as a causal mask does. The few
// that chance gives do not count.
bool may_be_masked(const Correlation& correlation, const float* weight);

// Planes, or else rows of pixels, and then the source is channels-last too.
struct WinogradResult {
  float* planes = nullptr;
  const PixelRows* pixels = nullptr;
};

template <int kTile>
struct Winograd {
  static int64_t prepared_size(const Correlation& correlation);
  static void prepare(const Correlation& correlation, const float* weight, float* prepared);
  static bool correlate(const Correlation& correlation, const float* source, Weights weights,
                        const float* bias, WinogradResult result);
  static bool weight_gradient(const Correlation& correlation, const float* input, const float* gradient,
                              float* result);

  // Estimates in the time of one vector multiply-add.
  static double cost(const Correlation& correlation);
  static double weight_gradient_cost(const Correlation& correlation);
};

}  // namespace penlight::kernels::conv
