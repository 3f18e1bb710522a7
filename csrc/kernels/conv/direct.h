// Convolution as its definition has it, a band at a time. The methods differ in how they tile the result.
//
// A result is one chain of multiply-adds that starts from the bias and goes by channel, then tap. A depthwise
// layer's taps go by columns. The methods in channels_last.h keep to this, so the layout can choose among
// all.
#pragma once

#include "kernels/conv/correlation.h"

namespace penlight::kernels::conv {

// Lanes are neighbouring grid points. This needs no prepared weights and suits any number of channels.
void correlate_pixel_lanes(const Correlation& correlation, const float* source, const float* weight,
                           const float* bias, float* result);

// Lanes are neighbours in a row, and a tile is a column of one channel. This suits depthwise layers.
void correlate_columns(const Correlation& correlation, const float* source, const float* weight,
                       const float* bias, float* result);

// Lanes are channels of the result. This wastes none on small planes, and pays for two transpositions.
void correlate_channel_lanes(const Correlation& correlation, const float* source, Weights weights,
                             const float* bias, float* result);
int64_t packed_size(const Correlation& correlation);
void pack_weights(const Correlation& correlation, const float* weight, float* packed);

// Estimates for one group, in the time of one vector multiply-add.
double pixel_lanes_cost(const Correlation& correlation);
double columns_cost(const Correlation& correlation);
double channel_lanes_cost(const Correlation& correlation);

}  // namespace penlight::kernels::conv
