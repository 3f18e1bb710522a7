// Softmax, its logarithm, and the losses over class indices. T is float or double; operands are contiguous.
#pragma once

#include <cstdint>

#include "kernels/reduce.h"

namespace penlight::kernels {

// The axis may not be empty. `result` may be `input` itself.
template <class T>
void softmax(const Axis& axis, bool logarithm, const T* input, T* result);

template <class T>
void softmax_backward(const Axis& axis, bool logarithm, const T* grad, const T* result, T* grad_input);

// For each row, its largest element and the sum of exp(element - largest). The terms go to `weights`, unless
// that is null.
template <class T>
void softmax_statistics(int64_t rows, int64_t length, const T* input, T* peaks, T* totals, T* weights);

// Each row's softmax, less one at `targets[row]`, times `scales[row]`. A negative target gives a row of
// zeros.
template <class T>
void cross_entropy_backward(int64_t rows, int64_t length, const T* weights, const T* totals,
                            const int64_t* targets, const T* scales, T* grad_input);

}  // namespace penlight::kernels
