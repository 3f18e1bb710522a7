// The matrix exponential, in double: Padé's approximation for a halved matrix, squared as often.
#include <cmath>

#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// Degree 7, which is exact to double precision for norms under one half.
constexpr double kWeights[] = {1,         1. / 2,     3. / 26,     5. / 312,
                               5. / 3432, 1. / 11440, 1. / 308880, 1. / 17297280};
constexpr int kNotFinite = -1;

void multiply(int64_t size, const double* left, const double* right, double* out, Threads threads) {
  gemm<double>({size, size, size}, {left, size}, {right, size}, {out, size}, {}, threads);
}

// Halves `a` until its norm is small, and gives how often.
int shrink(int64_t size, double* a) {
  double norm = 0;
  for_each_vector<double>(size, [&](auto at) {
    Doubles sums{};
    for (int64_t row = 0; row < size; ++row) sums += (Doubles)magnitude_bits(at.load(a + row * size));
    norm = maximum(norm, fold_lanes(sums, [](auto x, auto y) { return maximum(x, y); }));
  });
  if (!std::isfinite(norm)) return kNotFinite;
  int exponent;
  std::frexp(norm, &exponent);
  const int halvings = std::max(exponent + 1, 0);
  const double scale = std::ldexp(1, -halvings);
  for_each_vector<double>(size * size, [&](auto at) { at.store(a, at.load(a) * scale); });
  return halvings;
}

// Replaces `a` with the approximation's numerator. `powers` has room for three matrices.
void approximate(int64_t size, double* a, double* denominator, double* powers, Threads threads) {
  double *const second = powers, *const fourth = second + size * size, *const sixth = fourth + size * size;
  multiply(size, a, a, second, threads);
  multiply(size, second, second, fourth, threads);
  multiply(size, fourth, second, sixth, threads);
  double *const even = second, *const odd_over_a = fourth, *const odd = sixth;
  for_each_vector<double>(size * size, [&](auto at) {
    const Doubles x = at.load(second), y = at.load(fourth), z = at.load(sixth);
    at.store(even, x * kWeights[2] + y * kWeights[4] + z * kWeights[6]);
    at.store(odd_over_a, x * kWeights[3] + y * kWeights[5] + z * kWeights[7]);
  });
  for (int64_t at = 0; at < size * size; at += size + 1)
    even[at] += kWeights[0], odd_over_a[at] += kWeights[1];
  multiply(size, a, odd_over_a, odd, threads);
  for_each_vector<double>(size * size, [&](auto at) {
    at.store(a, at.load(even) + at.load(odd));
    at.store(denominator, at.load(even) - at.load(odd));
  });
}

}  // namespace

template <class T>
void exponential(const Stack<T>& a, T* results) {
  const int64_t size = a.rows, area = size * size;
  // Small matrices are solved together, to fill the lanes.
  const int64_t together = size <= kMostSizeInLanes ? kLanes<double> : 1;
  const double work = 8.0 * area * size * together;
  for_each_matrix(ceil_div(a.count(), together), work, [&](int64_t part, Threads threads) {
    const int64_t first = part * together, count = std::min(together, a.count() - first);
    const Scratch<double> memory((2 * count + std::max<int64_t>(count, 3)) * area);
    const Scratch<int32_t> pivots(count * size);
    double *const numerators = memory.data(), *const others = numerators + count * area;
    double* const spare = others + count * area;
    int32_t halvings[kLanes<double>], info[kLanes<double>];
    for (int64_t at = 0; at < count; ++at) {
      copy_matrix<T, double>(size, size, a[first + at], {numerators + at * area, size});
      halvings[at] = shrink(size, numerators + at * area);
      approximate(size, numerators + at * area, others + at * area, spare, threads);
    }
    const auto stack = [&](const double* data) {
      return Stack<double>{{data, size}, size, size, {count}, {area}};
    };
    const Stack<int32_t> exchanges{{pivots.data(), 1}, size, 1, {count}, {size}};
    lu(stack(others), spare, pivots.data(), info);
    substitute(stack(spare), kTrianglesOfLu, &exchanges, stack(numerators), others);
    for (int64_t at = 0; at < count; ++at) {
      double *power = others + at * area, *next = spare;
      if (halvings[at] == kNotFinite) std::fill_n(power, area, NAN);
      for (int done = 0; done < halvings[at]; ++done) {
        multiply(size, power, power, next, threads);
        std::swap(power, next);
      }
      copy_matrix<double, T>(size, size, {power, size}, {results + (first + at) * area, size});
    }
  });
}

template void exponential(const Stack<float>&, float*);
template void exponential(const Stack<double>&, double*);

}  // namespace penlight::kernels
