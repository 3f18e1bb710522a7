#include "kernels/conv/transposition.h"

#include <algorithm>

#include "kernels/conv/band.h"

namespace penlight::kernels::conv {
namespace {

// Calls `body(at, plane_offsets, panel_offset, point_offsets)` for each square. Past the edges the offsets
// repeat the last one, which spares a branch for each row: stores go in descending order, so the true row
// lands last.
template <class Body>
PENLIGHT_INLINE void for_each_square(int64_t plane_stride, int64_t channels, int64_t points, Spacing spacing,
                                     const Body& body) {
  const int64_t whole = points / kWidth * kWidth;
  int64_t steps[kWidth], tail[kWidth], planes[kWidth];
  for (int64_t row = 0; row < kWidth; ++row) {
    const int64_t point = std::min(whole + row, points - 1);
    steps[row] = row * spacing.step;
    tail[row] = spacing.offsets ? spacing.offsets[point] : point * spacing.step;
  }
  for (int64_t first = 0; first < channels; first += kWidth) {
    for (int64_t row = 0; row < kWidth; ++row)
      planes[row] = std::min(first + row, channels - 1) * plane_stride;
    for (int64_t point = 0; point < whole; point += kWidth) {
      const int64_t* offsets = spacing.offsets ? spacing.offsets + point : steps;
      body(Position<true>{point, kWidth}, planes, first + (spacing.offsets ? 0 : point * spacing.step),
           offsets);
    }
    if (whole < points) body(Position<false>{whole, static_cast<int>(points - whole)}, planes, first, tail);
  }
}

}  // namespace

void planes_to_panel(const float* planes, int64_t plane_stride, int64_t channels, int64_t points,
                     float* panel, Spacing spacing) {
  const auto move = [=](auto at, const int64_t* from, int64_t base, const int64_t* to) {
    Floats square[kWidth];
#pragma GCC unroll 16
    for (int row = 0; row < kWidth; ++row) square[row] = at.load(planes + from[row]);
    transpose(square);
#pragma GCC unroll 16
    for (int row = kWidth - 1; row >= 0; --row) store(panel + base + to[row], square[row]);
  };
  for_each_square(plane_stride, channels, points, spacing, move);
}

void panel_to_planes(const float* panel, Spacing spacing, int64_t channels, int64_t points, float* planes,
                     int64_t plane_stride) {
  const auto move = [=](auto at, const int64_t* to, int64_t base, const int64_t* from) {
    Floats square[kWidth];
#pragma GCC unroll 16
    for (int row = 0; row < kWidth; ++row) square[row] = load(panel + base + from[row]);
    transpose(square);
#pragma GCC unroll 16
    for (int row = kWidth - 1; row >= 0; --row) at.store(planes + to[row], square[row]);
  };
  for_each_square(plane_stride, channels, points, spacing, move);
}

}  // namespace penlight::kernels::conv
