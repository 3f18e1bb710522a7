// Totals of slices along one axis: running ones, and weighted sums. Operands are contiguous.
#pragma once

#include <span>
#include <vector>

#include "kernels/reduce.h"

namespace penlight::kernels {

enum class Running { Sum, Product };

// T is float, double or int64_t. Totals of floats are kept in double. `result` may be `input`.
template <class T>
void running(Running what, const Axis& axis, const T* input, T* result);

// A sparse matrix: row i has the terms from starts[i] up to starts[i + 1].
template <class T>
struct Blend {
  struct Term {
    int64_t position;
    T weight;
  };
  std::vector<int64_t> starts;
  std::vector<Term> terms;

  int64_t rows() const { return starts.size() - 1; }
  std::span<const Term> operator[](int64_t row) const {
    return {terms.data() + starts[row], terms.data() + starts[row + 1]};
  }
};

// Slice i of the result is the weighted sum of the input's slices that row i names. T is float or double.
template <class T>
void blend(const Axis& axis, const Blend<T>& matrix, const T* input, T* result);

// The same for bytes, with weights that have this many bits of fraction. Sums are rounded, and kept in range.
constexpr int kByteWeightBits = 22;
void blend_bytes(const Axis& axis, const Blend<int32_t>& matrix, const uint8_t* input, uint8_t* result);

}  // namespace penlight::kernels
