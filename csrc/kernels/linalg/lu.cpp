// Gaussian elimination with row exchanges. Its innermost steps round each product before they subtract it,
// so that a row which is a multiple of another usually leaves an exact zero.
#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// The first of the largest. Zeros follow the column for a vector's length.
template <class T>
int64_t find_pivot(const T* column, int64_t count) {
  auto best = magnitude_bits(Vec<T>{}), where = best, indices = lane_indices<T>();
  for (int64_t at = 0; at < count; at += kLanes<T>, indices += kLanes<T>) {
    const auto sizes = magnitude_bits(load(column + at));
    where = sizes > best ? indices : where;
    best = sizes > best ? sizes : best;
  }
  const auto largest = fold_lanes(best, [](auto a, auto b) { return a > b ? a : b; });
  return fold_lanes(best == largest ? where : indices, [](auto a, auto b) { return a < b ? a : b; });
}

template <class T>
struct Elimination {
  int64_t rows, columns;
  Matrix<T> a;
  int32_t* pivots;
  Threads threads;
  int64_t pitch = (ceil_div(rows, kLanes<T>) + 1) * kLanes<T>;
  Scratch<T> memory{kLeafSize * pitch};

  // On a copy whose columns are contiguous.
  void factor_leaf(int64_t start, int width) const {
    const int64_t height = rows - start;
    const Matrix<T> panel{memory.data(), 1, pitch};
    copy_matrix<T>(width, height, a.from(start, start).transposed(), panel.transposed());
    for (int column = 0; column < width; ++column) store(&panel(height, column), Vec<T>{});
    for (int step = 0; step < width; ++step) {
      const int64_t other = step + find_pivot(&panel(step, step), height - step);
      pivots[start + step] = start + other + 1;
      exchange_rows(columns, &a(start + step, 0), &a(start + other, 0));
      T top[kLeafSize];
      for (int column = 0; column < width; ++column) {
        top[column] = std::exchange(panel(other, column), panel(step, column));
        panel(step, column) = top[column];
      }
      const T divisor = top[step] == 0 ? 1 : top[step];
      for (int64_t at = (step + 1) / kLanes<T> * kLanes<T>; at < height; at += kLanes<T>) {
        const auto indices = lane_indices<T>() + int32_t(at);
        const auto below = (indices > step) & (indices < int32_t(height));
        const Vec<T> held = load(&panel(at, step)), factors = held / divisor;
        store(&panel(at, step), below ? factors : held);
        for (int column = step + 1; column < width; ++column) {
          const Vec<T> values = load(&panel(at, column));
          store(&panel(at, column), below ? values - factors * top[column] : values);
        }
      }
    }
    copy_matrix<T>(height, width, panel, a.from(start, start));
  }

  // Finishes the rows of `width` factored columns, over the `count` columns after them.
  void solve_beside(int64_t start, int64_t width, int64_t count) const {
    solve_triangle<T>(width, count, a.from(start, start), {.upper = false, .unit = true},
                      a.from(start, start + width), threads);
  }

  void factor(int64_t start, int64_t width) const {
    if (width <= kLeafSize) return factor_leaf(start, width);
    const int64_t half = first_half(width), middle = start + half;
    factor(start, half);
    solve_beside(start, half, width - half);
    subtract_product<T>({rows - middle, width - half, half}, a.from(middle, start), a.from(start, middle),
                        a.from(middle, middle), threads);
    factor(middle, width - half);
  }
};

template <class V>
V factor_in_lanes(int rows, int columns, V* matrix, V* pivots) {
  using T = ElementOf<V>;
  const Matrix<V> a{matrix, columns};
  V info{};
  for (int step = 0; step < std::min(rows, columns); ++step) {
    auto best = magnitude_bits(a(step, step));
    V other = splat(T(step));
    for (int row = step + 1; row < rows; ++row) {
      const auto size = magnitude_bits(a(row, step));
      other = size > best ? splat(T(row)) : other;
      best = size > best ? size : best;
    }
    pivots[step] = other + 1;
    exchange_in_lanes(matrix, rows, columns, step, other);
    info = info != 0 ? info : a(step, step) == 0 ? splat(T(step + 1)) : V{};
    const V divisor = a(step, step) == 0 ? splat(T(1)) : a(step, step);
    for (int row = step + 1; row < rows; ++row) {
      const V factor = a(row, step) /= divisor;
      for (int column = step + 1; column < columns; ++column) a(row, column) -= factor * a(step, column);
    }
  }
  return info;
}

}  // namespace

template <class T>
void lu(const Stack<T>& a, T* packed, int32_t* pivots, int32_t* info) {
  const int64_t rows = a.rows, columns = a.columns, steps = std::min(rows, columns);
  if (std::max(rows, columns) <= kMostSizeInLanes) {
    return for_each_bundle<T>(a.count(), [&](Bundle<T> bundle) {
      Vec<T> matrix[kMostSizeInLanes * kMostSizeInLanes], others[kMostSizeInLanes];
      bundle.read(a, matrix);
      const Vec<T> failures = factor_in_lanes(rows, columns, matrix, others);
      bundle.write(matrix, rows * columns, packed);
      bundle.write(others, steps, pivots);
      bundle.write(&failures, 1, info);
    });
  }
  for_each_matrix(a.count(), double(rows) * columns * steps, [&](int64_t index, Threads threads) {
    const Matrix<T> matrix{packed + index * rows * columns, columns};
    copy_matrix(rows, columns, a[index], matrix);
    const Elimination<T> elimination{rows, columns, matrix, pivots + index * steps, threads};
    elimination.factor(0, steps);
    elimination.solve_beside(0, steps, columns - steps);
    int64_t step = 0;
    while (step < steps && matrix(step, step) != 0) ++step;
    info[index] = step < steps ? step + 1 : 0;
  });
}

template void lu(const Stack<float>&, float*, int32_t*, int32_t*);
template void lu(const Stack<double>&, double*, int32_t*, int32_t*);

}  // namespace penlight::kernels
