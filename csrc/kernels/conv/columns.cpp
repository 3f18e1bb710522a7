// The direct method for depthwise layers. With one channel of the result there is no other to share a load
// with, so a tile is a column of rows, and taps that lie above one another share their loads.
#include <algorithm>

#include "kernels/conv/direct.h"
#include "kernels/conv/pieces.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kBandFloats = 32 * 1024 / sizeof(float);
constexpr int64_t kLeastBandPoints = 512, kMostBandPoints = 4096;
constexpr int kMostRows = 8, kMostStacked = 3;
constexpr double kRereadingCost = 1.3;

// Taps that read successive rows of the band, as offsets of the first row and of each weight.
struct Stack {
  int64_t band, height, weights[kMostStacked];
};

using Stacks = std::vector<Stack>;

struct Slab {
  const Stacks& stacks;
  const float* weight;
  float bias;
  int64_t band_pitch, columns;
  const float* result_end;
};

template <int kHeight, int kRows>
PENLIGHT_INLINE void add_stack(const Slab& slab, const Stack& stack, const float* band,
                               Floats (&sums)[kRows]) {
  Floats weights[kHeight];
#pragma GCC unroll 4
  for (int tap = 0; tap < kHeight; ++tap) weights[tap] = splat(slab.weight[stack.weights[tap]]);
  const float* from = band + stack.band;
#pragma GCC unroll 16
  for (int row = 0; row < kRows + kHeight - 1; ++row, from += slab.band_pitch) {
    const Floats values = load_once(from);
#pragma GCC unroll 4
    for (int tap = 0; tap < kHeight; ++tap) {
      if (row >= tap && row - tap < kRows) sums[row - tap] = fma(weights[tap], values, sums[row - tap]);
    }
  }
}

// Goes from right to left, so that what a row's last vector spills into the next row is overwritten.
template <int kRows>
void compute_rows(const Slab slab, const float* band, float* result) {
  for (int64_t x = (slab.columns - 1) / kWidth * kWidth; x >= 0; x -= kWidth) {
    Floats sums[kRows];
#pragma GCC unroll 8
    for (Floats& sum : sums) sum = splat(slab.bias);
    for (const Stack& stack : slab.stacks) {
      stack.height == 3   ? add_stack<3>(slab, stack, band + x, sums)
      : stack.height == 2 ? add_stack<2>(slab, stack, band + x, sums)
                          : add_stack<1>(slab, stack, band + x, sums);
    }
    float* to = result + x;
    if (slab.result_end - to >= (kRows - 1) * slab.columns + kWidth) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row, to += slab.columns) store(to, sums[row]);
    } else {
      const int count = std::min(slab.columns - x, kWidth);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row, to += slab.columns) store_first(to, sums[row], count);
    }
  }
}

constexpr auto kRowLoops = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array{compute_rows<index + 1>...};
}(std::make_integer_sequence<int, kMostRows>{});

Stacks stack_taps(const BandLayout& layout, const std::vector<int64_t>& given) {
  const Correlation& correlation = layout.correlation;
  const std::vector<int64_t> taps = correlation.by_columns(given), offsets = layout.depth_offsets(1, taps);
  Stacks stacks;
  for (int64_t channel = 0; channel < correlation.source_channels; ++channel) {
    for (size_t next = 0; next < taps.size();) {
      const int64_t top = offsets[next];
      Stack& stack = stacks.emplace_back(Stack{.band = channel * layout.channel_stride + top});
      for (; stack.height < kMostStacked && next < taps.size() &&
             offsets[next] == top + stack.height * layout.copy[2];
           ++next)
        stack.weights[stack.height++] = channel * correlation.source_weight_stride + taps[next];
    }
  }
  return stacks;
}

class Columns final : public PieceKernel {
 public:
  Columns(const BandLayout& layout, const float* weight) : layout_(layout), weight_(weight) {
    for (const auto& taps : layout.correlation.phase_taps) phase_stacks_.push_back(stack_taps(layout, taps));
  }

  void compute(const Piece& piece) const override {
    const Correlation& correlation = layout_.correlation;
    const Slab slab{
        .stacks = phase_stacks_[piece.phase],
        .weight = weight_ + piece.group * correlation.group_weights() +
                  piece.first_channel * correlation.result_weight_stride,
        .bias = piece.bias ? *piece.bias : 0,
        .band_pitch = layout_.copy[2],
        .columns = std::min(piece.points, layout_.extent[2]),
        .result_end = piece.result + piece.points,
    };
    const int rows = std::min(piece.points / slab.columns, layout_.extent[1]);
    const int tiles = ceil_div(rows, kMostRows), least_height = rows / tiles, taller = rows % tiles;
    const float* slice = piece.band;
    for (float* result = piece.result; result < slab.result_end; slice += layout_.copy[1] * slab.band_pitch) {
      const float* band = slice;
      for (int tile = 0; tile < tiles; ++tile) {
        const int height = least_height + (tile < taller);
        kRowLoops[height - 1](slab, band, result);
        band += height * slab.band_pitch;
        result += height * slab.columns;
      }
    }
  }

 private:
  const BandLayout& layout_;
  const float* weight_;
  std::vector<Stacks> phase_stacks_;
};

}  // namespace

void correlate_columns(const Correlation& correlation, const float* source, const float* weight,
                       const float* bias, float* result) {
  const BandLayout layout(correlation, {.least_points = std::clamp(kMostRows * correlation.grid[2],
                                                                   kLeastBandPoints, kMostBandPoints),
                                        .most_points = kMostBandPoints,
                                        .channel_floats = kBandFloats / correlation.source_channels,
                                        .most_images = 1});
  compute_pieces(layout, Columns(layout, weight), 1, source, bias, result);
}

double columns_cost(const Correlation& correlation) {
  const Axis& down = correlation.axes[1];
  const auto [slices, rows, columns] = correlation.grid;
  const double taps = correlation.kernel[1], stacks = down.phases.size();
  const bool taps_adjoin =
      down.source_step == 1 && down.halo < taps / stacks + 1 && columns * kMostRows <= kMostBandPoints;
  const double height = taps_adjoin ? std::min<double>(taps / stacks, kMostStacked) : 1;
  const double tile_rows = std::min<int64_t>(rows, kMostRows);
  const double loads = (tile_rows + height - 1) / (tile_rows * height), latency = kMostRows / tile_rows;
  const double per_vector = correlation.depth() * std::max(kUnalignedLoadCost * loads, latency) +
                            kStoreCost * correlation.phase_taps.size();
  // Each channel reads the band anew, where pixel lanes read it once for a whole tile of channels.
  const double rereading = correlation.result_channels >= kMostRows ? kRereadingCost : 1;
  return rereading * per_vector * correlation.result_channels * correlation.batch * slices * rows *
         ceil_div(columns, kWidth);
}

}  // namespace penlight::kernels::conv
