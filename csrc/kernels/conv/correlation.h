// One description for both directions of a convolution.
//
// Along an axis, a tap adds source[g * source_step + shift] to result[g * result_step + phase] at each point
// g of a grid. Forward, the stride is the source's step. Transposed, it is the result's, and each phase of
// the result is a dense correlation with some of the taps, so that no work is spent on the gaps.
#pragma once

#include <vector>

#include "kernels/conv/shape.h"

namespace penlight::kernels::conv {

struct Axis {
  int64_t source_step, result_step;
  std::vector<int64_t> shifts;       // by tap
  std::vector<int64_t> tap_phases;   // by tap, as an index into `phases`
  std::vector<int64_t> phases;       // those that have a tap, ascending
  std::vector<int64_t> own_starts;   // the distinct shifts, ascending
  std::vector<int64_t> grid_starts;  // the least shift plus each distinct remainder by the source's step
  int64_t halo;                      // how many steps the furthest tap lies beyond its grid start

  // Taps whose shifts differ by whole steps can read one copy of the source, lengthened by the halo. With a
  // wide dilation, a copy for each tap is smaller.
  bool shares_copies(int64_t points) const {
    return std::ssize(grid_starts) * (points + halo) <= std::ssize(own_starts) * points;
  }
  const std::vector<int64_t>& copy_starts(int64_t points) const {
    return shares_copies(points) ? grid_starts : own_starts;
  }
  int64_t copy_length(int64_t points) const { return shares_copies(points) ? points + halo : points; }
};

struct Correlation {
  Correlation(const Shape& shape, Direction direction);

  int64_t batch, groups, source_channels, result_channels;  // channels are those of one group
  Extents source, result, grid, kernel;
  bool is_paired;
  std::array<Axis, 3> axes;
  int64_t source_weight_stride, result_weight_stride;  // between the weights of neighbouring channels
  std::vector<std::vector<int64_t>> phase_taps;        // the taps of each combination of the axes' phases

  int64_t taps() const { return volume(kernel); }
  int64_t depth() const { return source_channels * taps(); }
  int64_t group_weights() const { return result_channels * depth(); }
  bool is_depthwise() const { return source_channels == 1 && result_channels == 1; }
  // The taps of a phase by slice, then column, then the row of the source that they read.
  std::vector<int64_t> by_columns(std::vector<int64_t> taps) const;
  bool has_strided_result() const {
    return axes[0].result_step * axes[1].result_step > 1 || axes[2].result_step > 1;
  }
};

// A convolution's weights: as a method has prepared them, or else dense, as a Shape lays them out.
struct Weights {
  const float* plain = nullptr;
  const float* prepared = nullptr;
};

// Plain weights that several tasks read are prepared once for the call if that takes no more than this.
// Otherwise each task prepares the piece that it is about to multiply. The bits are the same.
constexpr int64_t kMostTemporaryFloats = 2 * 1024 * 1024 / sizeof(float);

// The coordinates of the `index`th point of a box, in row-major order.
inline Extents unravel(int64_t index, const Extents& box) {
  return {index / (box[1] * box[2]), index / box[2] % box[1], index % box[2]};
}

inline int64_t ravel(const Extents& point, const Extents& box) {
  return (point[0] * box[1] + point[1]) * box[2] + point[2];
}

// The `index`th of `parts` nearly equal ranges that cover [0, count).
struct Share {
  Share(int64_t count, int64_t parts, int64_t index)
      : begin(count * index / parts), end(count * (index + 1) / parts) {}
  int64_t size() const { return end - begin; }

  int64_t begin, end;
};

// Into how many parts, `most` at most, to cut each of `tasks` so that every thread gets an equal load. `work`
// is the number of multiply-adds in all. The answer depends on the threads, so it may divide only independent
// results.
int64_t parts_for_threads(int64_t tasks, int64_t most, double work);

}  // namespace penlight::kernels::conv
