// Bunch and Kaufman's factorisation, in double. It keeps the transpose of the lower triangle, in which each
// column is a contiguous row.
#include <atomic>
#include <cmath>

#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// (1 + sqrt(17)) / 8, which gives the least bound on the growth of elements.
constexpr double kPivotRatio = 0.6403882032022076;

// The width of the next block of D, and the row to bring to its last place.
std::pair<int, int64_t> choose_pivot(int64_t size, Matrix<double> a) {
  if (size == 1) return {1, 0};
  const int64_t row =
      std::ranges::max_element(&a(0, 1), &a(0, size), {}, [](double x) { return std::abs(x); }) - a.data;
  const double corner = std::abs(a(0, 0)), below = std::abs(a(0, row));
  if (!(corner < kPivotRatio * below)) return {1, 0};
  double across = 0;
  for (int64_t at = 0; at < row; ++at) across = std::max(across, std::abs(a(at, row)));
  for (int64_t at = row + 1; at < size; ++at) across = std::max(across, std::abs(a(row, at)));
  if (corner >= kPivotRatio * below * (below / across)) return {1, 0};
  return {std::abs(a(row, row)) >= kPivotRatio * across ? 1 : 2, row};
}

// Exchanges two rows, and the same two columns.
void exchange(int64_t size, Matrix<double> a, int64_t low, int64_t high) {
  if (low == high) return;
  for (int64_t at = 0; at < low; ++at) std::swap(a(at, low), a(at, high));
  for (int64_t at = low + 1; at < high; ++at) std::swap(a(low, at), a(at, high));
  std::swap(a(low, low), a(high, high));
  exchange_rows(size - high - 1, &a(low, high + 1), &a(high, high + 1));
}

void eliminate(int64_t size, Matrix<double> a, int width) {
  for (int64_t row = width; row < size; ++row) {
    double *const values = &a(row, row), *const first = &a(0, row), *const second = &a(width - 1, row);
    double one, two;
    if (width == 1) {
      one = two = *first / a(0, 0);
      for_each_vector<double>(size - row,
                              [=](auto at) { at.store(values, at.load(values) - one * at.load(first)); });
    } else {
      const double b = a(0, 1), top = a(0, 0) / b, bottom = a(1, 1) / b, divisor = top * a(1, 1) - b;
      one = (bottom * *first - *second) / divisor, two = (top * *second - *first) / divisor;
      for_each_vector<double>(size - row, [=](auto at) {
        at.store(values, at.load(values) - (one * at.load(first) + two * at.load(second)));
      });
    }
    *first = one, *second = two;
  }
}

}  // namespace

template <class T>
bool ldl(const Stack<T>& a, T* packed, int32_t* pivots, int32_t* info) {
  const int64_t size = a.rows;
  std::atomic<bool> finite = true;
  for_each_matrix(a.count(), double(size + kLeafSize) * size * size, [&](int64_t index, Threads) {
    const Scratch<double> memory(size * size);
    const Matrix<double> upper{memory.data(), size};
    copy_matrix<T, double>(size, size, a[index].transposed(), upper);
    for (int64_t row = 0; row < size; ++row) std::fill_n(&upper(row, 0), row, 0.0);
    info[index] = 0;
    for (int64_t step = 0; step < size;) {
      const Matrix<double> rest = upper.from(step, step);
      const auto [width, row] = choose_pivot(size - step, rest);
      exchange(size - step, rest, width - 1, row);
      std::fill_n(pivots + index * size + step, width, (width == 1 ? 1 : -1) * (step + row + 1));
      if (width == 2 || rest(0, 0) != 0) {
        eliminate(size - step, rest, width);
      } else if (!info[index]) {
        info[index] = step + 1;
      }
      step += width;
    }
    if (!std::all_of(upper.data, &upper(size, 0), [](double value) { return std::isfinite(value); }))
      finite = false;
    copy_matrix<double, T>(size, size, upper.transposed(), {packed + index * size * size, size});
  });
  return finite;
}

template bool ldl(const Stack<float>&, float*, int32_t*, int32_t*);
template bool ldl(const Stack<double>&, double*, int32_t*, int32_t*);

}  // namespace penlight::kernels
