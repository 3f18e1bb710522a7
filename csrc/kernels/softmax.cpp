#include "kernels/softmax.h"

#include "kernels/accumulate.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

// What an element costs, in plain reads, with an exponential and without.
constexpr int kExpCost = 6, kPlainCost = 3;
// Along an outer dimension, columns are taken in strips that stay in L2 between the passes.
constexpr int64_t kWidestStrip = 256, kStripElements = 64 << 10;

// A NaN may be missed here, but it reaches the sum and from there every result.
template <class T>
[[gnu::noinline]] Vec<T> row_peaks(const T* x, int rows, int64_t length) {
  return fold_rows<Larger, T>(rows, [&](int row) PENLIGHT_LAMBDA {
    const auto element = [&](auto at) PENLIGHT_LAMBDA { return at.load(x + row * length); };
    return accumulate<Larger>(identity<Larger, T>(), 0, length, element);
  });
}

// Sums exp(x - peak) over each row, and if `kKeep` keeps the terms in `weights`, whose rows lie `stride`
// apart.
template <bool kKeep, class T>
[[gnu::noinline]] Vec<T> row_totals(const T* x, int rows, int64_t length, Vec<T> peaks, T* weights = nullptr,
                                    int64_t stride = 0) {
  return fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
    const Vec<T> peak = splat(peaks[row]);
    return accumulate_row<Add, T>(length, [&](auto at) PENLIGHT_LAMBDA {
      const Vec<T> shifted = at.load(x + row * length) - peak;
      // A subnormal term adds nothing to the sum, but as a result it has a finite logarithm.
      const Vec<T> weight = kKeep ? exp(shifted) : exp_nonpositive(shifted);
      if constexpr (kKeep) at.store(weights + row * stride, weight);
      return weight;
    });
  });
}

template <class T>
void softmax_rows(const T* x, int rows, int64_t length, T* y) {
  // Short rows wait in aligned memory, where the load of one never stalls on the masked store of its
  // neighbour.
  constexpr int64_t kRoom = kBatchBytes / sizeof(T) + kLanes<T> * kLanes<T>;
  alignas(kVectorBytes) T waiting[kRoom];
  const int64_t stride = round_up(length, kLanes<T>);
  T* weights = rows * stride <= kRoom ? waiting : y;
  const int64_t step = weights == y ? length : stride;
  const Vec<T> scales = 1 / row_totals<true>(x, rows, length, row_peaks(x, rows, length), weights, step);
  for (int row = 0; row < rows; ++row, weights += step, y += length) {
    const T scale = scales[row];
    for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA { at.store(y, at.load(weights) * scale); });
  }
}

template <class T>
void log_softmax_rows(const T* x, int rows, int64_t length, T* y) {
  const Vec<T> peaks = row_peaks(x, rows, length);
  const Vec<T> logs = log(row_totals<false, T>(x, rows, length, peaks));
  for (int row = 0; row < rows; ++row, x += length, y += length) {
    // Adding the two first would lose the logarithm beside a large peak.
    const T peak = peaks[row], log_total = logs[row];
    for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA { at.store(y, at.load(x) - peak - log_total); });
  }
}

template <bool kLog, class V>
PENLIGHT_INLINE V gradient_term(V grad, V result) {
  return kLog ? grad : grad * result;
}

template <bool kLog, class V>
PENLIGHT_INLINE V input_gradient(V grad, V result, V total) {
  return kLog ? fma(exp_nonpositive(result), -total, grad) : result * (grad - total);
}

template <bool kLog, class T>
void backward_rows(const T* grad, const T* y, int rows, int64_t length, T* out) {
  const Vec<T> totals = fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
    return accumulate_row<Add, T>(length, [&](auto at) PENLIGHT_LAMBDA {
      return gradient_term<kLog>(at.load(grad + row * length), at.load(y + row * length));
    });
  });
  for (int row = 0; row < rows; ++row, grad += length, y += length, out += length) {
    const Vec<T> total = splat(totals[row]);
    for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA {
      at.store(out, input_gradient<kLog>(at.load(grad), at.load(y), total));
    });
  }
}

// Calls `body(offset, width)` for strips of columns on all threads.
template <class T, class Body>
void parallel_strips(const Axis& axis, int cost, const Body& body) {
  const int64_t fitting = round_up(ceil_div(kStripElements, axis.length), kLanes<T>);
  const int64_t strip = std::min({axis.inner, kWidestStrip, fitting}), strips = ceil_div(axis.inner, strip);
  const int64_t grain = kChunkElements / (axis.length * round_up(strip, kLanes<T>) * cost);
  parallel_for(axis.outer * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * strip;
      body(task / strips * axis.length * axis.inner + column, std::min(strip, axis.inner - column));
    }
  });
}

