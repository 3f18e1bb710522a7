#include "kernels/conv/correlation.h"

#include <algorithm>
#include <numeric>

#include "core/thread_pool.h"

namespace penlight::kernels::conv {
namespace {

constexpr double kLeastTaskWork = 100'000;  // multiply-adds; a few hand-offs' worth of time
constexpr int64_t kAmpleTasksPerThread = 6;

std::vector<int64_t> distinct(std::vector<int64_t> values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

Axis make_axis(int64_t taps, int64_t stride, int64_t padding, int64_t dilation, bool forward) {
  Axis axis{.source_step = forward ? stride : 1, .result_step = forward ? 1 : stride};
  axis.shifts.resize(taps);
  axis.tap_phases.resize(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t reach = tap * dilation - padding;
    const int64_t phase = forward ? 0 : (reach % stride + stride) % stride;
    axis.shifts[tap] = forward ? reach : (phase - reach) / stride;
    axis.tap_phases[tap] = phase;
  }
  axis.phases = distinct(axis.tap_phases);
  axis.own_starts = distinct(axis.shifts);
  for (int64_t& phase : axis.tap_phases)
    phase = std::ranges::lower_bound(axis.phases, phase) - axis.phases.begin();
  const int64_t least = axis.own_starts.front();
  std::vector<int64_t> starts = axis.own_starts;
  for (int64_t& start : starts) start = least + (start - least) % axis.source_step;
  axis.grid_starts = distinct(std::move(starts));
  axis.halo = (axis.own_starts.back() - least) / axis.source_step;
  return axis;
}

}  // namespace

Correlation::Correlation(const Shape& shape, Direction direction)
    : batch(shape.batch), groups(shape.groups), kernel(shape.kernel), is_paired(shape.is_paired) {
  const bool forward = direction == Direction::kForward;
  source_channels = forward ? shape.in_channels : shape.out_channels;
  result_channels = forward ? shape.out_channels : shape.in_channels;
  source = forward ? shape.input : shape.output;
  result = forward ? shape.output : shape.input;
  source_weight_stride = forward ? taps() : shape.in_channels * taps();
  result_weight_stride = forward ? shape.in_channels * taps() : taps();

  Extents phase_counts;
  for (int a = 0; a < 3; ++a) {
    axes[a] = make_axis(kernel[a], shape.stride[a], shape.padding[a], shape.dilation[a], forward);
    grid[a] = ceil_div(result[a], axes[a].result_step);
    phase_counts[a] = std::ssize(axes[a].phases);
  }
  phase_taps.resize(volume(phase_counts));
  for (int64_t tap = 0; tap < taps(); ++tap) {
    const auto [z, y, x] = unravel(tap, kernel);
    const Extents phase{axes[0].tap_phases[z], axes[1].tap_phases[y], axes[2].tap_phases[x]};
    phase_taps[ravel(phase, phase_counts)].push_back(tap);
  }
}

std::vector<int64_t> Correlation::by_columns(std::vector<int64_t> taps) const {
  std::ranges::sort(taps, {}, [&](int64_t tap) {
    const auto [z, y, x] = unravel(tap, kernel);
    return Extents{z, x, axes[1].shifts[y]};
  });
  return taps;
}

int64_t parts_for_threads(int64_t tasks, int64_t most, double work) {
  const int64_t threads = thread_count();
  if (tasks >= kAmpleTasksPerThread * threads) return 1;
  const int64_t even = std::min(threads / std::gcd(tasks, threads), ceil_div(2 * threads, tasks) + 1);
  const double worthwhile = std::min<double>(work / (tasks * kLeastTaskWork), most);
  return std::clamp<int64_t>(worthwhile, 1, even);
}

}  // namespace penlight::kernels::conv
