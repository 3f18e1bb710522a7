// Matrix products of float, double, Half and BFloat16. The 16-bit types are summed in float and rounded once.
// The order of summation follows from the shape alone: strides and threads never change a bit.
#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "core/block.h"
#include "core/half.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace penlight::kernels {

template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Strides count elements, and may be zero in an operand that is only read.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  T& operator()(int64_t row, int64_t column) const { return *from(row, column).data; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

// A rows-by-depth matrix times a depth-by-columns one. Any of the sizes may be zero.
struct ProductShape {
  int64_t rows, columns, depth;
  bool is_paired = false;  // each float of the operands is two bfloat16 numbers; gemm() decides this itself

  ProductShape part(int64_t of_rows, int64_t of_columns, int64_t of_depth) const {
    return {of_rows, of_columns, of_depth, is_paired};
  }
};

// out = alpha * product + beta * addend. A bias is an addend with a row stride of zero: `{{bias, 0, 1}}`.
// To accumulate, pass the output itself: `{out}`. Without an addend, or with a beta of zero, none is read.
template <class T>
struct Epilogue {
  Matrix<const T> addend = {};
  SumOf<T> alpha = 1;
  SumOf<T> beta = 1;
  const BlockVisitor* then = nullptr;
};

// From inside a parallel chunk both are right, but `Caller` saves cutting up work that one thread will do.
enum class Threads { Pool, Caller };

// `out` must not overlap `left` or `right`.
template <class T>
void gemm(ProductShape shape, Matrix<const T> left, Matrix<const T> right, Matrix<T> out,
          const Epilogue<T>& epilogue = {}, Threads threads = Threads::Pool);

// How many products of a batch make one parallel chunk; zero if threads had better share each product.
int64_t products_per_chunk(int64_t count, ProductShape shape);

// Calls `product(index, threads)`, which calls gemm(), for each of a batch of products of one shape.
template <class Product>
void for_each_product(int64_t count, ProductShape shape, const Product& product) {
  const int64_t grain = products_per_chunk(count, shape);
  parallel_for(count, grain ? grain : count, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) product(index, grain ? Threads::Caller : Threads::Pool);
  });
}

// A right operand of float or double, copied once into the order in which products read it.
template <class T>
class PackedMatrix {
 public:
  PackedMatrix(int64_t depth, int64_t columns, Matrix<const T> right, Threads threads = Threads::Pool);

  // The same in memory that another keeps: pack() fills size() elements, and the constructor borrows them.
  static int64_t size(int64_t depth, int64_t columns);
  static void pack(int64_t depth, int64_t columns, Matrix<const T> right, T* memory,
                   Threads threads = Threads::Pool);
  PackedMatrix(int64_t depth, int64_t columns, const T* memory)
      : depth_(depth), columns_(columns), panels_(memory) {}

  // The columns are stored in panels this wide. A range that starts on a multiple of it is the quickest.
  static int64_t panel_columns();

  // Multiplies `left` by `count` columns from `first` on. Column 0 of `out` and of the addend goes with
  // column `first`. The bits of an element do not depend on the range that it is computed in.
  void multiply(int64_t rows, Matrix<const T> left, int64_t first, int64_t count, Matrix<T> out,
                const Epilogue<T>& epilogue = {}, Threads threads = Threads::Pool) const;

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

 private:
  int64_t depth_, columns_;
  std::optional<Scratch<T>> owned_;
  const T* panels_;
};

// Whether PackedMatrix::multiply() gives the bits that gemm() does, and gemm() would have to pack `right`.
template <class T>
bool gains_from_packing(ProductShape shape, Matrix<const T> right);

}  // namespace penlight::kernels
