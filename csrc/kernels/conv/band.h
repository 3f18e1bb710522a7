// A band is a cache-sized piece of the source, copied so that each tap is a constant offset from each grid
// point: the padding is written out as zeros, and a stride is undone by keeping a copy for each remainder.
#pragma once

#include <vector>

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/conv/correlation.h"
#include "kernels/simd.h"

namespace penlight::kernels::conv {

constexpr int64_t kWidth = kLanes<float>, kLineFloats = kAlignment / sizeof(float);

// A stride of at least `floats`. An odd number of cache lines spreads the rows over all the sets of a cache.
inline int64_t spread_stride(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

struct BandLimits {
  int64_t least_points;  // a band of this many grid points is accepted however much memory it takes
  int64_t most_points;
  int64_t channel_floats;  // the memory for one channel, over all the band's images
  int64_t most_images;
};

// Where one band lies. Its grid points are neighbours in each of its images' results.
struct BandPlace {
  int64_t first_image, images;
  Extents origin, extent;

  int64_t points() const { return volume(extent); }
};

// The geometry that all the bands of a correlation share. One that is cut short uses a prefix of it.
struct BandLayout {
  // If the grid has to be cut, the number of cuts along an axis is a multiple of `cut_multiple`.
  BandLayout(const Correlation& correlation, const BandLimits& limits, int64_t cut_multiple = 1);

  int64_t count() const;
  BandPlace place(int64_t index) const;

  int64_t point_offset(int64_t point) const { return ravel(unravel(point, extent), copy); }
  // For each grid point of each image.
  std::vector<int64_t> point_offsets(int64_t image_stride) const;
  // For each of `taps` in each of `channels`.
  std::vector<int64_t> depth_offsets(int64_t channels, const std::vector<int64_t>& taps) const;

  const Correlation& correlation;
  int64_t images;
  Extents extent;  // of the grid
  Extents cuts;    // bands along each axis
  Extents copy;    // the size of one copy
  Extents copies;  // along each axis
  int64_t channel_stride;
};

// The memory of one band, as [image][channel][copies...][copy...].
class Band {
 public:
  Band(const BandLayout& layout, const BandPlace& place, int64_t channels);

  // `source` is the first channel to take in the batch's first image.
  void load(const float* source);

  const float* data() const { return memory_.data(); }

 private:
  struct Run {
    int64_t from, to, count;
  };

  void add_runs(const Extents& which_copy);
  template <class Copy>
  void copy_runs(const float* source, const Copy& copy_run);

  const BandLayout& layout_;
  BandPlace place_;
  int64_t channels_;
  std::vector<Run> runs_;  // ascending, because each may write up to a vector of zeros past its end
  Scratch<float> memory_;
};

// Vectors laid end to end over a copy also cover its halo. This says which of their lanes are grid points.
struct LaneMap {
  explicit LaneMap(const BandLayout& layout);

  std::vector<int64_t> first_points;  // by vector: the first grid point that is in it or after it
  std::vector<int32_t> point_lanes;   // by vector: the lanes that hold its points, in order
  std::vector<int32_t> lane_points;   // by vector: each lane's point less the first, or kWidth in the halo
  bool has_halo;
};

// About how many vectors a LaneMap needs for one whole image.
int64_t vectors_over_grid(const Correlation& correlation);

PENLIGHT_INLINE Floats load_once(const float* from) { return in_register(load(from)); }

PENLIGHT_INLINE Floats permute(Floats values, Ints lanes) {
#if defined(__clang__)
  return __builtin_shufflevector(values, lanes);
#else
  return __builtin_shuffle(values, lanes);
#endif
}

}  // namespace penlight::kernels::conv
