// The direct method whose vectors run along a band.
#include <algorithm>

#include "core/thread_pool.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/pieces.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kBandFloats = 192 * 1024 / sizeof(float);
constexpr int64_t kLeastBandPoints = 6 * kWidth, kMostBandPoints = 1536;

// A tile has the most rows, or up to kShortRows.
constexpr int kMostRows = kVectorRegisters / 4, kShortRows = 4;
constexpr int most_vectors(int rows) {
  return rows == kMostRows ? 3 : 4 - (rows == 3 && kVectorRegisters == 16);
}

// Offsets of one term of the sum.
struct Term {
  int64_t weight, band;
};

struct Strip {
  std::span<const Term> terms;
  const LaneMap& lanes;
  const float* band;
  const float* weight;
  int64_t weight_stride;
  const float* bias;
  float* result;
  int64_t result_stride, points;
};

template <int kRows, int kVectors>
void compute_tiles(const Strip& strip, int64_t first_vector, int64_t tiles) {
  for (int64_t vector = first_vector; vector < first_vector + tiles * kVectors; vector += kVectors) {
    // The result's lines arrive while the sums are made.
    const float* line = strip.result + strip.lanes.first_points[vector];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r, line += strip.result_stride) {
#pragma GCC unroll 4
      for (int at = kVectors * kWidth - 1; at >= 0; at -= kLineFloats) __builtin_prefetch(line + at, 1);
    }
    const float* weights[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      weights[r] = strip.weight + r * strip.weight_stride;
      asm("" : "+r"(weights[r]));  // keeps the sum in a register, in place of an addition at each use
    }
    Tile<float, kRows, kVectors> tile;
    tile.for_each([&](int r, int, Floats& sum) { sum = splat(strip.bias[r]); });
    const float* band = strip.band + vector * kWidth;
    const Term *term = strip.terms.data(), *end = term + strip.terms.size();
    do {
      tile.add_product([&, at = term->weight](int r) { return weights[r][at]; },
                       [&, at = term->band](int v) { return load_once(band + at + v * kWidth); });
    } while (++term != end);

    if (strip.lanes.has_halo) {
      const int32_t* lanes = &strip.lanes.point_lanes[vector * kWidth];
      tile.for_each([&](int, int v, Floats& sum) { sum = permute(sum, load(lanes + v * kWidth)); });
    }
    // The lanes after a vector's last point are overwritten by the vectors that follow it.
    const int64_t stride = strip.result_stride;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t point = strip.lanes.first_points[vector + v], room = strip.points - point;
      float* result = strip.result + point;
      if (room >= kWidth) {
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) store(result + r * stride, tile.sums[r][v]);
      } else {
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) store_first(result + r * stride, tile.sums[r][v], room);
      }
    }
  }
}

using TileLoop = void (*)(const Strip&, int64_t, int64_t);

constexpr int rows_of_kind(int kind) { return kind < kShortRows ? kind + 1 : kMostRows; }

// Indexed by 4 * kind + (vectors - 1).
constexpr auto kTileLoops = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array<TileLoop, sizeof...(index)>{
      compute_tiles<rows_of_kind(index / 4),
                    std::min(index % 4 + 1, most_vectors(rows_of_kind(index / 4)))>...};
}(std::make_integer_sequence<int, 4 * (kShortRows + 1)>{});

class PixelLanes final : public PieceKernel {
 public:
  PixelLanes(const BandLayout& layout, const float* weight)
      : correlation_(layout.correlation), weight_(weight), lanes_(layout) {
    terms_.resize(correlation_.depth());
    Term* term = terms_.data();
    for (const std::vector<int64_t>& given : correlation_.phase_taps) {
      const std::vector<int64_t> taps = correlation_.is_depthwise() ? correlation_.by_columns(given) : given;
      const std::vector<int64_t> offsets = layout.depth_offsets(correlation_.source_channels, taps);
      phase_terms_.emplace_back(term, offsets.size());
      const int64_t* offset = offsets.data();
      for (int64_t channel = 0; channel < correlation_.source_channels; ++channel) {
        for (int64_t tap : taps) *term++ = {channel * correlation_.source_weight_stride + tap, *offset++};
      }
    }
  }

  void compute(const Piece& piece) const override {
    static constexpr float kNoBias[kMostRows] = {};
    int64_t vectors = std::ssize(lanes_.first_points);
    while (lanes_.first_points[vectors - 1] >= piece.points) --vectors;

    for (int64_t done = 0; done < piece.channels;) {
      const int64_t left = piece.channels - done, stride = correlation_.result_weight_stride;
      const int kind = left == kMostRows ? kShortRows : std::min<int64_t>(left, kShortRows) - 1;
      const Strip strip{
          .terms = phase_terms_[piece.phase],
          .lanes = lanes_,
          .band = piece.band,
          .weight =
              weight_ + piece.group * correlation_.group_weights() + (piece.first_channel + done) * stride,
          .weight_stride = stride,
          .bias = piece.bias ? piece.bias + done : kNoBias,
          .result = piece.result + done * piece.channel_stride,
          .result_stride = piece.channel_stride,
          .points = piece.points,
      };
      // Tiles of nearly equal width leave no narrow one to wait on the latency of its few sums.
      const int tiles = ceil_div(vectors, most_vectors(rows_of_kind(kind)));
      const int width = static_cast<int>(vectors) / tiles, wider = vectors - width * tiles;
      if (wider) kTileLoops[4 * kind + width](strip, 0, wider);
      kTileLoops[4 * kind + width - 1](strip, wider * (width + 1), tiles - wider);
      done += rows_of_kind(kind);
    }
  }

 private:
  const Correlation& correlation_;
  const float* weight_;
  LaneMap lanes_;
  std::vector<Term> terms_;
  std::vector<std::span<const Term>> phase_terms_;
};

}  // namespace

void correlate_pixel_lanes(const Correlation& correlation, const float* source, const float* weight,
                           const float* bias, float* result) {
  const BandLayout layout =
      layout_for_threads(correlation, {.least_points = kLeastBandPoints,
                                       .most_points = kMostBandPoints,
                                       .channel_floats = kBandFloats / correlation.source_channels,
                                       .most_images = 1});
  const int64_t piece_channels = std::min<int64_t>(kMostRows, correlation.result_channels);
  compute_pieces(layout, PixelLanes(layout, weight), piece_channels, source, bias, result);
}

double pixel_lanes_cost(const Correlation& correlation) {
  // A tile of few rows waits for its loads.
  const double rows = std::max<double>(correlation.result_channels, kUnalignedLoadCost);
  const double vectors = correlation.batch * vectors_over_grid(correlation);
  return rows * vectors * (correlation.depth() + kStoreCost * correlation.phase_taps.size());
}

}  // namespace penlight::kernels::conv
