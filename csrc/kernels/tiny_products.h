// Runs of products so small that gemm() would spend its time setting them up. The bits are gemm()'s.
#pragma once

#include "kernels/gemm.h"

namespace penlight::kernels {

constexpr int64_t kMostTinySize = 8;

// Matrices that lie `step` elements apart.
template <class T>
struct MatrixRun {
  Matrix<const T> first;
  int64_t step;
};

// T is float or double, each size is from 1 to kMostTinySize, and `out` is contiguous.
template <class T>
void tiny_products(int64_t count, ProductShape shape, MatrixRun<T> left, MatrixRun<T> right, T* out);

}  // namespace penlight::kernels
