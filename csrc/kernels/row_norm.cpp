// LayerNorm and RMSNorm. A batch of rows comes from memory once, and the later passes find it in L1.
#include <cmath>
#include <limits>

#include "core/memory.h"
#include "kernels/accumulate.h"
#include "kernels/normalization.h"
#include "kernels/reduce.h"

namespace penlight::kernels {
namespace {

// What an element costs, in plain reads.
constexpr int kForwardCost = 3, kBackwardCost = 5;
// Each chunk of the backward pass writes a row of partial sums for each parameter; this bounds their share.
constexpr int64_t kFewestChunkRows = 16;

template <class T, class At>
PENLIGHT_INLINE Vec<T> times_weight(Vec<T> x, const T* weight, At at) {
  return weight ? x * at.load(weight) : x;
}

template <class T>
Moments<T> from_row(Moments<T> moments, int64_t row) {
  return moments.mean ? Moments<T>{moments.mean + row, moments.scale + row} : moments;
}

template <class T>
void normalize_batch(const RowShape& shape, int rows, const T* x, Affine<T> affine, T eps, T* y,
                     Moments<T> moments);

// Takes a row whose sums overflowed again, divided by a power of two. False if that was not the trouble.
template <class T>
[[gnu::noinline]] bool normalize_huge_row(const RowShape& shape, const T* x, Affine<T> affine, T eps, T* y,
                                          Moments<T> moments) {
  T peak = 0;
  for (int64_t at = 0; at < shape.length; ++at) {
    if (!std::isfinite(x[at])) return false;
    peak = std::max(peak, std::abs(x[at]));
  }
  if (peak < 2) return false;
  const T unit = std::ldexp(T{1}, std::ilogb(peak));
  for (int64_t at = 0; at < shape.length; ++at) y[at] = x[at] / unit;
  normalize_batch(shape, 1, y, affine, std::max(eps / unit / unit, std::numeric_limits<T>::min()), y,
                  moments);
  if (moments.mean) {
    *moments.mean *= unit;
    *moments.scale /= unit;
  }
  return true;
}

template <class T>
void normalize_batch(const RowShape& shape, int rows, const T* x, Affine<T> affine, T eps, T* y,
                     Moments<T> moments) {
  const int64_t length = shape.length;
  Vec<T> means{};
  if (shape.centred) {
    means = fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
      return accumulate_row<Add, T>(length,
                                    [&](auto at) PENLIGHT_LAMBDA { return at.load(x + row * length); });
    });
    means /= T(length);
  }
  const Vec<T> squares = fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
    const T mean = means[row];
    return accumulate_row<Add, T>(length, [&](auto at) PENLIGHT_LAMBDA {
      const Vec<T> centred = at.load(x + row * length) - mean;
      return centred * centred;
    });
  });
  const Vec<T> scales = 1 / square_root(squares / T(length) + eps);
  if (moments.mean) {
    store_first(moments.mean, means, rows);
    store_first(moments.scale, scales, rows);
  }
  for (int row = 0; row < rows; ++row, x += length, y += length) {
    const T mean = means[row], scale = scales[row];
    if (!(scale > 0) && normalize_huge_row(shape, x, affine, eps, y, from_row(moments, row))) continue;
    for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA {
      const Vec<T> scaled = times_weight((at.load(x) - mean) * scale, affine.weight, at);
      at.store(y, affine.bias ? scaled + at.load(affine.bias) : scaled);
    });
  }
}

