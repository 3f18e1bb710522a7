// Moves values between planes, whose vectors run along points, and panels, whose vectors run along channels.
#pragma once

#include <cstdint>

namespace penlight::kernels::conv {

// Where each point's vectors lie in a panel: at `offsets[point]` if there are offsets, else `step` floats
// apart.
struct Spacing {
  int64_t step;
  const int64_t* offsets = nullptr;
};

// Transposes `points` floats of each of `channels` planes. The last channel repeats to fill the last vector.
void planes_to_panel(const float* planes, int64_t plane_stride, int64_t channels, int64_t points,
                     float* panel, Spacing spacing);
void panel_to_planes(const float* panel, Spacing spacing, int64_t channels, int64_t points, float* planes,
                     int64_t plane_stride);

}  // namespace penlight::kernels::conv
