// The ways in which one thread computes a product. The thin one sums in an order of its own, so the shape
// alone chooses it. The other two give the same bits.
#pragma once

#include "kernels/gemm_block.h"

namespace penlight::kernels {

constexpr int kMostThinRows = kVectorRegisters == 32 ? 4 : 3;
constexpr int64_t kLeastThinDepth = 32;

// Where a method's results go. Without `out.data` it sums in memory of its own, and only the sink sees them.
template <class T>
struct Destination {
  using Sink = std::function<void(const Block&, Matrix<T> sums)>;

  Output<T> out;
  const Sink* sink = nullptr;
  int64_t row = 0, column = 0;  // of the first element, in the whole result

  Destination from(int64_t rows, int64_t columns) const {
    return {out.from(rows, columns), sink, row + rows, column + columns};
  }
  void deliver(int64_t rows, int64_t columns, Matrix<T> sums) const {
    if (sink) (*sink)({row, rows, column, columns}, sums);
  }
};

// For any shape. `Right` is a Matrix of stored elements, or Panels.
template <class T, class Right>
void multiply_blocked(ProductShape shape, Matrix<const T> left, Right right, const Destination<T>& to);

// A left operand whose transpose has been packed.
template <class T>
struct TurnedRows {
  Panels<T> panels;

  TurnedRows from(int64_t row, int64_t column) const { return {panels.from(column, row)}; }
};

// For few rows, and a right operand with contiguous columns, as a layer's weight has. The product is turned
// over, so that the large operand is read in place and never packed.
template <class T>
void multiply_turned(ProductShape shape, TurnedRows<T> left, Matrix<const T> right, const Destination<T>& to);

// For up to kMostThinRows contiguous rows, when time goes into reading `right` once. It needs `out.data`.
template <class Stored>
void multiply_thin(ProductShape shape, Matrix<const SumOf<Stored>> left, Matrix<const Stored> right,
                   const Destination<SumOf<Stored>>& to);

}  // namespace penlight::kernels
