// The passes over memory that BatchNorm and GroupNorm are made of: sums for each channel, and a linear map
// with coefficients for each channel. Both layouts add the same terms in the same order.
#pragma once

#include <cstdint>

#include "kernels/normalization.h"

namespace penlight::kernels {

// Cuts each channel's elements into pieces that fit in L1. A piece is a stretch of one sample, or whole
// samples.
class Pieces {
 public:
  // With `by_sample`, no piece spans two samples, and values for each channel are given for each sample.
  Pieces(const ChannelShape& shape, bool by_sample);

  struct Piece {
    int64_t first_sample, samples, first_position, positions;
  };
  Piece operator[](int64_t index) const;

  int64_t count() const { return bands_ * spans_; }
  int64_t per_sample() const { return spans_; }
  int64_t largest() const { return band_ * span_; }

  ChannelShape shape;
  // From one sample's values for each channel to the next one's.
  int64_t sample_stride;
  // Whether positions are dealt out to one total for each lane of a vector, as contiguous planes need.
  bool deals_positions;

 private:
  int64_t band_, bands_, span_, spans_;
};

// Results are pieces by channels.
template <class T>
void piece_moments(const Pieces& pieces, const T* input, T* means, T* squared_deviations);

// Sums of grad and of grad * (input - mean), pieces by channels.
template <class T>
void piece_gradient_sums(const Pieces& pieces, const T* grad, const T* input, const T* mean, T* sums,
                         T* products);

// (input - mean) * slope + shift, plus grad * grad_factor if `grad` is not null.
template <class T>
struct ChannelMap {
  const T *input, *mean, *slope, *shift;
  const T *grad = nullptr, *grad_factor = nullptr;
};

template <class T>
void map_channels(const Pieces& pieces, const ChannelMap<T>& map, T* result);

}  // namespace penlight::kernels
