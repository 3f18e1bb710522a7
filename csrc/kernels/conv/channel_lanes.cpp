// The direct method whose vectors run along the result's channels.
//
// The packed weights are [group][panel][phase][source channel][tap of the phase][channel of the panel].
#include <optional>

#include "kernels/conv/direct.h"
#include "kernels/conv/panel.h"
#include "kernels/conv/pieces.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kBandFloats = 384 * 1024 / sizeof(float);
// Weights that come from memory need many points to hide behind.
constexpr int64_t kLeastBandPoints = 100, kMostBandPoints = 256;
constexpr int64_t kPackGrain = 1 << 14;

int64_t panel_offset(const Correlation& correlation, int64_t group, int64_t first_channel) {
  return (group * round_up(correlation.result_channels, kWidth) + first_channel) * correlation.depth();
}

// Whether each result channel's weights lie in the order of its sum.
bool packs_by_transposing(const Correlation& correlation) {
  return correlation.source_weight_stride == correlation.taps() && correlation.phase_taps.size() == 1;
}

void pack_panel(const Correlation& correlation, const float* weight, int64_t channels, float* panel) {
  const int64_t width = round_up(channels, kWidth), taps = correlation.taps();
  const int64_t stride = correlation.result_weight_stride;
  if (packs_by_transposing(correlation)) {
    return planes_to_panel(weight, stride, channels, correlation.depth(), panel, {width});
  }
  const Scratch<float> by_tap(taps * width);
  for (int64_t source = 0; source < correlation.source_channels; ++source) {
    const float* from = weight + source * correlation.source_weight_stride;
    if (stride == 1) {
      for_each_vector<float>(channels, [&](auto at) { store(by_tap.data() + at.index, at.load(from)); });
    } else {
      planes_to_panel(from, stride, channels, taps, by_tap.data(), {width});
    }
    float* phase = panel;
    for (const std::vector<int64_t>& phase_taps : correlation.phase_taps) {
      float* to = phase + source * std::ssize(phase_taps) * width;
      for (int64_t tap : phase_taps) {
        for (int64_t lane = 0; lane < width; lane += kWidth, to += kWidth)
          store(to, load(&by_tap[tap * width + lane]));
      }
      phase += correlation.source_channels * std::ssize(phase_taps) * width;
    }
  }
}

class ChannelLanes final : public PieceKernel {
 public:
  ChannelLanes(const BandLayout& layout, Weights weights)
      : correlation_(layout.correlation),
        weights_(weights),
        points_(layout.point_offsets(correlation_.source_channels * layout.channel_stride)) {
    int64_t start = 0;
    for (const std::vector<int64_t>& taps : correlation_.phase_taps) {
      phase_depths_.push_back(layout.depth_offsets(correlation_.source_channels, taps));
      phase_starts_.push_back(std::exchange(start, start + std::ssize(phase_depths_.back())));
    }
  }

  void compute(const Piece& piece) const override {
    const int64_t width = round_up(piece.channels, kWidth), rows = piece.images * piece.points;
    const std::vector<int64_t>& depth = phase_depths_[piece.phase];
    float bias[kPanelWidth] = {};
    if (piece.bias) std::copy_n(piece.bias, piece.channels, bias);

    const Scratch<float> sums(rows * width);
    PanelProduct product{.scalars = piece.band,
                         .rows = std::span(points_).first(rows),
                         .depth = depth,
                         .panel_stride = width,
                         .width = width,
                         .result = sums.data(),
                         .result_stride = width,
                         .addend = piece.bias ? bias : nullptr,
                         .is_chained = true,
                         .is_paired = correlation_.is_paired};
    if (weights_.prepared) {
      product.panel = weights_.prepared + panel_offset(correlation_, piece.group, piece.first_channel) +
                      phase_starts_[piece.phase] * width;
      product.next_panel = product.panel + std::ssize(depth) * width;
      multiply(product);
    } else {
      pack_and_multiply(piece, product);
    }
    for (int64_t image = 0; image < piece.images; ++image) {
      panel_to_planes(sums.data() + image * piece.points * width, {width}, piece.channels, piece.points,
                      piece.result + image * piece.image_stride, piece.channel_stride);
    }
  }

