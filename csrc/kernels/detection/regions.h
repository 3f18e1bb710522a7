// Pooling over boxes of an image, each cut into a grid of bins. T is float or double.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace penlight::kernels {

// How a box's bins choose their pixels. The same order as in penlight/_companions/regions.py.
enum class Binning {
  Sampled,    // bilinear samples, in a box of at least one pixel
  Centred,    // the same, with pixels' centres at the halves, and no least size
  Inclusive,  // whole pixels, from one rounded corner to the other
  Exclusive,  // the same without the far corner, or the image's last row and column
};

struct RegionPooling {
  Binning binning;
  double scale;      // from a box's units to pixels
  int64_t samples;   // along each side of a bin; unless positive, about one for each pixel
  bool is_single;    // whether positions are rounded as in float32, which decides the pixels at a bin's edge
  bool by_position;  // whether each bin has channels of its own
  int64_t bins[2], sides[2];
  int64_t channels;  // of the result
};

// What the bins of one box read. A pixel's weight is the product of its row's, its column's and `factor`.
struct Region {
  struct Tap {
    int64_t at;
    double weight;
  };

  Region(const RegionPooling& pooling, const double* row);  // image, x1, y1, x2, y2

  // The rows of bins come first, then the columns.
  std::span<const Tap> taps_of(int64_t line) const {
    return {taps.data() + starts[line], taps.data() + starts[line + 1]};
  }

  int64_t image;
  double factor;
  std::vector<Tap> taps;
  std::vector<size_t> starts;
};

// Images are (N, C, H, W) and results (boxes, channels, bins, bins), all contiguous.
template <class T>
void average_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* images,
                     T* result);

// Adds to `images_grad`.
template <class T>
void spread_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* grad,
                    T* images_grad);

// `places` gets each maximum's place in its plane. An empty bin has the value 0 and the place -1.
template <class T>
void maximise_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* images,
                      T* result, int32_t* places);

}  // namespace penlight::kernels
