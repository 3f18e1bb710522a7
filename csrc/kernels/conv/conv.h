// Convolution of dense float32 arrays in one to three dimensions, and its two adjoints.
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
};

// Forward computes the output from the input. Transposed is its adjoint, from the output to the input.
enum class Direction { kForward, kTransposed };

enum class Method { kPixelLanes, kChannelLanes, kWinograd2, kWinograd4 };

// A convolution in one direction, with the method that its shape calls for.
class Plan {
 public:
  Plan(const Shape& shape, Direction direction);

  // The floats that prepare() writes; zero if the method reads the weights as they are.
  int64_t prepared_size() const;
  // Two plans with equal keys prepare the same weights alike.
  std::array<int64_t, 12> prepared_key() const;
  void prepare(const float* weight, float* prepared) const;

  // `bias` is null or has a value for each channel of the result.
  void run(const float* source, const float* weight, const float* prepared, const float* bias,
           float* result) const;

 private:
  Shape shape_;
  Direction direction_;
  Method method_;
};

// The gradient of the weights, given the input and the gradient of the output.
void weight_gradient(const Shape& shape, const float* input, const float* gradient, float* result);

}  // namespace penlight::kernels::conv