 private:
  // Each block goes from the packing to the multipliers through the first-level cache, while the plain
  // weights of the next arrive from memory.
  void pack_and_multiply(const Piece& piece, PanelProduct product) const {
    const std::span<const int64_t> depth = product.depth;
    const int64_t terms = std::ssize(depth), step = block_depth(terms, product.width);
    const float* plain =
        weights_.plain + piece.group * correlation_.group_weights() + piece.first_channel * terms;
    const Scratch<float> block(step * product.width);
    product.panel = block.data();
    for (int64_t first = 0; first < terms; first += step) {
      product.depth = depth.subspan(first, std::min(step, terms - first));
      planes_to_panel(plain + first, terms, piece.channels, product.depth.size(), block.data(),
                      {product.width});
      const int64_t next = first + step < terms ? first + step : piece.channels * terms;
      Lookahead next_block(piece.channels, step, Matrix<const float>{plain + next, terms},
                           turns_in_product(product.rows.size(), product.depth.size()));
      product.next_block = &next_block;
      multiply(product);
      product.addend = product.result;
      product.addend_stride = product.result_stride;
    }
  }

  const Correlation& correlation_;
  Weights weights_;
  std::vector<int64_t> points_, phase_starts_;
  std::vector<std::vector<int64_t>> phase_depths_;
};

}  // namespace

int64_t packed_size(const Correlation& correlation) {
  return panel_offset(correlation, correlation.groups, 0);
}

void pack_weights(const Correlation& correlation, const float* weight, float* packed) {
  const int64_t channels = correlation.result_channels, panels = ceil_div(channels, kPanelWidth);
  const int64_t grain = kPackGrain / (kPanelWidth * correlation.depth());
  parallel_for(correlation.groups * panels, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t group = index / panels, first = index % panels * kPanelWidth;
      pack_panel(correlation,
                 weight + group * correlation.group_weights() + first * correlation.result_weight_stride,
                 std::min(kPanelWidth, channels - first), packed + panel_offset(correlation, group, first));
    }
  });
}

void correlate_channel_lanes(const Correlation& correlation, const float* source, Weights weights,
                             const float* bias, float* result) {
  const BandLayout layout =
      layout_for_threads(correlation, {.least_points = kLeastBandPoints,
                                       .most_points = kMostBandPoints,
                                       .channel_floats = kBandFloats / correlation.source_channels,
                                       .most_images = correlation.batch});
  const bool is_shared = layout.count() > thread_count() && packed_size(correlation) <= kMostTemporaryFloats;
  std::optional<Scratch<float>> packed;
  if (!weights.prepared && (is_shared || !packs_by_transposing(correlation))) {
    pack_weights(correlation, weights.plain, packed.emplace(packed_size(correlation)).data());
    weights.prepared = packed->data();
  }
  compute_pieces(layout, ChannelLanes(layout, weights), kPanelWidth, source, bias, result);
}

double channel_lanes_cost(const Correlation& correlation) {
  constexpr double kTransposeCost = 14, kPackCost = 24;  // for each vector
  const double points = volume(correlation.grid);
  const double products = points * correlation.depth() * panel_penalty(correlation.result_channels);
  const double stores = kTransposeCost * round_up(points, kWidth) * correlation.phase_taps.size();
  // A batch of one is taken for inference, where packed weights are kept, or packed in the cache.
  const double packing = correlation.batch > 1 ? kPackCost * correlation.depth() : 0;
  return ceil_div(correlation.result_channels, kWidth) * (correlation.batch * (products + stores) + packing);
}

}  // namespace penlight::kernels::conv
