#include "kernels/indexing/scans.h"

#include "core/thread_pool.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 13;

// Calls `body(line, start)`, where `start` is the index of the line's first element.
template <class Body>
void for_each_line(Lines lines, const Body& body) {
  parallel_for(lines.count, kGrain / lines.length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) body(line, line * lines.length);
  });
}

template <bool kLargest, class T>
void hold_records(const T* values, int64_t length, T* extremes, int64_t* indices) {
  T record = values[0];
  for (int64_t at = 0, holder = 0; at < length; ++at) {
    const T value = values[at];
    if ((kLargest ? value >= record : value <= record) || value != value) [[unlikely]]
      record = value, holder = at;
    extremes[at] = record, indices[at] = holder;
  }
}

template <class T>
using ProductOf = std::conditional_t<std::is_integral_v<T>, T, double>;

constexpr int kChains = 4, kFactorsAtOnce = kChains * kLanes<double>;

template <class T>
double product_by_lanes(const T* values, int64_t count) {
  Doubles chains[kChains] = {splat(1.), splat(1.), splat(1.), splat(1.)};
  for (const T* end = values + count; values < end; values += kFactorsAtOnce) {
#pragma GCC unroll 2
    for (int chain = 0; chain < kChains; chain += 2) {
      const T* from = values + chain * kLanes<double>;
      if constexpr (std::is_same_v<T, double>) {
        chains[chain] *= load(from), chains[chain + 1] *= load(from + kLanes<double>);
      } else {
        const auto wide = __builtin_convertvector(load(from), Vec<double, kLanes<float>>);
        Doubles halves[2];
        std::memcpy(halves, &wide, sizeof halves);
        chains[chain] *= halves[0], chains[chain + 1] *= halves[1];
      }
    }
  }
  return fold_lanes(chains[0] * chains[1] * (chains[2] * chains[3]), [](auto a, auto b) { return a * b; });
}

// Lanes part large factors from the small neighbours that balance them. So a block whose product leaves the
// range is taken again in order, unless the total has already left it that way.
template <class T>
T line_product(const T* values, int64_t length) {
  constexpr int64_t kBlock = 1024;
  ProductOf<T> total = 1;
  for (const T* end = values + length; values < end;) {
    int64_t count = std::min<int64_t>(kBlock, end - values);
    if constexpr (std::is_floating_point_v<T>) {
      if (count >= kFactorsAtOnce) {
        count -= count % kFactorsAtOnce;
        const double block = product_by_lanes(values, count);
        if (std::isnormal(block) || std::abs(block) == std::abs(total)) {
          total *= block, values += count;
          continue;
        }
      }
    }
    for (; count > 0; --count) total *= *values++;
  }
  return total;
}

// The sum so far is exp(peak) (1 + rest).
template <class T>
void log_running_sum(const T* values, int64_t length, T* result) {
  constexpr int64_t kBlock = 256;
  double peaks[kBlock], terms[kBlock], gaps[kBlock], peak = -INFINITY, rest = -1;
  for (int64_t first = 0; first < length; first += kBlock) {
    const int64_t count = std::min(kBlock, length - first);
    for (int64_t at = 0; at < count; ++at) {
      const double value = values[first + at];
      gaps[at] = value == peak ? 0 : value - peak;  // equal infinities have no difference
      peaks[at] = peak = std::max(peak, value);
    }
    for_each_vector<double>(count, [&](auto at) { at.store(terms, exp(-absolute(at.load(gaps)))); });
    for (int64_t at = 0; at < count; ++at)
      terms[at] = rest = gaps[at] > 0 ? (rest + 1) * terms[at] : rest + terms[at];
    for_each_vector<double>(count, [&](auto at) { at.store(terms, at.load(peaks) + log1p(at.load(terms))); });
    std::copy_n(terms, count, result + first);
  }
}

}  // namespace

template <class T>
void products(const Axis& axis, const T* input, T* result) {
  constexpr int64_t kColumns = 512;
  const int64_t length = axis.length, inner = axis.inner, strips = ceil_div(inner, kColumns);
  const int64_t grain = 4 * kGrain / (length * std::min(inner, kColumns));
  parallel_for(axis.outer * strips, grain, [=](int64_t task, int64_t end) {
    if (inner == 1) {
      for (; task < end; ++task) result[task] = line_product(input + task * length, length);
    }
    for (; task < end; ++task) {
      const int64_t outer = task / strips, column = task % strips * kColumns;
      const int64_t width = std::min(kColumns, inner - column);
      ProductOf<T> totals[kColumns];
      std::fill_n(totals, width, 1);
      const T* from = input + outer * length * inner + column;
      for (int64_t row = 0; row < length; ++row, from += inner) {
#pragma omp simd
        for (int64_t at = 0; at < width; ++at) totals[at] *= from[at];
      }
      std::copy_n(totals, width, result + outer * inner + column);
    }
  });
}

template <class T>
void records(Lines lines, bool largest, const T* input, T* extremes, int64_t* indices) {
  for_each_line(lines, [=](int64_t, int64_t start) {
    (largest ? hold_records<true, T> : hold_records<false, T>)(input + start, lines.length, extremes + start,
                                                               indices + start);
  });
}

template <class T>
void log_running_sums(Lines lines, const T* input, T* result) {
  for_each_line(
      lines, [=](int64_t, int64_t start) { log_running_sum(input + start, lines.length, result + start); });
}

template <class T>
void products_of_others(Lines lines, const T* input, T* result) {
  for_each_line(lines, [=](int64_t, int64_t start) {
    const int64_t end = start + lines.length;
    double before = 1, after = 1;
    for (int64_t at = start; at < end; before *= input[at++]) result[at] = before;
    for (int64_t at = end - 1; at >= start; after *= input[at--]) result[at] *= after;
  });
}

template <class T>
void carry_back(Lines lines, const T* terms, const T* factors, T* result) {
  for_each_line(lines, [=](int64_t line, int64_t start) {
    int64_t at = start + lines.length - 1;
    double total = result[at] = terms[at];
    while (--at >= start) result[at] = total = terms[at] + factors[at - line] * total;
  });
}

template void products(const Axis&, const float*, float*);
template void products(const Axis&, const double*, double*);
template void products(const Axis&, const int64_t*, int64_t*);
template void records(Lines, bool, const float*, float*, int64_t*);
template void records(Lines, bool, const double*, double*, int64_t*);
template void records(Lines, bool, const int64_t*, int64_t*, int64_t*);
template void log_running_sums(Lines, const float*, float*);
template void log_running_sums(Lines, const double*, double*);
template void products_of_others(Lines, const float*, float*);
template void products_of_others(Lines, const double*, double*);
template void carry_back(Lines, const float*, const float*, float*);
template void carry_back(Lines, const double*, const double*, double*);

}  // namespace penlight::kernels
