// Max and average pooling of contiguous float32 planes. A signal is a plane of one row.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// Tap `k` of output `o` reads input `o * stride - padding + k * dilation`, if there is one.
struct PoolAxis {
  int64_t input, output, kernel, stride, padding, dilation;
};

// Every size and setting of an axis, every coordinate of a tap and the elements of one plane stay below this,
// so that positions fit in the lanes of a vector.
constexpr int64_t kPoolLimit = int64_t{1} << 30;

struct Pooling {
  int64_t planes;
  PoolAxis rows, columns;
};

// `positions`, if not null, gets the place in its plane of each window's last NaN, or else of its first
// largest element, or -1 if the window holds only padding.
void max_pool(const Pooling& shape, const float* input, float* output, int32_t* positions);

// The same values for `shape.planes` channels-last images.
void max_pool_pixels(const Pooling& shape, int64_t channels, const float* input, float* output);

// Positions outside a plane are passed over.
void max_pool_backward(const Pooling& shape, const float* grad, const int32_t* positions, float* grad_input);

// What the sum of a window is divided by: `fixed` unless that is zero, and else the number of its taps that
// lie in the input, or with `counts_padding` in the padded input.
struct PoolDivisor {
  int64_t fixed;
  bool counts_padding;
};

// Both need a dilation of 1.
void average_pool(const Pooling& shape, PoolDivisor divisor, const float* input, float* output);
void average_pool_backward(const Pooling& shape, PoolDivisor divisor, const float* grad, float* grad_input);

}  // namespace penlight::kernels
