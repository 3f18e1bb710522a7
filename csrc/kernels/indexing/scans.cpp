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

// Each lane has the product of kCount neighbours. Factors that lie apart must not meet sooner than those next
// to each other, or large ones would be parted from the small ones that balance them, and overflow.
template <int kCount, class T>
PENLIGHT_INLINE Doubles neighbour_products(const T* values) {
  if constexpr (kCount == 1) {
    Vec<T, kLanes<double>> given;
    std::memcpy(&given, values, sizeof given);
    return __builtin_convertvector(given, Doubles);
  } else {
    const Doubles low = neighbour_products<kCount / 2>(values);
    const Doubles high = neighbour_products<kCount / 2>(values + kCount / 2 * kLanes<double>);
    return shuffle(low, high, [](int i) { return 2 * i; }) *
           shuffle(low, high, [](int i) { return 2 * i + 1; });
  }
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
void products(Lines lines, const T* input, T* result) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const int64_t length = lines.length;
  for_each_line(lines, [=](int64_t line, int64_t start) {
    const T* values = input + start;
    Total total = 1;
    int64_t at = 0;
    if constexpr (std::is_floating_point_v<T>) {
      constexpr int kNeighbours = 8, kStep = kNeighbours * kLanes<double>;
      for (; at + kStep <= length; at += kStep) {
        Doubles parts = neighbour_products<kNeighbours>(values + at);
#pragma GCC unroll 4
        for (int count = kLanes<double>; count > 1; count /= 2)
          parts = shuffle(parts, parts, [](int i) { return 2 * i; }) *
                  shuffle(parts, parts, [](int i) { return 2 * i + 1; });
        total *= parts[0];
      }
      if (total != total) total = 1, at = 0;  // perhaps only a stretch overflowed, after a zero
    }
    for (; at < length; ++at) total *= values[at];
    result[line] = total;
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

template void products(Lines, const float*, float*);
template void products(Lines, const double*, double*);
template void products(Lines, const int64_t*, int64_t*);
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
