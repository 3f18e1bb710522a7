// Moves blocks of tiles between planes and Winograd's domain, where vectors run along channels.
#pragma once

#include "kernels/conv/panel.h"
#include "kernels/finish.h"

namespace penlight::kernels::conv {

// A box of tiles, by image, row and column.
struct TileBlock {
  Extents origin, extent;

  int64_t tiles() const { return volume(extent); }
};

// Cuts the tiles that cover a correlation's result into blocks of nearly equal size.
class TileBlocks {
 public:
  // The number of cuts along the axis that is cut is a multiple of `cut_multiple` where it can be.
  TileBlocks(const Correlation& correlation, int tile, int64_t most_tiles, int64_t cut_multiple);

  int64_t count() const { return volume(cuts_); }
  int64_t most_tiles() const;
  TileBlock operator[](int64_t index) const;

 private:
  Extents tiles_, cuts_;
};

// Some channels of a batch of images.
template <class Float>
struct Images {
  Float* data;
  int64_t channels, image_stride, height, width;
};

// A block in Winograd's domain, as [position in the tile][tile][channel].
struct Spectrum {
  float* data;
  int64_t position_stride, tile_stride;
};

// The memory of the rows that a block of `tile`-sized tiles covers from row `top`, and of `halo` rows more.
template <class Float>
Stretches stretches_under(const Images<Float>& images, const TileBlock& block, int tile, int64_t top,
                          int halo, bool channels_last = false) {
  const int64_t plane = images.height * images.width, first_row = top + block.origin[1] * tile;
  const int64_t begin = std::max<int64_t>(first_row, 0), left = block.origin[2] * tile;
  const int64_t end = std::min(first_row + block.extent[1] * tile + halo, images.height);
  const bool has_whole_rows = left == 0 && block.extent[2] * tile + halo >= images.width;
  if (begin >= end || !has_whole_rows) return {};
  if (channels_last) {
    const int64_t row = images.width * images.channels;
    return {images.data + block.origin[0] * images.image_stride + begin * row, (end - begin) * row,
            images.image_stride, block.extent[0]};
  }
  const float* first = images.data + block.origin[0] * images.image_stride + begin * images.width;
  if (end - begin == images.height)
    return {first, images.channels * plane, images.image_stride, block.extent[0]};
  return {first, (end - begin) * images.width, plane, images.channels};
}

template <int kTile>
struct Tiles {
  // The first tile reads from row `top` and column `left`, which may lie outside the image.
  static void transform_input(Images<const float> images, int64_t top, int64_t left, const TileBlock& block,
                              Spectrum spectrum);
  static void transform_gradient(Images<const float> images, const TileBlock& block, Spectrum spectrum);
  // Returns whether the spectrum was finite. `bias` may be null.
  static bool transform_output(Spectrum spectrum, const float* bias, const TileBlock& block,
                               Images<float> images);

  // The same two for channels-last images. The spectrum has the result's channels from `begin` to `end`.
  static void transform_pixels(Images<const float> images, int64_t top, int64_t left, const TileBlock& block,
                               Spectrum spectrum);
  static bool finish_pixels(Spectrum spectrum, const float* bias, const TileBlock& block, const Extents& size,
                            int64_t begin, int64_t end, const PixelRows& out);
};

}  // namespace penlight::kernels::conv
