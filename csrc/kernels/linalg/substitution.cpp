#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// Columns are independent, so threads take strips of them and never wait for each other. These affect bits.
constexpr int64_t kStripVectors = 4, kMostStrips = 16;

// A lower triangle. An upper one comes with negative strides.
template <class T>
void solve_leaf(int size, int64_t columns, Matrix<const T> a, bool unit, Matrix<T> x) {
  T triangle[kLeafSize][kLeafSize];
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column <= row; ++column) triangle[row][column] = a(row, column);
  }
  for (int64_t first = 0; first < columns; first += kLanes<T>) {
    const int count = std::min<int64_t>(kLanes<T>, columns - first);
    Vec<T> solved[kLeafSize];
#pragma GCC unroll 16
    for (int row = 0; row < kLeafSize; ++row) {
      if (row == size) break;
      T* const place = &x(row, first);
      Vec<T> value = count == kLanes<T> ? load(place) : load_first(place, count);
#pragma GCC unroll 16
      for (int known = 0; known < row; ++known)
        value = fma(-splat(triangle[row][known]), solved[known], value);
      solved[row] = unit ? value : value / triangle[row][row];
    }
    // A masked store would stall the loads that it overlaps, so the stores come last.
    for (int row = 0; row < size; ++row)
      count == kLanes<T> ? store(&x(row, first), solved[row])
                         : store_first(&x(row, first), solved[row], count);
  }
}

template <class T>
void solve_by_halves(int64_t size, int64_t columns, Matrix<const T> a, Triangle triangle, Matrix<T> x,
                     Threads threads) {
  if (size <= kLeafSize) {
    if (triangle.upper) {
      a = {&a(size - 1, size - 1), -a.row_stride, -a.column_stride};
      x = {&x(size - 1, 0), -x.row_stride};
    }
    return solve_leaf(size, columns, a, triangle.unit, x);
  }
  const int64_t early = first_half(size), late = size - early;
  const int64_t early_at = triangle.upper ? late : 0, late_at = triangle.upper ? 0 : early;
  solve_by_halves(early, columns, a.from(early_at, early_at), triangle, x.from(early_at, 0), threads);
  subtract_product<T>({late, columns, early}, a.from(late_at, early_at), x.from(early_at, 0),
                      x.from(late_at, 0), threads);
  solve_by_halves(late, columns, a.from(late_at, late_at), triangle, x.from(late_at, 0), threads);
}

template <class V>
void solve_in_lanes(int size, int columns, Matrix<const V> a, Triangle triangle, V* x) {
  const int start = triangle.upper ? size - 1 : 0, direction = triangle.upper ? -1 : 1;
  for (int row = start; 0 <= row && row < size; row += direction) {
    for (int column = 0; column < columns; ++column) {
      V value = x[row * columns + column];
      for (int known = start; known != row; known += direction)
        value = fma(-a(row, known), x[known * columns + column], value);
      x[row * columns + column] = triangle.unit ? value : value / a(row, row);
    }
  }
}

}  // namespace

template <class T>
void solve_triangle(int64_t size, int64_t columns, Matrix<const T> a, Triangle triangle, Matrix<T> x,
                    Threads threads) {
  if (size == 0 || columns == 0) return;
  if (triangle.transposed) a = a.transposed();
  const int64_t strip = round_up(ceil_div(columns, kMostStrips), kStripVectors * kLanes<T>);
  if (columns <= strip || double(size) * size * columns < kLeastSharedWork / 4)
    return solve_by_halves(size, columns, a, triangle, x, threads);
  parallel_for(columns, strip, [&](int64_t begin, int64_t end) {
    solve_by_halves(size, end - begin, a, triangle, x.from(0, begin), Threads::Caller);
  });
}

template <class T>
void substitute(const Stack<T>& a, std::span<const Triangle> triangles, const Stack<int32_t>* pivots,
                const Stack<T>& b, T* solutions) {
  const int64_t size = b.rows, columns = b.columns;
  if (size <= kMostSizeInLanes && columns < kLanes<T>) {
    return for_each_bundle<T>(b.count(), [&](Bundle<T> bundle) {
      Vec<T> factors[kMostSizeInLanes * kMostSizeInLanes], x[kMostSizeInLanes * kLanes<T>];
      bundle.read(a, factors);
      bundle.read(b, x);
      if (pivots) {
        Vec<T> others[kMostSizeInLanes];
        bundle.read(*pivots, others);
        for (int step = 0; step < size; ++step) exchange_in_lanes(x, size, columns, step, others[step] - 1);
      }
      const Matrix<const Vec<T>> matrix{factors, size};
      for (const Triangle triangle : triangles)
        solve_in_lanes(size, columns, triangle.transposed ? matrix.transposed() : matrix, triangle, x);
      bundle.write(x, size * columns, solutions);
    });
  }
  for_each_matrix(b.count(), double(size) * size * (columns + kLeafSize),
                  [&](int64_t index, Threads threads) {
                    const Matrix<T> x{solutions + index * size * columns, columns};
                    copy_matrix(size, columns, b[index], x);
                    if (pivots) {
                      const Matrix<const int32_t> others = (*pivots)[index];
                      for (int64_t step = 0; step < size; ++step)
                        exchange_rows(columns, &x(step, 0), &x(others(step, 0) - 1, 0));
                    }
                    for (const Triangle triangle : triangles)
                      solve_triangle(size, columns, a[index], triangle, x, threads);
                  });
}

#define PENLIGHT_INSTANTIATE(T)                                                                  \
  template void solve_triangle(int64_t, int64_t, Matrix<const T>, Triangle, Matrix<T>, Threads); \
  template void substitute(const Stack<T>&, std::span<const Triangle>, const Stack<int32_t>*,    \
                           const Stack<T>&, T*);
PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)

}  // namespace penlight::kernels
