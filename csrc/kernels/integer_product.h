// Products of integer matrices, which wrap on overflow. T is int32_t or int64_t.
#pragma once

#include "kernels/gemm.h"

namespace penlight::kernels {

// `out` is contiguous.
template <class T>
void integer_product(ProductShape shape, Matrix<const T> left, Matrix<const T> right, T* out);

}  // namespace penlight::kernels
