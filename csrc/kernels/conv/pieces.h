// What the direct methods share: cutting the result into pieces, and dividing them among threads.
#pragma once

#include "kernels/conv/band.h"

namespace penlight::kernels::conv {

// For one vector, in the time of one vector multiply-add.
constexpr double kStoreCost = 2, kUnalignedLoadCost = 2.5;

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
