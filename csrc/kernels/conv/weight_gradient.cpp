#include "kernels/conv/weight_gradient.h"

#include <atomic>
#include <cmath>

#include "kernels/conv/panel.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kMostChunks = 64, kChunkPointsUnit = 256;
constexpr int64_t kMostTotalsFloats = 8 * 1024 * 1024 / sizeof(float);
constexpr int64_t kFinishGrain = 1 << 13;

// The totals that one task adds to stay in the second-level cache.
constexpr int64_t kTaskRows = 512, kTaskChannels = 128;
constexpr int64_t kGroupedTaskWork = 240'000;

constexpr int64_t kPanelBandFloats = 256 * 1024 / sizeof(float), kPanelBandPoints = 384;
constexpr int64_t kDotBandFloats = 128 * 1024 / sizeof(float), kDotBandPoints = 2048;
constexpr int64_t kLeastBandPoints = 64;
constexpr int kMostDots = 9;

// Some rows and output channels of one group's totals, and one band to add to them.
struct Update {
  const float* band;
  int64_t band_image_stride, images, points;
  std::span<const int64_t> rows;
  const float* gradient;  // at the band's first point
  int64_t gradient_image_stride, plane, channels;
  float* totals;
  int64_t totals_stride;
  bool is_first, is_paired;
};

// Lanes are output channels: the gradient is transposed into panels, and the band's values are the scalars.
void update_by_panels(const Update& update, std::span<const int64_t> points) {
  const Scratch<float> panel(update.images * update.points * panel_width(0, update.channels));
  for (int64_t first = 0; first < update.channels; first += kPanelWidth) {
    const int64_t channels = std::min(kPanelWidth, update.channels - first),
                  width = round_up(channels, kWidth);
    for (int64_t image = 0; image < update.images; ++image) {
      planes_to_panel(update.gradient + image * update.gradient_image_stride + first * update.plane,
                      update.plane, channels, update.points, panel.data() + image * update.points * width,
                      {width});
    }
    multiply({.scalars = update.band,
              .rows = update.rows,
              .depth = points.first(update.images * update.points),
              .panel = panel.data(),
              .panel_stride = width,
              .width = width,
              .result = update.totals + first,
              .result_stride = update.totals_stride,
              .addend = update.is_first ? nullptr : update.totals + first,
              .addend_stride = update.totals_stride,
              .is_paired = update.is_paired});
  }
}

template <int kRows>
void add_dots(const Update& update, const LaneMap& lanes, int64_t channel, int64_t first_row) {
  Floats sums[kRows] = {};
  int64_t offsets[kRows];
#pragma GCC unroll 9
  for (int r = 0; r < kRows; ++r) offsets[r] = update.rows[first_row + r];
  for (int64_t image = 0; image < update.images; ++image) {
    const float* gradient = update.gradient + image * update.gradient_image_stride + channel * update.plane;
    const float* band = update.band + image * update.band_image_stride;
    const int32_t* lane_points = lanes.lane_points.data();
    for (int64_t point : lanes.first_points) {
      const int count = std::min(kWidth, update.points - point);
      if (count <= 0) break;
      const Ints order = load(lane_points);
      const Floats factors = permute(load_first(gradient + point, count), order);
      const Ints is_point = order < count;
#pragma GCC unroll 9
      for (int r = 0; r < kRows; ++r) {
        const Floats sum = fma(load(band + offsets[r]), factors, sums[r]);
        sums[r] = is_point ? sum : sums[r];
      }
      band += kWidth;
      lane_points += kWidth;
    }
  }
#pragma GCC unroll 9
  for (int r = 0; r < kRows; ++r) {
    float& total = update.totals[(first_row + r) * update.totals_stride + channel];
    total = (update.is_first ? 0 : total) + sum_lanes(sums[r]);
  }
}

// Lanes are grid points, and each weight is a dot product. This serves depthwise layers and few output
// channels.
void update_by_dots(const Update& update, const LaneMap& lanes) {
  static constexpr auto kLoops = []<int... index>(std::integer_sequence<int, index...>) {
    return std::array{add_dots<index + 1>...};
  }(std::make_integer_sequence<int, kMostDots>{});
  const int64_t rows = std::ssize(update.rows);
  for (int64_t row = 0; row < rows; row += kMostDots) {
    const auto loop = kLoops[std::min<int64_t>(kMostDots, rows - row) - 1];
    for (int64_t channel = 0; channel < update.channels; ++channel) loop(update, lanes, channel, row);
  }
}

double panels_cost(const Correlation& correlation) {
  constexpr double kTransposeCost = 12;
  const double per_point = correlation.depth() * panel_penalty(correlation.result_channels) + kTransposeCost;
  return per_point * correlation.batch * volume(correlation.grid) *
         ceil_div(correlation.result_channels, kWidth);
}

double dots_cost(const Correlation& correlation) {
  constexpr double kLoadCost = 2.5, kFoldCost = 12;
  if (correlation.is_paired) return INFINITY;
  return (kLoadCost * correlation.batch * vectors_over_grid(correlation) + kFoldCost) *
         correlation.group_weights();
}

}  // namespace

int64_t wanted_chunks(const Correlation& correlation) {
  // More chunks feed more threads, and each costs a pass over the weights. The square root balances the two.
  const int64_t by_points = std::sqrt(correlation.batch * volume(correlation.grid) / kChunkPointsUnit);
  const int64_t by_memory = kMostTotalsFloats / (correlation.groups * correlation.group_weights());
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(std::min(by_points, by_memory), 1, kMostChunks));
}

