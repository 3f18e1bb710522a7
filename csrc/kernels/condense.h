// First steps of reductions, for elements that the general loops would have to widen or part. Operands are
// contiguous.
#pragma once

#include "kernels/reduce.h"

namespace penlight::kernels {

// A long line is cut into spans of this many elements, which threads share. Each gives a result.
constexpr int64_t kCondensedSpan = 1 << 14;

// The extremes along an axis, as an array of outer by spans by inner. T is an integer of up to 32 bits.
template <class T>
void integer_extremes(const Axis& axis, bool largest, const T* input, T* result);

// The sums of the spans of lines of `length` pairs, such as the parts of complex numbers. T is float or
// double.
template <class T>
void pair_sums(int64_t lines, int64_t length, const T* input, T* result);

}  // namespace penlight::kernels
