// The two ways in which one thread computes a product. They sum in different orders, so the shape alone
// chooses between them.
#pragma once

#include "kernels/gemm_block.h"

namespace penlight::kernels {

constexpr int kMostThinRows = kVectorRegisters == 32 ? 4 : 3;
constexpr int64_t kLeastThinDepth = 32;

// For any shape. `Right` is a Matrix of stored elements, or Panels.
template <class T, class Right>
void multiply_blocked(ProductShape shape, Matrix<const T> left, Right right, const Output<T>& out);

// For up to kMostThinRows contiguous rows, when time goes into reading `right` once.
template <class Stored>
void multiply_thin(ProductShape shape, Matrix<const SumOf<Stored>> left, Matrix<const Stored> right,
                   const Output<SumOf<Stored>>& out);

}  // namespace penlight::kernels
