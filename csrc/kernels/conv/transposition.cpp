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

// Sorts one vector of 3x3 filters, which lie end to end, by tap. Nine has no factor in common with the lanes,
// so one tap's values all lie in different lanes: blends collect them, and one permutation orders them.
[[gnu::flatten]] void filters_to_panel(const float* filters, float* panel, int64_t step) {
  Floats values[9];
#pragma GCC unroll 9
  for (int at = 0; at < 9; ++at) values[at] = load(filters + at * kWidth);
  [&]<int... tap>(std::integer_sequence<int, tap...>) {
    const auto sort = [&]<int kTap, int... at>(std::integral_constant<int, kTap>,
                                               std::integer_sequence<int, at...>) {
      Floats found = values[0];
      ((found = shuffle(found, values[at],
                        [](int lane) { return (at * kWidth + lane) % 9 == kTap ? kWidth + lane : lane; })),
       ...);
      store(panel + kTap * step, shuffle(found, found, [](int lane) { return (9 * lane + kTap) % kWidth; }));
    };
    (sort(std::integral_constant<int, tap>{}, std::make_integer_sequence<int, 9>{}), ...);
  }(std::make_integer_sequence<int, 9>{});
}

}  // namespace

void planes_to_panel(const float* planes, int64_t plane_stride, int64_t channels, int64_t points,
                     float* panel, Spacing spacing) {
  if (plane_stride == 9 && points == 9 && !spacing.offsets) {
    for (; channels >= kWidth; channels -= kWidth, planes += 9 * kWidth, panel += kWidth)
      filters_to_panel(planes, panel, spacing.step);
    if (channels == 0) return;
  }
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
