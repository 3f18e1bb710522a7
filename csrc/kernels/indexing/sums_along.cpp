#include "kernels/indexing/sums_along.h"

#include <functional>

#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 14;
constexpr int64_t kColumns = 256;  // of running totals that are kept at once
constexpr int kLinesAtOnce = 4;    // that share the reading of a matrix

// For the last dimension, where a slice is one element.
template <int kLines, class T>
void blend_lines(const Blend<T>& matrix, int64_t length, int64_t rows, const T* input, T* result) {
  for (int64_t row = 0; row < rows; ++row) {
    T totals[kLines] = {};
    for (const auto [position, weight] : matrix[row]) {
#pragma GCC unroll 4
      for (int line = 0; line < kLines; ++line) totals[line] += weight * input[line * length + position];
    }
#pragma GCC unroll 4
    for (int line = 0; line < kLines; ++line) result[line * rows + row] = totals[line];
  }
}

// Adds the same terms in the same order as blend_lines(), two at a time.
template <class T>
void blend_slice(const Blend<T>& matrix, int64_t row, int64_t width, const T* input, T* __restrict totals) {
  std::fill_n(totals, width, 0);
  auto terms = matrix[row];
  for (; terms.size() >= 2; terms = terms.subspan(2)) {
    const T *first = input + terms[0].position * width, *second = input + terms[1].position * width;
    const T a = terms[0].weight, b = terms[1].weight;
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) totals[at] = totals[at] + a * first[at] + b * second[at];
  }
  for (const auto& term : terms) {
    const T *slice = input + term.position * width, weight = term.weight;
#pragma omp simd
    for (int64_t at = 0; at < width; ++at) totals[at] += weight * slice[at];
  }
}

template <class T, class Combine>
void run_totals(const Axis& axis, int identity, Combine combine, const T* input, T* result) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const int64_t length = axis.length, inner = axis.inner, blocks = ceil_div(inner, kColumns);
  const int64_t work = length * std::min(inner, kColumns);
  parallel_for(axis.outer * blocks, kGrain / work, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t column = block % blocks * kColumns, width = std::min(kColumns, inner - column);
      const T* from = input + block / blocks * length * inner + column;
      T* to = result + (from - input);
      if (inner == 1) {
        Total total = identity;
        for (int64_t at = 0; at < length; ++at) to[at] = total = combine(total, from[at]);
        continue;
      }
      if (inner == 2) {  // as for complex numbers
        Total first = identity, second = identity;
        for (int64_t at = 0; at < 2 * length; at += 2) {
          to[at] = first = combine(first, from[at]);
          to[at + 1] = second = combine(second, from[at + 1]);
        }
        continue;
      }
      Total totals[kColumns];
      std::fill_n(totals, width, identity);
      for (int64_t row = 0; row < length; ++row, from += inner, to += inner) {
#pragma omp simd
        for (int64_t at = 0; at < width; ++at) to[at] = totals[at] = combine(totals[at], from[at]);
      }
    }
  });
}

}  // namespace

template <class T>
void running(Running what, const Axis& axis, const T* input, T* result) {
  if (what == Running::Sum) return run_totals(axis, 0, std::plus{}, input, result);
  run_totals(axis, 1, std::multiplies{}, input, result);
}

template <class T>
void blend(const Axis& axis, const Blend<T>& matrix, const T* input, T* result) {
  const int64_t length = axis.length, inner = axis.inner, rows = matrix.rows();
  if (inner == 1) {
    const int64_t grain = round_up(ceil_div(kGrain, rows + matrix.terms.size()), kLinesAtOnce);
    return parallel_for(axis.outer, grain, [&](int64_t line, int64_t end) {
      for (; line + kLinesAtOnce <= end; line += kLinesAtOnce)
        blend_lines<kLinesAtOnce>(matrix, length, rows, input + line * length, result + line * rows);
      for (; line < end; ++line)
        blend_lines<1>(matrix, length, rows, input + line * length, result + line * rows);
    });
  }
  parallel_for(axis.outer * rows, kGrain / inner, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at)
      blend_slice(matrix, at % rows, inner, input + at / rows * length * inner, result + at * inner);
  });
}

template void running(Running, const Axis&, const float*, float*);
template void running(Running, const Axis&, const double*, double*);
template void running(Running, const Axis&, const int64_t*, int64_t*);
template void blend(const Axis&, const Blend<float>&, const float*, float*);
template void blend(const Axis&, const Blend<double>&, const double*, double*);

}  // namespace penlight::kernels