template <class T>
void input_gradient(const RowShape& shape, int rows, const T* grad, const T* x, const T* weight,
                    Moments<const T> moments, T* out) {
  const int64_t length = shape.length;
  const Vec<T> products = fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
    const T mean = moments.mean[row];
    return accumulate_row<Add, T>(length, [&](auto at) PENLIGHT_LAMBDA {
      return times_weight(at.load(grad + row * length), weight, at) * (at.load(x + row * length) - mean);
    });
  });
  Vec<T> sums{};
  if (shape.centred) {
    sums = fold_rows<Add, T>(rows, [&](int row) PENLIGHT_LAMBDA {
      return accumulate_row<Add, T>(length, [&](auto at) PENLIGHT_LAMBDA {
        return times_weight(at.load(grad + row * length), weight, at);
      });
    });
  }
  const Vec<T> scales = load_first(moments.scale, rows);
  const Vec<T> slopes = products * scales * scales / T(-length), shifts = sums / T(length);
  for (int row = 0; row < rows; ++row, grad += length, x += length, out += length) {
    const T mean = moments.mean[row], scale = scales[row], shift = shifts[row];
    const Vec<T> slope = splat(slopes[row]);
    for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA {
      at.store(out, fma(at.load(x) - mean, slope, times_weight(at.load(grad), weight, at) - shift) * scale);
    });
  }
}

// Adds the rows' parts of the gradients of weight and bias to `sums`: one padded row of each.
template <class T>
void add_parameter_gradients(int64_t length, int rows, const T* grad, const T* x, Moments<const T> moments,
                             T* sums) {
  T* bias_sums = sums + round_up(length, kLanes<T>);
  for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA {
    Vec<T> of_weight{}, of_bias{};
    for (int row = 0; row < rows; ++row) {
      const Vec<T> upstream = at.load(grad + row * length);
      of_weight =
          fma(upstream, (at.load(x + row * length) - moments.mean[row]) * moments.scale[row], of_weight);
      of_bias += upstream;
    }
    store(sums + at.index, load(sums + at.index) + of_weight);
    store(bias_sums + at.index, load(bias_sums + at.index) + of_bias);
  });
}

}  // namespace

template <class T>
void row_norm(const RowShape& shape, const T* input, Affine<T> affine, double eps, T* result,
              Moments<T> moments) {
  parallel_batches<T>(shape.rows, shape.length, kForwardCost, [&](int64_t first, int rows) {
    const int64_t offset = first * shape.length;
    normalize_batch<T>(shape, rows, input + offset, affine, eps, result + offset, from_row(moments, first));
  });
}

template <class T>
void row_norm_backward(const RowShape& shape, const T* grad, const T* input, const T* weight,
                       Moments<const T> moments, NormGradients<T> gradients) {
  const int64_t length = shape.length, padded = round_up(length, kLanes<T>);
  const int batch = batch_rows<T>(2 * length);
  const int64_t grain =
      round_up(std::max(kFewestChunkRows, kChunkElements / (padded * kBackwardCost)), batch);
  const int64_t chunks = ceil_div(shape.rows, grain),
                width = gradients.weight || gradients.bias ? 2 * padded : 0;
  Scratch<T> partial_sums((chunks + 1) * width);
  parallel_for(shape.rows, grain, [&](int64_t begin, int64_t end) {
    T* sums = partial_sums.data() + begin / grain * width;
    clear_columns<Add>(sums, width);
    for (int64_t first = begin; first < end; first += batch) {
      const int rows = std::min<int64_t>(batch, end - first);
      const int64_t offset = first * length;
      const Moments<const T> own = from_row(moments, first);
      if (gradients.input) {
        input_gradient(shape, rows, grad + offset, input + offset, weight, own, gradients.input + offset);
      }
      if (width) add_parameter_gradients(length, rows, grad + offset, input + offset, own, sums);
    }
  });
  if (!width) return;
  T* totals = partial_sums.data() + chunks * width;
  sum_columns(partial_sums.data(), chunks, width, totals);
  if (gradients.weight) std::copy_n(totals, length, gradients.weight);
  if (gradients.bias) std::copy_n(totals + padded, length, gradients.bias);
}

#define PENLIGHT_INSTANTIATE(T)                                                                    \
  template void row_norm(const RowShape&, const T*, Affine<T>, double, T*, Moments<T>);            \
  template void row_norm_backward(const RowShape&, const T*, const T*, const T*, Moments<const T>, \
                                  NormGradients<T>);

PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)

}  // namespace penlight::kernels
