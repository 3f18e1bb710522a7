// Normalisation layers, forward and backward. T is float or double. Operands are dense and not empty.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// What the forward pass scales and shifts by. Either may be null.
template <class T>
struct Affine {
  const T *weight, *bias;
};

// What the forward pass leaves for the backward pass: a mean and 1 / sqrt(variance + eps) for each set of
// elements that is normalised together.
template <class T>
struct Moments {
  T *mean, *scale;
};

// Where the backward pass writes. Those that are not wanted are null.
template <class T>
struct NormGradients {
  T *input, *weight, *bias;
};

struct RowShape {
  int64_t rows, length;
  bool centred;  // LayerNorm subtracts the mean; RMSNorm takes it to be zero
};

// The pointers in `moments` may be null.
template <class T>
void row_norm(const RowShape& shape, const T* input, Affine<T> affine, double eps, T* result,
              Moments<T> moments);

template <class T>
void row_norm_backward(const RowShape& shape, const T* grad, const T* input, const T* weight,
                       Moments<const T> moments, NormGradients<T> gradients);

// The input, the result and their gradients share one of two layouts. Both give the same bits.
struct ChannelShape {
  int64_t samples, channels, positions;
  bool channels_last;
};

// The mean and the biased variance of each channel over the whole batch.
template <class T>
void channel_statistics(const ChannelShape& shape, const T* input, T* mean, T* variance);

// Normalises each channel by the statistics given, and leaves 1 / sqrt(variance + eps) in `scale`.
template <class T>
void batch_norm(const ChannelShape& shape, const T* input, const T* mean, const T* variance, Affine<T> affine,
                double eps, T* result, T* scale);

// Writes rows of means, slopes and shifts, with which `(x - mean) * slope + shift` has the bits of the above.
void batch_norm_steps(int64_t channels, const float* mean, const float* variance, Affine<float> affine,
                      double eps, float* rows);

// `training` says that the moments came from `input`, so that the gradient flows through them.
template <class T>
void batch_norm_backward(const ChannelShape& shape, bool training, const T* grad, const T* input,
                         const T* weight, Moments<const T> moments, NormGradients<T> gradients);

// Moments are samples by groups.
template <class T>
void group_norm(const ChannelShape& shape, int64_t groups, const T* input, Affine<T> affine, double eps,
                T* result, Moments<T> moments);

template <class T>
void group_norm_backward(const ChannelShape& shape, int64_t groups, const T* grad, const T* input,
                         const T* weight, Moments<const T> moments, NormGradients<T> gradients);

}  // namespace penlight::kernels
