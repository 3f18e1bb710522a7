// Products with a sparse matrix, which is given as the rows and columns of its entries, in any order.
#include <numeric>

#include "kernels/indexing/lookup.h"
#include "kernels/indexing/sampled.h"
#include "kernels/indexing/sums_along.h"
#include "kernels/indexing/tallies.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

// A copy, so that no other thread can change an index once it has been checked.
std::vector<int64_t> checked_places(const Dense& indices, int64_t count, int64_t size) {
  if (indices.dtype != DType::Int64 || indices.numel() != count) fail("expected ", count, " int64 indices");
  std::vector<int64_t> places(indices.data<int64_t>(), indices.data<int64_t>() + count);
  for (const int64_t place : places) {
    if (place < 0 || place >= size)
      fail("a sparse tensor has index ", place, " in a dimension of size ", size);
  }
  return places;
}

void require_matrix(const Dense& matrix, DType dtype) {
  if (matrix.dim() != 2 || matrix.numel() == 0 || matrix.dtype != dtype ||
      (dtype != DType::Float32 && dtype != DType::Float64))
    fail("expected operands of float32 or of float64, and matrices that are not empty");
}

// A row's terms keep the order in which they were given, which is the order of their sum.
template <class T>
kernels::Blend<T> by_rows(const std::vector<int64_t>& rows, const std::vector<int64_t>& columns,
                          const T* values, int64_t height) {
  kernels::Blend<T> matrix{std::vector<int64_t>(height + 1), {}};
  for (const int64_t row : rows) ++matrix.starts[row];
  std::partial_sum(matrix.starts.begin(), matrix.starts.end(), matrix.starts.begin());
  matrix.terms.resize(rows.size());
  for (size_t at = rows.size(); at-- > 0;)
    matrix.terms[--matrix.starts[rows[at]]] = {columns[at], values[at]};
  return matrix;
}

bool are_in_range(const Dense& indices, int64_t count, int64_t size) {
  return indices.dtype == DType::Int64 && indices.numel() == count &&
         kernels::all_in_range(indices.data<int64_t>(), count, size, false);
}

bool are_ordered_links(const Dense& rows, const Dense& columns, int64_t count, int64_t height,
                       int64_t depth) {
  if (!are_in_range(columns, count, depth) || rows.dtype != DType::Int64 || rows.numel() != count)
    return false;
  const int64_t* to = rows.data<int64_t>();
  int64_t falls = 0;
#pragma omp simd reduction(| : falls)
  for (int64_t at = 1; at < count; ++at) falls |= to[at] < to[at - 1];
  return !falls && (count == 0 || (to[0] >= 0 && to[count - 1] < height));
}

Maybe<std::tuple<Array, Array>> sparse_extremes(const Dense& values, const Dense& rows, const Dense& columns,
                                                const Dense& dense, int64_t height, bool largest) {
  const int64_t count = values.numel();
  if (height < 1 || count > INT32_MAX || dense.numel() == 0) return kDeclined;
  require_matrix(dense, values.dtype);
  if (!are_ordered_links(rows, columns, count, height, dense.size(0))) return kDeclined;
  const Array extremes = Array::empty({height, dense.size(1)}, dense.dtype);
  const Array winners = Array::empty(extremes.sizes, DType::Int64);
  const ReleaseGil unlocked(extremes.numel() + count * 8);
  with_real_type(dense.dtype, [&]<class T>(T) {
    kernels::extremes_of_ordered_links<T>(
        {count, columns.data<int64_t>(), rows.data<int64_t>(), values.data<T>()}, height, dense.size(0),
        dense.size(1), largest, dense.data<T>(), extremes.data<T>(), winners.data<int64_t>());
  });
  return std::tuple{extremes, winners};
}

Array sparse_product(const Dense& rows, const Dense& columns, const Dense& values, const Dense& dense,
                     int64_t height) {
  require_matrix(dense, values.dtype);
  if (height < 1) fail("expected one row or more");
  const Array result = Array::empty({height, dense.size(1)}, dense.dtype);
  const int64_t count = values.numel();
  if (are_ordered_links(rows, columns, count, height, dense.size(0))) {
    const ReleaseGil unlocked(result.numel() + count * 8);
    with_real_type(dense.dtype, [&]<class T>(T) {
      kernels::sum_ordered_links<T>({count, columns.data<int64_t>(), rows.data<int64_t>(), values.data<T>()},
                                    height, dense.size(0), dense.size(1), dense.data<T>(), result.data<T>());
    });
    return result;
  }
  const auto to = checked_places(rows, values.numel(), height);
  const auto from = checked_places(columns, values.numel(), dense.size(0));
  const ReleaseGil unlocked(result.numel() + values.numel() * 8);
  const auto run = [&]<class T>(T) {
    kernels::blend(axis_of(dense.sizes, 0), by_rows(to, from, values.data<T>(), height), dense.data<T>(),
                   result.data<T>());
  };
  dense.dtype == DType::Float32 ? run(float{}) : run(double{});
  return result;
}

Array sampled_product(const Dense& rows, const Dense& columns, const Dense& left, const Dense& right) {
  require_matrix(left, right.dtype);
  require_matrix(right, left.dtype);
  if (left.size(1) != right.size(1)) fail("expected matrices of one width");
  const Array result = Array::empty({rows.numel()}, left.dtype);
  const auto first = checked_places(rows, rows.numel(), left.size(0));
  const auto second = checked_places(columns, rows.numel(), right.size(0));
  const ReleaseGil unlocked(rows.numel() * 8);
  const auto run = [&]<class T>(T) {
    kernels::sampled_product(first, second, left.size(1), left.data<T>(), right.data<T>(), result.data<T>());
  };
  left.dtype == DType::Float32 ? run(float{}) : run(double{});
  return result;
}

const Bindings bindings{bind<sparse_product>("sparse_product"), bind<sampled_product>("sampled_product"),
                        bind<sparse_extremes>("sparse_extremes")};

}  // namespace
}  // namespace penlight
