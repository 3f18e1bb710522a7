// Where the maxima are of windows that tables of taps describe. T is float or double.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

// For each of `outputs` windows, `width` rising positions under `size`. Negative ones are passed over.
struct TapTable {
  int64_t size, outputs, width;
  const int64_t* taps;

  std::span<const int64_t> operator[](int64_t output) const { return {taps + output * width, size_t(width)}; }
};

// The place in its volume of each window's last NaN, or else of its first largest element, or -1 if it has
// no taps. The volumes are contiguous, and each has fewer than 2^31 elements.
template <class T>
void window_argmax(int64_t volumes, TapTable slices, TapTable rows, TapTable columns, const T* input,
                   int64_t* positions);

}  // namespace penlight::kernels
