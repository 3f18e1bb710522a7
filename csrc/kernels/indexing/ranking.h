// Stable sorts, whole or of the first few. T is float, double or int64_t; operands are contiguous.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// The first `count` indices of the order of each line, where 0 < count <= length. NaN ranks highest.
template <class T>
void rank(int64_t lines, int64_t length, bool descending, int64_t count, const T* input, int64_t* indices);

}  // namespace penlight::kernels
