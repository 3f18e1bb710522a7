// Discrete Fourier transforms of any length, in float and double. The method follows from the length and the
// number of lines alone: strides and threads never change a bit.
#pragma once

#include "core/dims.h"

namespace penlight::kernels {

// A real signal of n points goes with the first n / 2 + 1 terms of its spectrum.
enum class Fourier { Forward, Inverse, RealForward, RealInverse };

// A batch of sequences. Strides count real numbers, so that of contiguous complex points is 2.
template <class T>
struct Lines {
  T* data;
  int64_t step;  // from point to point
  Dims strides = {};
  const T* window = nullptr;  // if takes_window(), multiplies each line of a real signal as it is read
};

bool takes_window(int64_t length, int64_t lines);

// Transforms each line of a signal of `length` points, and multiplies it by `scale`. For a complex transform
// `to` may be `from`.
template <class T>
void fft(Fourier kind, int64_t length, const Dims& batch, const Lines<const T>& from, const Lines<T>& to,
         T scale);

}  // namespace penlight::kernels
