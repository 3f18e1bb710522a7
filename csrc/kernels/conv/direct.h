// Convolution as its definition has it, a band at a time. The two methods differ in what a vector's lanes
// hold.
#pragma once

#include "kernels/conv/band.h"

namespace penlight::kernels::conv {

// Lanes are neighbouring grid points. This needs no prepared weights and suits any number of channels.
void correlate_pixel_lanes(const Correlation& correlation, const float* source, const float* weight,
                           const float* bias, float* result);

// Lanes are channels of the result. This wastes none on small planes, and pays for two transpositions.
void correlate_channel_lanes(const Correlation& correlation, const float* source, const float* packed,
                             const float* bias, float* result);
int64_t packed_size(const Correlation& correlation);
void pack_weights(const Correlation& correlation, const float* weight, float* packed);

// Estimates for one group, in the time of one vector multiply-add.
double pixel_lanes_cost(const Correlation& correlation);
double channel_lanes_cost(const Correlation& correlation);

// One phase of some channels of the result, over one band.
struct Piece {
  const float* band;
  int64_t images, points;
  int64_t group, phase, first_channel, channels;
  const float* bias;  // null, or the first channel's
  float* result;      // dense over the points
  int64_t image_stride, channel_stride;
};

class PieceKernel {
 public:
  virtual void compute(const Piece& piece) const = 0;
};

// Hands `kernel` every piece of the result, `piece_channels` at a time, on the pool's threads.
void compute_pieces(const BandLayout& layout, const PieceKernel& kernel, int64_t piece_channels,
                    const float* source, const float* bias, float* result);

// A layout within `limits` whose bands divide well among the threads.
BandLayout layout_for_threads(const Correlation& correlation, BandLimits limits);

}  // namespace penlight::kernels::conv
