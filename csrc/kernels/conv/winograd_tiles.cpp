#include "kernels/conv/winograd_tiles.h"

#include "kernels/conv/finisher.h"
#include "kernels/conv/winograd_transforms.h"

namespace penlight::kernels::conv {
namespace {

// A rectangle of an image, which may reach outside it, with one vector of channels for each pixel.
class Window {
 public:
  template <class Float>
  Window(const Images<Float>& images, int64_t top, int64_t left, int64_t rows, int64_t columns)
      : rows_(rows),
        columns_(columns),
        image_width_(images.width),
        plane_(images.height * images.width),
        first_row_(std::clamp<int64_t>(-top, 0, rows)),
        first_column_(std::clamp<int64_t>(-left, 0, columns)),
        inner_rows_(std::clamp(images.height - top, first_row_, rows) - first_row_),
        inner_columns_(std::clamp(images.width - left, first_column_, columns) - first_column_),
        first_pixel_((top + first_row_) * images.width + left + first_column_),
        pixels_(rows * columns * kWidth),
        offsets_(inner_rows_ * inner_columns_) {
    int64_t* offset = offsets_.data();
    for (int64_t row = 0; row < inner_rows_; ++row) {
      const int64_t begin = row * columns * kWidth, end = begin + inner_columns_ * kWidth;
      for (int64_t value = begin; value < end; value += kWidth) *offset++ = value;
    }
  }

  float* at(int64_t row, int64_t column) const {
    return pixels_.data() + row * row_stride() + column * kWidth;
  }
  int64_t row_stride() const { return columns_ * kWidth; }

  void clear_outside() const {
    for (int64_t row = 0; row < rows_; ++row) {
      const bool inside = row >= first_row_ && row < first_row_ + inner_rows_;
      for (int64_t column = 0; column < first_column_; ++column) store(at(row, column), Floats{});
      for (int64_t column = first_column_ + (inside ? inner_columns_ : 0); column < columns_; ++column) {
        store(at(row, column), Floats{});
      }
    }
  }

  void read(const float* planes, int64_t channels) const {
    for_each_run([&](int64_t pixel, int64_t count, float* panel, Spacing spacing) {
      planes_to_panel(planes + pixel, plane_, channels, count, panel, spacing);
    });
  }

  void write(float* planes, int64_t channels) const {
    for_each_run([&](int64_t pixel, int64_t count, const float* panel, Spacing spacing) {
      panel_to_planes(panel, spacing, channels, count, planes + pixel, plane_);
    });
  }

 private:
  // Whole rows of the image make one run, so that narrow images still fill the vectors.
  template <class Body>
  void for_each_run(const Body& body) const {
    if (inner_columns_ == 0) return;
    const int64_t run_rows = inner_columns_ == image_width_ ? inner_rows_ : 1;
    for (int64_t row = 0; row < inner_rows_; row += run_rows) {
      body(first_pixel_ + row * image_width_, run_rows * inner_columns_, at(first_row_ + row, first_column_),
           Spacing{0, offsets_.data()});
    }
  }

