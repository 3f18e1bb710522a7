// Chosen elements of a matrix product. Operands are contiguous.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

// result[i] is the dot product of left's row rows[i] and right's row columns[i]. T is float or double.
template <class T>
void sampled_product(std::span<const int64_t> rows, std::span<const int64_t> columns, int64_t width,
                     const T* left, const T* right, T* result);

}  // namespace penlight::kernels