ChunkTotals::ChunkTotals(const Correlation& correlation, int64_t chunks, int64_t row_stride)
    : correlation_(correlation),
      chunks_(chunks),
      row_stride_(row_stride),
      totals_(chunks * correlation.groups * correlation.depth() * row_stride) {}

bool ChunkTotals::finish(float* result) const {
  const int64_t depth = correlation_.depth(), channels = correlation_.result_channels;
  const int64_t chunk_stride = correlation_.groups * depth * row_stride_;
  std::atomic<bool> finite = true;
  const int64_t grain = round_up(ceil_div(kFinishGrain, row_stride_), kWidth);
  parallel_for(correlation_.groups * depth, grain, [&](int64_t begin, int64_t end) {
    float* sums = totals_.data() + begin * row_stride_;
    Floats probe{};
    for_each_vector<float>((end - begin) * row_stride_, [&](auto at) {
      Floats sum = at.load(sums);
      for (int64_t chunk = 1; chunk < chunks_; ++chunk) sum += at.load(sums + chunk * chunk_stride);
      at.store(sums, sum);
      probe += sum - sum;
    });
    if (sum_lanes(probe) != 0) finite = false;

    while (begin < end) {
      const int64_t group = begin / depth, row = begin % depth, count = std::min(end - begin, depth - row);
      const float* from = totals_.data() + begin * row_stride_;
      float* to = result + group * channels * depth + row;
      if (row_stride_ % kWidth == 0) {
        panel_to_planes(from, {row_stride_}, channels, count, to, depth);
      } else {
        for (int64_t channel = 0; channel < channels; ++channel) {
          for (int64_t r = 0; r < count; ++r) to[channel * depth + r] = from[r * row_stride_ + channel];
        }
      }
      begin += count;
    }
  });
  return finite;
}

double direct_weight_gradient_cost(const Correlation& correlation) {
  return std::min(panels_cost(correlation), dots_cost(correlation));
}

void direct_weight_gradient(const Correlation& correlation, const float* input, const float* gradient,
                            float* result) {
  const bool by_dots = dots_cost(correlation) < panels_cost(correlation);
  const int64_t groups = correlation.groups, taps = correlation.taps(), plane = volume(correlation.grid);
  const int64_t inputs = correlation.source_channels, outputs = correlation.result_channels;

  // The bands and the chunks fix the order of the sum, so nothing here may depend on the threads.
  const int64_t most_inputs = std::clamp<int64_t>(kTaskRows / taps, 1, inputs),
                wanted = wanted_chunks(correlation);
  const BandLayout layout(correlation,
                          {.least_points = kLeastBandPoints,
                           .most_points = by_dots ? kDotBandPoints : kPanelBandPoints,
                           .channel_floats = (by_dots ? kDotBandFloats : kPanelBandFloats) / most_inputs,
                           .most_images = ceil_div(correlation.batch, wanted)});
  const int64_t bands = layout.count(), chunks = std::min(wanted, bands);
  const ChunkTotals totals(correlation, chunks, by_dots ? outputs : round_up(outputs, kWidth));

  const int64_t group_work = correlation.batch * plane / chunks * correlation.group_weights();
  const int64_t group_parts = ceil_div(groups, ceil_div(kGroupedTaskWork, group_work));
  const int64_t output_parts = ceil_div(outputs, kTaskChannels);
  int64_t input_parts = ceil_div(inputs, most_inputs);
  input_parts *= parts_for_threads(chunks * group_parts * output_parts * input_parts, inputs / input_parts,
                                   1.0 * group_work * chunks * groups);
  const int64_t band_inputs = ceil_div(inputs, input_parts);
  const Extents parts{group_parts, output_parts, ceil_div(inputs, band_inputs)};

  const std::vector<int64_t> rows = layout.depth_offsets(band_inputs, correlation.phase_taps[0]);
  const LaneMap lanes(layout);
  parallel_chunks(chunks * volume(parts), [&](int64_t task) {
    const int64_t chunk = task / volume(parts);
    const auto [group_part, output_part, input_part] = unravel(task % volume(parts), parts);
    const Share own_bands(bands, chunks, chunk), own_groups(groups, group_parts, group_part);
    const int64_t first_input = input_part * band_inputs,
                  own_inputs = std::min(band_inputs, inputs - first_input);
    const int64_t first_output = output_part * kTaskChannels;
    Update update{.band_image_stride = own_inputs * layout.channel_stride,
                  .rows = std::span(rows).first(own_inputs * taps),
                  .gradient_image_stride = groups * outputs * plane,
                  .plane = plane,
                  .channels = std::min(kTaskChannels, outputs - first_output),
                  .totals_stride = totals.row_stride(),
                  .is_paired = correlation.is_paired};
    const auto points = by_dots ? std::vector<int64_t>() : layout.point_offsets(update.band_image_stride);

    for (int64_t index = own_bands.begin; index < own_bands.end; ++index) {
      const BandPlace place = layout.place(index);
      Band band(layout, place, own_inputs);
      update.band = band.data();
      update.images = place.images;
      update.points = place.points();
      update.is_first = index == own_bands.begin;
      for (int64_t group = own_groups.begin; group < own_groups.end; ++group) {
        band.load(input + (group * inputs + first_input) * volume(correlation.source));
        update.gradient = gradient + place.first_image * update.gradient_image_stride +
                          (group * outputs + first_output) * plane + ravel(place.origin, correlation.grid);
        update.totals = totals.rows(chunk, group) + first_input * taps * totals.row_stride() + first_output;
        by_dots ? update_by_dots(update, lanes) : update_by_panels(update, points);
      }
    }
  });
  totals.finish(result);
}

}  // namespace penlight::kernels::conv
