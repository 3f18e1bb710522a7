// BatchNorm and GroupNorm: a pass that sums pieces, arithmetic on their few results, and a pass that maps.
#include <cmath>

#include "core/memory.h"
#include "kernels/accumulate.h"
#include "kernels/channel_passes.h"
#include "kernels/normalization.h"

namespace penlight::kernels {
namespace {

// Rows of equal length in one block of working memory.
template <class T>
class Table {
 public:
  Table(int64_t rows, int64_t length) : length_(length), cells_(rows * length) {}
  T* operator[](int64_t row) const { return cells_.data() + row * length_; }

 private:
  int64_t length_;
  Scratch<T> cells_;
};

// Merges the moments of pieces in double precision. Their means are taken from the first one, so that a large
// common offset cancels before anything is squared.
class MergedMoments {
 public:
  explicit MergedMoments(double origin) : origin_(origin) {}

  void add(double count, double mean, double squared_deviations) {
    const double distance = mean - origin_;
    sum_ += count * distance;
    squares_ += squared_deviations + count * distance * distance;
  }
  double mean(double count) const { return origin_ + sum_ / count; }
  double variance(double count) const { return std::max((squares_ - sum_ * sum_ / count) / count, 0.0); }

 private:
  double origin_, sum_ = 0, squares_ = 0;
};

template <class T>
double origin_from(T first_mean) {
  return std::isfinite(first_mean) ? first_mean : 0;
}

template <class T>
T weight_at(const T* weight, int64_t channel) {
  return weight ? weight[channel] : 1;
}

// Adds up `rows` rows of `table` into its first, in double precision.
template <class T>
void merge_rows(T* table, int64_t rows, int64_t width) {
  if (rows == 1) return;
  Scratch<double> totals(width);
  std::copy_n(table, width, totals.data());
  for (int64_t row = 1; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) totals[column] += table[row * width + column];
  }
  std::copy_n(totals.data(), width, table);
}

}  // namespace

template <class T>
void channel_statistics(const ChannelShape& shape, const T* input, T* mean, T* variance) {
  const Pieces pieces(shape, false);
  const int64_t channels = shape.channels;
  const Table<T> moments(2, pieces.count() * channels);
  piece_moments(pieces, input, moments[0], moments[1]);

  Scratch<MergedMoments> merged(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    merged[channel] = MergedMoments(origin_from(moments[0][channel]));
  }
  for (int64_t piece = 0, slot = 0; piece < pieces.count(); ++piece) {
    const double count = pieces[piece].samples * pieces[piece].positions;
    for (int64_t channel = 0; channel < channels; ++channel, ++slot) {
      merged[channel].add(count, moments[0][slot], moments[1][slot]);
    }
  }
  const double count = shape.samples * shape.positions;
  for (int64_t channel = 0; channel < channels; ++channel) {
    mean[channel] = merged[channel].mean(count);
    variance[channel] = merged[channel].variance(count);
  }
}

template <class T>
static void batch_norm_slopes(int64_t channels, const T* variance, Affine<T> affine, double eps, T* scale,
                              T* slope, T* shift) {
  for_each_vector<T>(channels, [&](auto at) PENLIGHT_LAMBDA {
    const Vec<T> scales = 1 / square_root(at.load(variance) + T(eps));
    at.store(scale, scales);
    at.store(slope, affine.weight ? scales * at.load(affine.weight) : scales);
    at.store(shift, affine.bias ? at.load(affine.bias) : Vec<T>{});
  });
}

template <class T>
void batch_norm(const ChannelShape& shape, const T* input, const T* mean, const T* variance, Affine<T> affine,
                double eps, T* result, T* scale) {
  const Table<T> coefficients(2, shape.channels);
  T *slope = coefficients[0], *shift = coefficients[1];
  batch_norm_slopes(shape.channels, variance, affine, eps, scale, slope, shift);
  map_channels<T>(Pieces(shape, false), {input, mean, slope, shift}, result);
}

void batch_norm_steps(int64_t channels, const float* mean, const float* variance, Affine<float> affine,
                      double eps, float* rows) {
  batch_norm_slopes(channels, variance, affine, eps, rows, rows + channels, rows + 2 * channels);
  std::copy_n(mean, channels, rows);
  // A Finish rounds on the assumption that no NaN has low bits.
  for_each_vector<float>(3 * channels, [&](auto at) PENLIGHT_LAMBDA {
    const Floats values = at.load(rows);
    at.store(rows, values != values ? (Floats)((Ints)(values + values) & ~0xFFFF) : values);
  });
}

