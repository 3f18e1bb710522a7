// Elementwise loops over contiguous complex numbers, given as pairs of float or double.
#pragma once

#include <cstdint>

namespace penlight::kernels {

enum class ComplexOp { Add, Subtract, Multiply };

// `out` may be one of the operands.
template <class T>
void combine_complex(ComplexOp op, int64_t count, const T* first, const T* second, T* out);

void complex_magnitudes(int64_t count, const float* pairs, float* out);

}  // namespace penlight::kernels
