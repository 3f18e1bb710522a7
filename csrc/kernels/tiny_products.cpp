#include "kernels/tiny_products.h"

#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

template <class T, int kDepth>
void multiply_run(int64_t count, ProductShape shape, MatrixRun<T> left, MatrixRun<T> right, T* out) {
  for (int64_t index = 0; index < count; ++index, out += shape.rows * shape.columns) {
    const Matrix<const T> a = left.first, b = right.first;
    for (int64_t column = 0; column < shape.columns; column += kLanes<T>) {
      const int lanes = std::min<int64_t>(kLanes<T>, shape.columns - column);
      Vec<T> rows[kDepth];
#pragma GCC unroll 8
      for (int step = 0; step < kDepth; ++step) {
        Vec<T> row{};
        if (b.column_stride == 1) {
          row = load_first(&b(step, column), lanes);
        } else {
          for (int lane = 0; lane < lanes; ++lane)
            row = lane_indices<T>() == lane ? splat(b(step, column + lane)) : row;
        }
        rows[step] = row;
      }
      for (int64_t row = 0; row < shape.rows; ++row) {
        Vec<T> sum{};
#pragma GCC unroll 8
        for (int step = 0; step < kDepth; ++step) sum = fma(splat(a(row, step)), rows[step], sum);
        store_first(out + row * shape.columns + column, sum, lanes);
      }
    }
    left.first.data += left.step, right.first.data += right.step;
  }
}

}  // namespace

template <class T>
void tiny_products(int64_t count, ProductShape shape, MatrixRun<T> left, MatrixRun<T> right, T* out) {
  [&]<int... depth>(std::integer_sequence<int, depth...>) {
    ((shape.depth == depth + 1 ? multiply_run<T, depth + 1>(count, shape, left, right, out) : void()), ...);
  }(std::make_integer_sequence<int, kMostTinySize>{});
}

template void tiny_products(int64_t, ProductShape, MatrixRun<float>, MatrixRun<float>, float*);
template void tiny_products(int64_t, ProductShape, MatrixRun<double>, MatrixRun<double>, double*);

}  // namespace penlight::kernels
