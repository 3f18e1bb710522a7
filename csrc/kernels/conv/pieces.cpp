#include "kernels/conv/pieces.h"

#include <algorithm>

#include "core/thread_pool.h"

namespace penlight::kernels::conv {
namespace {

// Small groups share a task until it has this many multiply-adds, which spreads the cost of setting up a
// band.
constexpr int64_t kGroupedTaskWork = 120'000;
// A thread's share of an image must have this many points; otherwise the threads divide the channels.
constexpr int64_t kLeastThreadPoints = 256;
constexpr int64_t kFillGrain = 1 << 14;

// Weaves the dense phases of one band into a strided result.
class Weaver {
 public:
  Weaver(const Correlation& correlation, const BandPlace& place) : across_(correlation.axes[2]) {
    const auto& [deep, down, across] = correlation.axes;
    const auto [origin, extent] = std::pair(place.origin, place.extent);
    const int64_t x = origin[2] * across.result_step;
    columns_ = std::min(extent[2] * across.result_step, correlation.result[2] - x);
    for (int64_t row = 0; row < extent[0] * extent[1]; ++row) {
      const Extents point = unravel(row * extent[2], extent);
      int64_t phase = 0;
      for (int64_t z_phase : deep.phases) {
        for (int64_t y_phase : down.phases) {
          const int64_t z = (origin[0] + point[0]) * deep.result_step + z_phase;
          const int64_t y = (origin[1] + point[1]) * down.result_step + y_phase;
          if (z < correlation.result[0] && y < correlation.result[1]) {
            rows_.push_back({phase, row * extent[2], ravel({z, y, x}, correlation.result)});
          }
          phase += std::ssize(across.phases);
        }
      }
    }
  }

  void weave(const float* phases, int64_t phase_stride, float* plane) const {
    const bool pairs = across_.result_step == 2 && across_.phases.size() == 2;
    for (const Row& row : rows_) {
      const float* from = phases + row.first_phase * phase_stride + row.point;
      pairs ? weave_pair(from, from + phase_stride, plane + row.to)
            : scatter(from, phase_stride, plane + row.to);
    }
  }

 private:
  struct Row {
    int64_t first_phase, point, to;
  };

  // Reads up to a vector past the end of each phase.
  void weave_pair(const float* even, const float* odd, float* to) const {
    for_each_vector<float>(columns_, [&](auto at) {
      at.store(to, interleave<0>(load(even + at.index / 2), load(odd + at.index / 2)));
    });
  }

  void scatter(const float* from, int64_t phase_stride, float* to) const {
    const int64_t step = across_.result_step, columns = columns_;
    for (int64_t phase : across_.phases) {
      for (int64_t x = phase, point = 0; x < columns; x += step, ++point) to[x] = from[point];
      from += phase_stride;
    }
  }

  const Axis& across_;
  int64_t columns_;
  std::vector<Row> rows_;
};

// Where the stride exceeds the kernel, no tap reaches some phases, and they hold the bias alone.
void fill_unreached(const Correlation& correlation, const float* bias, float* result) {
  const auto all_reached = [](const Axis& axis) { return std::ssize(axis.phases) == axis.result_step; };
  if (std::ranges::all_of(correlation.axes, all_reached)) return;
  const int64_t channels = correlation.groups * correlation.result_channels,
                plane = volume(correlation.result);
  parallel_for(correlation.batch * channels, kFillGrain / plane, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Floats value = splat(bias ? bias[index % channels] : 0.0f);
      for_each_vector<float>(plane, [&](auto at) { at.store(result + index * plane, value); });
    }
  });
}

}  // namespace

BandLayout layout_for_threads(const Correlation& correlation, BandLimits limits) {
  const int64_t threads = thread_count(), points = volume(correlation.grid);
  const int64_t wanted_cuts = ceil_div(threads, correlation.batch * correlation.groups);
  // Threads that divide the points each read all the weights; those that divide the channels, all the source.
  if (correlation.result_channels * correlation.taps() < 4 * correlation.batch * points) {
    limits.most_images = std::min(limits.most_images, ceil_div(correlation.batch, threads));
    limits.most_points =
        std::min(limits.most_points, std::max(kLeastThreadPoints, ceil_div(points, wanted_cuts)));
  }
  return BandLayout(correlation, limits, std::clamp<int64_t>(points / kLeastThreadPoints, 1, wanted_cuts));
}

void compute_pieces(const BandLayout& layout, const PieceKernel& kernel, int64_t piece_channels,
                    const float* source, const float* bias, float* result) {
  const Correlation& correlation = layout.correlation;
  const int64_t channels = correlation.result_channels, groups = correlation.groups;
  const int64_t plane = volume(correlation.result), image_stride = groups * channels * plane;
  const int64_t phases = std::ssize(correlation.phase_taps), pieces = ceil_div(channels, piece_channels);
  const bool strided = correlation.has_strided_result();
  fill_unreached(correlation, bias, result);

  const int64_t band_work = layout.images * volume(layout.extent) * correlation.group_weights();
  const int64_t group_parts = ceil_div(groups, ceil_div(kGroupedTaskWork, band_work));
  const int64_t bands = layout.count(), cuts = volume(layout.cuts);
  const int64_t channel_parts =
      parts_for_threads(bands * group_parts, pieces, 1.0 * band_work * bands * groups);

  // Tasks go in the order of the result's memory, as those of the neighbouring operations do.
  parallel_chunks(bands * group_parts * channel_parts, [&](int64_t task) {
    const auto [images_index, group_part, cut] =
        unravel(task / channel_parts, {bands / cuts, group_parts, cuts});
    const BandPlace place = layout.place(images_index * cuts + cut);
    const Share own_groups(groups, group_parts, group_part),
        own_pieces(pieces, channel_parts, task % channel_parts);
    const int64_t points = place.points(), phase_stride = place.images * piece_channels * points;
    Band band(layout, place, correlation.source_channels);
    Piece piece{.band = band.data(), .images = place.images, .points = points};

    const auto for_each_piece = [&](const auto& body) {
      for (piece.group = own_groups.begin; piece.group < own_groups.end; ++piece.group) {
        band.load(source + piece.group * correlation.source_channels * volume(correlation.source));
        for (int64_t index = own_pieces.begin; index < own_pieces.end; ++index) {
          piece.first_channel = index * piece_channels;
          piece.channels = std::min(piece_channels, channels - piece.first_channel);
          const int64_t channel = piece.group * channels + piece.first_channel;
          piece.bias = bias ? bias + channel : nullptr;
          body(result + place.first_image * image_stride + channel * plane);
        }
      }
    };
    if (!strided) {
      piece.image_stride = image_stride;
      piece.channel_stride = plane;
      return for_each_piece([&](float* planes) {
        piece.result = planes + ravel(place.origin, correlation.grid);
        kernel.compute(piece);
      });
    }
    const Weaver weaver(correlation, place);
    const Scratch<float> dense(phases * phase_stride + kWidth);
    piece.image_stride = piece_channels * points;
    piece.channel_stride = points;
    for_each_piece([&](float* planes) {
      for (piece.phase = 0; piece.phase < phases; ++piece.phase) {
        piece.result = dense.data() + piece.phase * phase_stride;
        kernel.compute(piece);
      }
      for (int64_t image = 0; image < place.images; ++image) {
        for (int64_t channel = 0; channel < piece.channels; ++channel) {
          weaver.weave(dense.data() + image * piece.image_stride + channel * points, phase_stride,
                       planes + image * image_stride + channel * plane);
        }
      }
    });
  });
}

}  // namespace penlight::kernels::conv
