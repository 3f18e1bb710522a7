// Winograd's method for 3x3 kernels of stride one: tiles of 2x2 results for 16 products a pair of channels,
// or of 4x4 for 36, where the definition takes 36 and 144.
//
// The transforms mix a tile's values, so an infinity or a NaN would spoil results that do not depend on it.
// These functions return false when they meet one, and the caller then uses a direct method.
#pragma once

#include "kernels/conv/correlation.h"

namespace penlight::kernels::conv {

bool suits_winograd(const Shape& shape);

template <int kTile>
struct Winograd {
  static int64_t prepared_size(const Correlation& correlation);
  static void prepare(const Correlation& correlation, const float* weight, float* prepared);
  static bool correlate(const Correlation& correlation, const float* source, const float* prepared,
                        const float* bias, float* result);
  static bool weight_gradient(const Correlation& correlation, const float* input, const float* gradient,
                              float* result);

  // Estimates in the time of one vector multiply-add.
  static double cost(const Correlation& correlation);
  static double weight_gradient_cost(const Correlation& correlation);
};

}  // namespace penlight::kernels::conv
