// Reads float32 images at points between their pixels. Everything outside an image is zero.
#pragma once

#include <cstdint>

namespace penlight::kernels {

constexpr int64_t kBilinearSideLimit = 1 << 15;  // so that a pixel's place fits in 32 bits

// Contiguous images of (batch, channels, height, width), and coordinates in pixels of (batch, points).
struct Sampling {
  int64_t batch, channels, height, width, points;
  const float *images, *ys, *xs;
};

// Where a bicubic tap outside the image reads: nothing, the border, or its mirror image.
enum class Padding { Zeros, Border, Reflection };

// `result` and `grad` are of (batch, channels, points).
void sample(const Sampling& sampling, float* result);
void sample_nearest(const Sampling& sampling, float* result);
void sample_bicubic(const Sampling& sampling, Padding padding, bool aligns_corners, float* result);
void sample_images_backward(const Sampling& sampling, const float* grad, float* images_grad);
void sample_points_backward(const Sampling& sampling, const float* grad, float* ys_grad, float* xs_grad);

}  // namespace penlight::kernels
