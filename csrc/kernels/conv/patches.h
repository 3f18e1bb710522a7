// The channels-last convolution on AMX, as channels_last.h describes its arguments.
#pragma once

#include "kernels/amx/tiles.h"
#include "kernels/conv/channels_last.h"

namespace penlight::kernels::conv {

int64_t tiled_filters_size(const Shape& shape);
void tile_filters(const Shape& shape, Filters filters, float* packed);

void correlate_patches(const Shape& shape, const PaddedSource& source, Filters filters, const float* packed,
                       const float* bias, const PixelRows& out);

}  // namespace penlight::kernels::conv
