// Stable sorts, whole or of the first few. T is float, double or int64_t; operands are contiguous.
#pragma once

#include "kernels/reduce.h"

namespace penlight::kernels {

// The first `count` indices of the order along the axis, where 0 < count <= axis.length. NaN ranks highest.
template <class T>
void rank(const Axis& axis, bool descending, int64_t count, const T* input, int64_t* indices);

}  // namespace penlight::kernels
