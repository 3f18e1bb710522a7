// Convolution of arrays of any layout and floating type. This brings them into the forms that the kernels
// take.
#pragma once

#include "kernels/conv/conv.h"
#include "runtime/recipe.h"

namespace penlight::runtime {

struct Convolution {
  kernels::conv::Shape shape;
  kernels::conv::Rounding rounding;
  Array input, weight;
  std::optional<Array> bias;

  int64_t multiply_adds() const;

  // Into contiguous float32.
  void run_on_planes(kernels::conv::Direction direction, const Array& result) const;
  void weight_gradient(const Array& gradient, const Array& result) const;  // reads no weight
  std::vector<Array> inputs() const;

  // Whether the forward direction has a kernel with a channels-last result. It has the same bits, unless
  // it is_paired(), and then it is the only one to use.
  bool suits_channels_last() const;
  bool is_paired() const;
  Head channels_last_head() const;
};

Array dense_floats(const Array& array);

}  // namespace penlight::runtime
