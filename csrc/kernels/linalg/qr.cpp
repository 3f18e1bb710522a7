// Householder's QR, with LAPACK's signs. It works on transposes, in which each column is a contiguous row.
#include <limits>

#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// How many reflections gemm() applies at once. It affects bits.
constexpr int64_t kBlock = 32;
// Longer sums are halved, so that their error grows slowly.
constexpr int64_t kMostSummedInTurn = 2048;

template <class T>
T dot(int64_t count, const T* a, const T* b) {
  if (count > kMostSummedInTurn) {
    const int64_t half = first_half(count);
    return dot(half, a, b) + dot(count - half, a + half, b + half);
  }
  Vec<T> sum{}, other{};
  for_each_vector<T>(count, [&](auto at) { sum = std::exchange(other, fma(at.load(a), at.load(b), sum)); });
  return sum_lanes(sum + other);
}

// Leaves R's element in x[0] and the reflection's vector, whose first element is an implied 1, in the rest.
// Gives the reflection's scale.
template <class T>
T make_reflection(int64_t count, T* x) {
  using Limits = std::numeric_limits<T>;
  T squares = dot(count - 1, x + 1, x + 1);
  int exponent = 0;
  if (!(squares > Limits::min() / Limits::epsilon() && squares + x[0] * x[0] < Limits::max())) {
    if (std::all_of(x + 1, x + count, [](T value) { return value == 0; })) return 0;
    T largest = 0;
    for (int64_t at = 0; at < count; ++at) largest = std::max(largest, std::abs(x[at]));
    if (std::isfinite(largest)) std::frexp(largest, &exponent);
    for (int64_t at = 0; at < count; ++at) x[at] = std::ldexp(x[at], -exponent);
    squares = dot(count - 1, x + 1, x + 1);
  }
  const T first = x[0], image = -std::copysign(std::sqrt(squares + first * first), first);
  for_each_vector<T>(count - 1, [&](auto at) { at.store(x + 1, at.load(x + 1) / (first - image)); });
  x[0] = exponent ? std::ldexp(image, exponent) : image;
  return (image - first) / image;
}

// Reflects `count` rows of `x`, each of `length` elements.
template <class T>
void reflect(int64_t length, const T* vector, T scale, int64_t count, Matrix<T> x) {
  for (int64_t row = 0; scale != 0 && row < count; ++row) {
    T* const values = &x(row, 0);
    const T amount = -scale * (values[0] + dot(length - 1, vector + 1, values + 1));
    values[0] += amount;
    for_each_vector<T>(length - 1, [&](auto at) {
      at.store(values + 1, fma(splat(amount), at.load(vector + 1), at.load(values + 1)));
    });
  }
}

// Applies `width` reflections to `count` rows of `x`, first to last or `backwards`. The amounts by which they
// move a row solve a triangular system made of the vectors' products with each other.
template <class T>
void reflect_block(int64_t length, int64_t width, Matrix<const T> packed, const T* scales, bool backwards,
                   int64_t count, Matrix<T> x, Threads threads) {
  if (count == 0) return;
  const Scratch<T> memory(width * (length + width + count));
  const Matrix<T> vectors{memory.data(), length}, overlaps{&vectors(width, 0), width};
  const Matrix<T> amounts{&overlaps(width, 0), count};
  copy_matrix(width, length, packed, vectors);
  for (int64_t row = 0; row < width; ++row) *std::fill_n(&vectors(row, 0), row, T{0}) = 1;
  gemm<T>({width, width, length}, vectors, vectors.transposed(), overlaps, {}, threads);
  gemm<T>({width, count, length}, vectors, x.transposed(), amounts, {}, threads);
  for (int64_t row = 0; row < width; ++row) {
    for (const auto& [values, size] :
         {std::pair{&overlaps(row, 0), width}, std::pair{&amounts(row, 0), count}})
      for_each_vector<T>(size,
                         [&, start = values](auto at) { at.store(start, at.load(start) * scales[row]); });
  }
  solve_triangle<T>(width, count, overlaps, {.upper = backwards, .unit = true}, amounts, threads);
  subtract_product<T>({count, length, width}, amounts.transposed(), vectors, x, threads);
}

}  // namespace

template <class T>
void qr(const Stack<T>& a, int64_t inner, T* q, T* r) {
  const int64_t rows = a.rows, columns = a.columns, steps = std::min(rows, columns);
  const double work = double(rows + kBlock) * std::max(columns, inner) * steps;
  for_each_matrix(a.count(), work, [&](int64_t index, Threads threads) {
    const Scratch<T> memory(rows * (columns + (q ? inner : 0)) + steps);
    const Matrix<T> packed{memory.data() + steps, rows}, basis = packed.from(columns, 0);
    T* const scales = memory.data();
    copy_matrix(columns, rows, a[index].transposed(), packed);
    for (int64_t start = 0; start < steps; start += kBlock) {
      const int64_t stop = std::min(steps, start + kBlock);
      for (int64_t step = start; step < stop; ++step) {
        scales[step] = make_reflection(rows - step, &packed(step, step));
        reflect(rows - step, &packed(step, step), scales[step], stop - step - 1, packed.from(step + 1, step));
      }
      reflect_block<T>(rows - start, stop - start, packed.from(start, start), scales + start, false,
                       columns - stop, packed.from(stop, start), threads);
    }
    const Matrix<T> triangle{r + index * inner * columns, columns};
    copy_matrix<T>(steps, columns, packed.transposed(), triangle);
    for (int64_t row = 0; row < inner; ++row) std::fill_n(&triangle(row, 0), std::min(row, columns), T{0});
    if (!q) return;

    std::fill_n(basis.data, inner * rows, T{0});
    for (int64_t step = 0; step < inner; ++step) basis(step, step) = 1;
    for (int64_t start = (steps - 1) / kBlock * kBlock; start >= 0; start -= kBlock) {
      const int64_t stop = std::min(steps, start + kBlock);
      reflect_block<T>(rows - start, stop - start, packed.from(start, start), scales + start, true,
                       inner - stop, basis.from(stop, start), threads);
      for (int64_t step = stop - 1; step >= start; --step)
        reflect(rows - step, &packed(step, step), scales[step], stop - step, basis.from(step, step));
    }
    copy_matrix<T>(rows, inner, basis.transposed(), {q + index * rows * inner, inner});
  });
}

template void qr(const Stack<float>&, int64_t, float*, float*);
template void qr(const Stack<double>&, int64_t, double*, double*);

}  // namespace penlight::kernels
