// Panels are matrices whose vectors run along channels. This multiplies them by scalars gathered from
// anywhere.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/conv/band.h"
#include "kernels/conv/readahead.h"
#include "kernels/conv/transposition.h"
#include "kernels/finish.h"
#include "kernels/gemm_block.h"

namespace penlight::kernels::conv {

constexpr int64_t kPanelVectors = kVectorRegisters / 8;
constexpr int64_t kPanelWidth = kPanelVectors * kWidth;

// The floats in a row of the panel that starts at `first` of `channels`. Only the last panel is narrow.
inline int64_t panel_width(int64_t first, int64_t channels) {
  return std::min(kPanelWidth, round_up(channels - first, kWidth));
}

// result[r] = addend[r] + the sum over d of scalars[rows[r] + depth[d]] * panel[d], for rows of `width`
// floats. The order of the sum depends on `width` and the size of `depth` alone.
struct PanelProduct {
  const float* scalars;
  std::span<const int64_t> rows, depth;
  const float* panel;
  int64_t panel_stride, width;
  float* result;
  int64_t result_stride;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  const float* next_panel = nullptr;  // to be fetched from memory meanwhile
  Lookahead* next_block = nullptr;    // in its place, for weights that do not lie in one stretch
  Readahead* readahead = nullptr;
  // Each result is one chain of multiply-adds that starts from the addend, however the depth is cut.
  bool is_chained = false;
  bool is_paired = false;  // see multiply_add()
  // The sums of a chained float32 product can go from the registers to this block of `out`, if can_finish().
  const PixelRows* out = nullptr;
  Block block = {};
};

void multiply(const PanelProduct& product);

bool can_finish(const Block& block);

// multiply() sums this many terms at a time, and adds each such sum to the last. A caller that cuts the depth
// in the same places gets the same bits.
int64_t block_depth(int64_t depth, int64_t width);

// About how many tiles multiply() takes for a result of `rows` by `channels`.
inline int64_t tiles_in_product(int64_t rows, int64_t channels) {
  return ceil_div(rows, 8) * ceil_div(channels, kPanelWidth);
}

// How often multiply() turns a Lookahead.
inline int64_t turns_in_product(int64_t rows, int64_t depth) {
  return ceil_div(rows, kTileRows) * ceil_div(depth, kTurnDepth<float>);
}

// What multiply() pays for one vector multiply-add, as a multiple of the best case. Narrow tiles wait for
// loads.
inline double panel_penalty(int64_t channels) { return channels <= kWidth ? 1.4 : 1.0; }

// 0, step, 2 * step, ...
std::vector<int64_t> multiples(int64_t count, int64_t step);

}  // namespace penlight::kernels::conv
