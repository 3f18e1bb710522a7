// Direct convolution in one or two dimensions into a channels-last result, where each vector is channels of
// one pixel. Nothing is transposed, so a network that stays in this layout spends its time on arithmetic.
#pragma once

#include <span>

#include "kernels/conv/shape.h"
#include "kernels/finish.h"

namespace penlight::kernels::conv {

// With fewer channels in a group, or of a depthwise layer, too many lanes would be idle.
constexpr int64_t kLeastLaneChannels = 8;

// Dense weights in the order of a Shape. Paired ones are bfloat16, with a channel of zeros after an odd
// number.
struct Filters {
  const void* data;
  bool is_paired;
  bool is_tiled;  // paired, and for AMX
};

// An input with its padding written out. Strides count floats, or pairs of neighbouring bfloat16 channels.
struct PaddedSource {
  const float* data;
  int64_t image_stride, channel_stride, row_stride, column_stride;

  // Where the filter's first tap lies, for the pixels of the result from `first` on.
  void place_pixels(const Shape& shape, int64_t first, std::span<int64_t> offsets) const;
};

// The size does not read the filters' data.
int64_t packed_filters_size(const Shape& shape, Filters filters);
void pack_filters(const Shape& shape, Filters filters, float* packed);

// `packed` may be null, and if it is not, the filters' data is not read.
void correlate_pixels(const Shape& shape, const PaddedSource& source, Filters filters, const float* packed,
                      const float* bias, const PixelRows& out);

// The source is dense and channels-last, has the result's type, and no padding. `taps` is
// [row][column][channel].
void correlate_depthwise(const Shape& shape, const void* source, const float* taps, const float* bias,
                         const PixelRows& out);

}  // namespace penlight::kernels::conv