template <class T>
void batch_norm_backward(const ChannelShape& shape, bool training, const T* grad, const T* input,
                         const T* weight, Moments<const T> moments, NormGradients<T> gradients) {
  const Pieces pieces(shape, false);
  const int64_t channels = shape.channels;
  const Table<T> partial(2, pieces.count() * channels);
  T *sums = partial[0], *products = partial[1];
  if (training || gradients.weight || gradients.bias) {
    piece_gradient_sums(pieces, grad, input, moments.mean, sums, products);
    merge_rows(sums, pieces.count(), channels);
    merge_rows(products, pieces.count(), channels);
  }
  const Table<T> coefficients(3, channels);
  T *factor = coefficients[0], *slope = coefficients[1], *shift = coefficients[2];
  const T count = shape.samples * shape.positions;
  for_each_vector<T>(channels, [&](auto at) PENLIGHT_LAMBDA {
    const Vec<T> scale = at.load(moments.scale), gain = weight ? scale * at.load(weight) : scale;
    if (gradients.weight) at.store(gradients.weight, at.load(products) * scale);
    if (gradients.bias) at.store(gradients.bias, at.load(sums));
    at.store(factor, gain);
    at.store(slope, training ? at.load(products) * scale / -count * scale * gain : Vec<T>{});
    at.store(shift, training ? at.load(sums) / -count * gain : Vec<T>{});
  });
  if (!gradients.input) return;
  if (training)
    return map_channels<T>(pieces, {input, moments.mean, slope, shift, grad, factor}, gradients.input);
  map_channels<T>(pieces, {.input = grad, .mean = shift, .slope = factor, .shift = shift}, gradients.input);
}

template <class T>
void group_norm(const ChannelShape& shape, int64_t groups, const T* input, Affine<T> affine, double eps,
                T* result, Moments<T> moments) {
  const Pieces pieces(shape, true);
  const int64_t channels = shape.channels, members = channels / groups, spans = pieces.per_sample();
  const Table<T> partial(2, pieces.count() * channels), coefficients(3, shape.samples * channels);
  piece_moments(pieces, input, partial[0], partial[1]);

  T *centre = coefficients[0], *slope = coefficients[1], *shift = coefficients[2];
  const double count = members * shape.positions;
  for (int64_t set = 0; set < shape.samples * groups; ++set) {
    const int64_t sample = set / groups, first = set % groups * members;
    MergedMoments merged(origin_from(partial[0][sample * spans * channels + first]));
    for (int64_t piece = sample * spans; piece < (sample + 1) * spans; ++piece) {
      const int64_t slot = piece * channels + first, positions = pieces[piece].positions;
      for (int64_t member = 0; member < members; ++member) {
        merged.add(positions, partial[0][slot + member], partial[1][slot + member]);
      }
    }
    const T mean = moments.mean[set] = merged.mean(count);
    const T scale = moments.scale[set] = 1 / std::sqrt(merged.variance(count) + eps);
    for (int64_t channel = first, slot = set * members; channel < first + members; ++channel, ++slot) {
      centre[slot] = mean;
      slope[slot] = scale * weight_at(affine.weight, channel);
      shift[slot] = affine.bias ? affine.bias[channel] : 0;
    }
  }
  map_channels<T>(pieces, {input, centre, slope, shift}, result);
}

template <class T>
void group_norm_backward(const ChannelShape& shape, int64_t groups, const T* grad, const T* input,
                         const T* weight, Moments<const T> moments, NormGradients<T> gradients) {
  const Pieces pieces(shape, true);
  const int64_t channels = shape.channels, members = channels / groups, spans = pieces.per_sample();
  const Table<T> partial(2, pieces.count() * channels), coefficients(4, shape.samples * channels);
  T *centre = coefficients[0], *factor = coefficients[1], *slope = coefficients[2], *shift = coefficients[3];
  for (int64_t set = 0; set < shape.samples * groups; ++set) {
    std::fill_n(centre + set * members, members, moments.mean[set]);
  }
  T *sums = partial[0], *products = partial[1];
  piece_gradient_sums(pieces, grad, input, centre, sums, products);

  const double count = members * shape.positions;
  for (int64_t set = 0; set < shape.samples * groups; ++set) {
    const int64_t sample = set / groups, first = set % groups * members;
    const T scale = moments.scale[set];
    double weighted_sum = 0, weighted_product = 0;
    for (int64_t channel = first; channel < first + members; ++channel) {
      const T gain = factor[sample * channels + channel] = scale * weight_at(weight, channel);
      for (int64_t piece = sample * spans; piece < (sample + 1) * spans; ++piece) {
        const int64_t slot = piece * channels + channel;
        products[slot] *= scale;
        weighted_sum += double{gain} * sums[slot];
        weighted_product += double{gain} * products[slot];
      }
    }
    std::fill_n(slope + set * members, members, -weighted_product * scale / count);
    std::fill_n(shift + set * members, members, -weighted_sum / count);
  }
  if (gradients.weight) {
    merge_rows(products, pieces.count(), channels);
    std::copy_n(products, channels, gradients.weight);
  }
  if (gradients.bias) {
    merge_rows(sums, pieces.count(), channels);
    std::copy_n(sums, channels, gradients.bias);
  }
  if (gradients.input) map_channels<T>(pieces, {input, centre, slope, shift, grad, factor}, gradients.input);
}

#define PENLIGHT_INSTANTIATE(T)                                                                           \
  template void channel_statistics(const ChannelShape&, const T*, T*, T*);                                \
  template void batch_norm(const ChannelShape&, const T*, const T*, const T*, Affine<T>, double, T*, T*); \
  template void batch_norm_backward(const ChannelShape&, bool, const T*, const T*, const T*,              \
                                    Moments<const T>, NormGradients<T>);                                  \
  template void group_norm(const ChannelShape&, int64_t, const T*, Affine<T>, double, T*, Moments<T>);    \
  template void group_norm_backward(const ChannelShape&, int64_t, const T*, const T*, const T*,           \
                                    Moments<const T>, NormGradients<T>);

PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)

}  // namespace penlight::kernels