template <class T>
void softmax_columns(const T* x, int64_t length, int64_t stride, int64_t width, bool logarithm, T* y) {
  alignas(kVectorBytes) T peaks[kWidestStrip], totals[kWidestStrip];
  clear_columns<Larger>(peaks, width);
  accumulate_columns<Larger>(peaks, length, width,
                             [&](int64_t row, auto at) PENLIGHT_LAMBDA { return at.load(x + row * stride); });
  clear_columns<Add>(totals, width);
  accumulate_columns<Add>(totals, length, width, [&](int64_t row, auto at) PENLIGHT_LAMBDA {
    const Vec<T> shifted = at.load(x + row * stride) - load(peaks + at.index);
    const Vec<T> weight = logarithm ? exp_nonpositive(shifted) : exp(shifted);
    at.store(y + row * stride, logarithm ? shifted : weight);
    return weight;
  });
  for (int64_t column = 0; column < width; column += kLanes<T>) {
    store(totals + column, logarithm ? log(load(totals + column)) : 1 / load(totals + column));
  }
  for (int64_t row = 0; row < length; ++row, y += stride) {
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
      at.store(y, logarithm ? at.load(y) - load(totals + at.index) : at.load(y) * load(totals + at.index));
    });
  }
}

template <bool kLog, class T>
void backward_columns(const T* grad, const T* y, int64_t length, int64_t stride, int64_t width, T* out) {
  alignas(kVectorBytes) T totals[kWidestStrip];
  clear_columns<Add>(totals, width);
  accumulate_columns<Add>(totals, length, width, [&](int64_t row, auto at) PENLIGHT_LAMBDA {
    return gradient_term<kLog>(at.load(grad + row * stride), at.load(y + row * stride));
  });
  for (int64_t row = 0; row < length; ++row, grad += stride, y += stride, out += stride) {
    for_each_vector<T>(width, [&](auto at) PENLIGHT_LAMBDA {
      at.store(out, input_gradient<kLog>(at.load(grad), at.load(y), load(totals + at.index)));
    });
  }
}

template <bool kLog, class T>
void backward(const Axis& axis, const T* grad, const T* y, T* out) {
  constexpr int kCost = kLog ? kExpCost : kPlainCost;
  if (axis.inner > 1) {
    return parallel_strips<T>(axis, kCost, [&](int64_t offset, int64_t width) {
      backward_columns<kLog>(grad + offset, y + offset, axis.length, axis.inner, width, out + offset);
    });
  }
  parallel_batches<T>(axis.outer, axis.length, kCost, [&](int64_t first, int rows) {
    const int64_t offset = first * axis.length;
    backward_rows<kLog>(grad + offset, y + offset, rows, axis.length, out + offset);
  });
}

}  // namespace

template <class T>
void softmax(const Axis& axis, bool logarithm, const T* input, T* result) {
  if (axis.inner > 1) {
    return parallel_strips<T>(axis, kExpCost, [&](int64_t offset, int64_t width) {
      softmax_columns(input + offset, axis.length, axis.inner, width, logarithm, result + offset);
    });
  }
  parallel_batches<T>(axis.outer, axis.length, kExpCost, [&](int64_t first, int rows) {
    const int64_t offset = first * axis.length;
    (logarithm ? log_softmax_rows<T> : softmax_rows<T>)(input + offset, rows, axis.length, result + offset);
  });
}

template <class T>
void softmax_backward(const Axis& axis, bool logarithm, const T* grad, const T* result, T* grad_input) {
  (logarithm ? backward<true, T> : backward<false, T>)(axis, grad, result, grad_input);
}

template <class T>
void softmax_statistics(int64_t rows, int64_t length, const T* input, T* peaks, T* totals, T* weights) {
  parallel_batches<T>(rows, length, kExpCost, [&](int64_t first, int count) {
    const T* x = input + first * length;
    const Vec<T> batch_peaks = row_peaks(x, count, length);
    const Vec<T> batch_totals =
        weights ? row_totals<true>(x, count, length, batch_peaks, weights + first * length, length)
                : row_totals<false, T>(x, count, length, batch_peaks);
    store_first(peaks + first, batch_peaks, count);
    store_first(totals + first, batch_totals, count);
  });
}

template <class T>
void cross_entropy_backward(int64_t rows, int64_t length, const T* weights, const T* totals,
                            const int64_t* targets, const T* scales, T* grad_input) {
  parallel_for(rows, kChunkElements / (length * kPlainCost), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* from = weights + row * length;
      T* to = grad_input + row * length;
      if (targets[row] < 0) {
        std::fill_n(to, length, T{0});
        continue;
      }
      const T factor = scales[row] / totals[row];
      for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA { at.store(to, at.load(from) * factor); });
      to[targets[row]] = from[targets[row]] * factor - scales[row];
    }
  });
}

#define PENLIGHT_INSTANTIATE(T)                                              \
  template void softmax(const Axis&, bool, const T*, T*);                    \
  template void softmax_backward(const Axis&, bool, const T*, const T*, T*); \
  template void softmax_statistics(int64_t, int64_t, const T*, T*, T*, T*);  \
  template void cross_entropy_backward(int64_t, int64_t, const T*, const T*, const int64_t*, const T*, T*);

PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)

}  // namespace penlight::kernels