  int64_t rows_, columns_, image_width_, plane_;
  int64_t first_row_, first_column_, inner_rows_, inner_columns_,
      first_pixel_;  // of the part inside the image
  Scratch<float> pixels_;
  Scratch<int64_t> offsets_;  // of the inner pixels, from the first
};

// Calls `body(planes, first_channel, channels, tiles)` for each vector of channels in each image of a block.
template <class Float, class Body>
void for_each_plane_vector(const Images<Float>& images, const TileBlock& block, Spectrum spectrum,
                           const Body& body) {
  for (int64_t image = 0; image < block.extent[0]; ++image) {
    Float* planes = images.data + (block.origin[0] + image) * images.image_stride;
    float* tiles = spectrum.data + image * block.extent[1] * block.extent[2] * spectrum.tile_stride;
    for (int64_t first = 0; first < images.channels; first += kWidth) {
      body(planes + first * images.height * images.width, first, std::min(kWidth, images.channels - first),
           tiles + first);
    }
  }
}

// Transforms the squares of `kSide` pixels that start every `kTile`.
template <int kTile, int kSide, auto kTransform>
void transform_images(Images<const float> images, int64_t top, int64_t left, const TileBlock& block,
                      Spectrum spectrum) {
  const int64_t rows = block.extent[1] * kTile, columns = block.extent[2] * kTile;
  const Window window(images, top + block.origin[1] * kTile, left + block.origin[2] * kTile,
                      rows + kSide - kTile, columns + kSide - kTile);
  window.clear_outside();
  for_each_plane_vector(
      images, block, spectrum, [&](const float* planes, int64_t, int64_t channels, float* tile) {
        window.read(planes, channels);
        for (int64_t y = 0; y < rows; y += kTile) {
          for (int64_t x = 0; x < columns; x += kTile, tile += spectrum.tile_stride) {
            transform_square<kSide, kTransform>({window.at(y, x), window.row_stride(), kWidth}, tile,
                                                spectrum.position_stride);
          }
        }
      });
}

// Calls `body(image, top, left, vectors)` for each tile of a block, with its first result's row and column.
template <int kTile, class Body>
PENLIGHT_INLINE void for_each_tile(const TileBlock& block, Spectrum spectrum, const Body& body) {
  const auto [origin, extent] = block;
  for (int64_t image = origin[0]; image < origin[0] + extent[0]; ++image) {
    for (int64_t y = origin[1]; y < origin[1] + extent[1]; ++y) {
      for (int64_t x = origin[2]; x < origin[2] + extent[2]; ++x, spectrum.data += spectrum.tile_stride)
        body(image, y * kTile, x * kTile, spectrum.data);
    }
  }
}

}  // namespace

TileBlocks::TileBlocks(const Correlation& correlation, int tile, int64_t most_tiles, int64_t cut_multiple)
    : tiles_{correlation.batch, ceil_div(correlation.result[1], tile), ceil_div(correlation.result[2], tile)},
      cuts_{1, 1, 1} {
  int64_t inner = volume(tiles_), outer = 1;
  for (int a = 0; a < 3; outer *= cuts_[a++]) {
    inner /= tiles_[a];
    const int64_t needed = ceil_div(tiles_[a], std::max<int64_t>(most_tiles / inner, 1));
    cuts_[a] = std::min(tiles_[a], outer % cut_multiple ? round_up(needed, cut_multiple) : needed);
    if (inner <= most_tiles) break;
  }
}

int64_t TileBlocks::most_tiles() const {
  return ceil_div(tiles_[0], cuts_[0]) * ceil_div(tiles_[1], cuts_[1]) * ceil_div(tiles_[2], cuts_[2]);
}

TileBlock TileBlocks::operator[](int64_t index) const {
  const Extents cut = unravel(index, cuts_);
  TileBlock block;
  for (int a = 0; a < 3; ++a) {
    const Share share(tiles_[a], cuts_[a], cut[a]);
    block.origin[a] = share.begin;
    block.extent[a] = share.size();
  }
  return block;
}

template <int kTile>
void Tiles<kTile>::transform_input(Images<const float> images, int64_t top, int64_t left,
                                   const TileBlock& block, Spectrum spectrum) {
  transform_images<kTile, kTile + 2, Transforms<kTile>::input>(images, top, left, block, spectrum);
}

template <int kTile>
void Tiles<kTile>::transform_gradient(Images<const float> images, const TileBlock& block, Spectrum spectrum) {
  transform_images<kTile, kTile, Transforms<kTile>::output_adjoint>(images, 0, 0, block, spectrum);
}

template <int kTile>
bool Tiles<kTile>::transform_output(Spectrum spectrum, const float* bias, const TileBlock& block,
                                    Images<float> images) {
  constexpr int kSide = kTile + 2;
  const int64_t rows = block.extent[1] * kTile, columns = block.extent[2] * kTile;
  const Window window(images, block.origin[1] * kTile, block.origin[2] * kTile, rows, columns);
  bool finite = true;
  for_each_plane_vector(
      images, block, spectrum, [&](float* planes, int64_t first, int64_t channels, const float* tile) {
        const Floats offset = bias ? load_first(bias + first, channels) : Floats{};
        const int64_t stride = spectrum.position_stride, row_stride = window.row_stride();
        Floats probe{};
        for (int64_t y = 0; y < rows; y += kTile) {
          for (int64_t x = 0; x < columns; x += kTile, tile += spectrum.tile_stride) {
            float* corner = window.at(y, x);
            transform_square<kSide, Transforms<kTile>::output>(
                {tile, kSide * stride, stride}, [&](size_t row, size_t column, Floats value) {
                  // Every position of the spectrum reaches one of the tile's corners.
                  if (row % (kTile - 1) == 0 && column % (kTile - 1) == 0)
                    probe = fma(value, Floats{}, probe);
                  store(corner + row * row_stride + column * kWidth, value + offset);
                });
          }
        }
        finite &= sum_lanes(probe) == 0;
        window.write(planes, channels);
      });
  return finite;
}

template <int kTile>
[[gnu::flatten]] void Tiles<kTile>::transform_pixels(Images<const float> images, int64_t top, int64_t left,
                                                     const TileBlock& block, Spectrum spectrum) {
  constexpr int kSide = kTile + 2;
  const Scratch<float> zeros(images.channels);
  std::ranges::fill(zeros.span(), 0.0f);
  for_each_tile<kTile>(block, spectrum, [&](int64_t image, int64_t y, int64_t x, float* tile) {
    const float* pixels[kSide][kSide];
    for (int row = 0; row < kSide; ++row) {
      for (int column = 0; column < kSide; ++column) {
        const uint64_t down = top + y + row, across = left + x + column;
        const bool is_inside = down < uint64_t(images.height) && across < uint64_t(images.width);
        pixels[row][column] = is_inside ? images.data + image * images.image_stride +
                                              (down * images.width + across) * images.channels
                                        : zeros.data();
      }
    }
    for_each_vector<float>(images.channels, [&](auto at) {
      transform_square<kSide, Transforms<kTile>::input>(
          [&](size_t row, size_t column) { return at.load(pixels[row][column]); }, tile + at.index,
          spectrum.position_stride);
    });
  });
}

template <int kTile>
[[gnu::flatten]] bool Tiles<kTile>::finish_pixels(Spectrum spectrum, const float* bias,
                                                  const TileBlock& block, const Extents& size, int64_t begin,
                                                  int64_t end, const PixelRows& given) {
  constexpr int kSide = kTile + 2;
  const PixelRows out = given;
  const int64_t height = size[1], width = size[2], stride = spectrum.position_stride;
  Floats probe{};
  with_stored_type(out, [&]<class Stored>(Stored) {
    for_each_tile<kTile>(block, spectrum, [&](int64_t image, int64_t y, int64_t x, const float* tile) {
      const int64_t corner = ((image * height + y) * width + x) * out.channels;
      const size_t rows = height - y, columns = width - x;
      for_each_channel_vector(begin, end, [&]<bool kWhole>(Position<kWhole> at) {
        const Finisher<Stored, kWhole> finisher(out, at);
        const Floats offset = bias ? at.load(bias) : Floats{};
        transform_square<kSide, Transforms<kTile>::output>(
            {tile + at.index - begin, kSide * stride, stride}, [&](size_t row, size_t column, Floats value) {
              if (row % (kTile - 1) == 0 && column % (kTile - 1) == 0) probe = fma(value, Floats{}, probe);
              if (row < rows && column < columns)
                finisher.put(corner + (row * width + column) * out.channels, value + offset);
            });
      });
    });
  });
  if (sum_lanes(probe) != 0) return false;
  const int64_t top = block.origin[1] * kTile, rows = std::min(block.extent[1] * kTile, height - top);
  const int64_t left = block.origin[2] * kTile, columns = std::min(block.extent[2] * kTile, width - left);
  const int64_t run = columns == width ? rows : 1;  // of rows that lie end to end
  for (int64_t image = block.origin[0]; out.then && image < block.origin[0] + block.extent[0]; ++image) {
    for (int64_t y = top; y < top + rows; y += run)
      (*out.then)({(image * height + y) * width + left, run * columns, begin, end - begin});
  }
  return true;
}

template struct Tiles<2>;
template struct Tiles<4>;

}  // namespace penlight::kernels::conv
