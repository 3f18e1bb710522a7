// The sizes of a convolution.
#pragma once

#include <array>
#include <cstdint>

namespace penlight::kernels::conv {

// Depth, height and width. A convolution of fewer dimensions has leading axes of size one.
using Extents = std::array<int64_t, 3>;

inline int64_t volume(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }

// Along each axis, output[o] sums weight[k] * input[o * stride + k * dilation - padding]. Positions outside
// the input count as zero, so any size of output is valid. No size or count may be zero.
//
//   input   [batch][groups][in_channels][input...]
//   output  [batch][groups][out_channels][output...]
//   weight  [groups][out_channels][in_channels][kernel...]
struct Shape {
  int64_t batch, groups, in_channels, out_channels;
  Extents input, output, kernel, stride, padding, dilation;
  bool is_paired = false;  // see pairs.h
};

// Forward computes the output from the input. Transposed is its adjoint, from the output to the input.
enum class Direction { kForward, kTransposed };

}  // namespace penlight::kernels::conv
