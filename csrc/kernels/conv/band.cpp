#include "kernels/conv/band.h"

#include <algorithm>

namespace penlight::kernels::conv {
namespace {

int64_t channel_floats(const Correlation& correlation, const Extents& extent) {
  int64_t floats = 1;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = correlation.axes[a];
    floats *= std::ssize(axis.copy_starts(extent[a])) * axis.copy_length(extent[a]);
  }
  return floats;
}

// The largest box within the limits whose points are neighbours in the grid.
Extents fit_extent(const Correlation& correlation, const BandLimits& limits, int64_t cut_multiple) {
  const auto fits = [&](const Extents& extent) {
    const int64_t points = volume(extent);
    return points <= limits.least_points ||
           (points <= limits.most_points && channel_floats(correlation, extent) <= limits.channel_floats);
  };
  Extents extent = correlation.grid;
  if (fits(extent)) return extent;
  int a = 0;
  for (extent[a] = 1; !fits(extent); extent[a] = 1) ++a;

  const int64_t whole = correlation.grid[a];
  int64_t good = 1;
  for (int64_t bad = whole; bad - good > 1;) {
    extent[a] = (good + bad) / 2;
    (fits(extent) ? good : bad) = extent[a];
  }
  extent[a] = ceil_div(whole, round_up(ceil_div(whole, good), cut_multiple));
  if (a == 2) extent[a] = std::min(whole, round_up(extent[a], kLineFloats));
  return extent;
}

PENLIGHT_INLINE Floats even_lanes(Floats a, Floats b) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) {
    return __builtin_shufflevector(a, b, (2 * lane)...);
  }(std::make_integer_sequence<int, kWidth>{});
}

}  // namespace

BandLayout::BandLayout(const Correlation& correlation, const BandLimits& limits, int64_t cut_multiple)
    : correlation(correlation), extent(fit_extent(correlation, limits, cut_multiple)) {
  for (int a = 0; a < 3; ++a) {
    cuts[a] = ceil_div(correlation.grid[a], extent[a]);
    copy[a] = correlation.axes[a].copy_length(extent[a]);
    copies[a] = std::ssize(correlation.axes[a].copy_starts(extent[a]));
  }
  channel_stride = volume(copies) * volume(copy);
  if (channel_stride > 2 * kLineFloats) channel_stride = spread_stride(channel_stride);

  // Only whole images share a band, so that a band that is cut short has a prefix of the points.
  const int64_t points = volume(extent), most_images = volume(cuts) == 1 ? limits.most_images : 1;
  const int64_t fitting = std::min(limits.most_points / points, limits.channel_floats / channel_stride);
  images = std::clamp<int64_t>(std::max(fitting, limits.least_points / points), 1, most_images);
  images = ceil_div(correlation.batch, ceil_div(correlation.batch, images));
}

int64_t BandLayout::count() const { return ceil_div(correlation.batch, images) * volume(cuts); }

BandPlace BandLayout::place(int64_t index) const {
  BandPlace place{.first_image = index / volume(cuts) * images,
                  .origin = unravel(index % volume(cuts), cuts)};
  place.images = std::min(images, correlation.batch - place.first_image);
  for (int a = 0; a < 3; ++a) {
    place.origin[a] *= extent[a];
    place.extent[a] = std::min(extent[a], correlation.grid[a] - place.origin[a]);
  }
  return place;
}

std::vector<int64_t> BandLayout::point_offsets(int64_t image_stride) const {
  std::vector<int64_t> offsets(images * volume(extent));
  int64_t* next = offsets.data();
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t row = 0; row < extent[0] * extent[1]; ++row) {
      const int64_t first = image * image_stride + point_offset(row * extent[2]);
      for (int64_t x = 0; x < extent[2]; ++x) *next++ = first + x;
    }
  }
  return offsets;
}

std::vector<int64_t> BandLayout::depth_offsets(int64_t channels, const std::vector<int64_t>& taps) const {
  std::vector<int64_t> offsets(channels * taps.size());
  for (size_t index = 0; index < taps.size(); ++index) {
    const Extents tap = unravel(taps[index], correlation.kernel);
    Extents which_copy, within;
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = correlation.axes[a];
      const int64_t shift = axis.shifts[tap[a]];
      const std::vector<int64_t>& starts = axis.copy_starts(extent[a]);
      within[a] = axis.shares_copies(extent[a]) ? (shift - starts.front()) / axis.source_step : 0;
      which_copy[a] = std::ranges::lower_bound(starts, shift - within[a] * axis.source_step) - starts.begin();
    }
    offsets[index] = ravel(which_copy, copies) * volume(copy) + ravel(within, copy);
  }
  for (size_t index = taps.size(); index < offsets.size(); ++index) {
    offsets[index] = offsets[index - taps.size()] + channel_stride;
  }
  return offsets;
}

Band::Band(const BandLayout& layout, const BandPlace& place, int64_t channels)
    : layout_(layout),
      place_(place),
      channels_(channels),
      memory_(place.images * channels * layout.channel_stride + kWidth) {
  runs_.reserve(volume(layout.copies) * layout.copy[0] * layout.copy[1]);
  for (int64_t index = 0; index < volume(layout.copies); ++index) add_runs(unravel(index, layout.copies));
  const bool all_overwritten = layout.correlation.taps() == 1 && runs_.size() == 1 && runs_[0].to == 0 &&
                               runs_[0].count == place.points() &&
                               layout.correlation.axes[2].source_step <= 2;
  if (!all_overwritten) std::memset(memory_.data(), 0, memory_.span().size_bytes());
}

void Band::add_runs(const Extents& which_copy) {
  const Correlation& correlation = layout_.correlation;
  Extents start, step, begin, end;  // element i of the copy is source[start + i * step], if begin <= i < end
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = correlation.axes[a];
    step[a] = axis.source_step;
    start[a] = place_.origin[a] * step[a] + axis.copy_starts(layout_.extent[a])[which_copy[a]];
    begin[a] = ceil_div(std::max<int64_t>(-start[a], 0), step[a]);
    end[a] = std::min(ceil_div(correlation.source[a] - start[a], step[a]),
                      layout_.copy[a] - layout_.extent[a] + place_.extent[a]);
    if (begin[a] >= end[a]) return;
  }
  const int64_t base = ravel(which_copy, layout_.copies) * volume(layout_.copy);
  for (int64_t z = begin[0]; z < end[0]; ++z) {
    for (int64_t y = begin[1]; y < end[1]; ++y) {
      const Extents from{start[0] + z * step[0], start[1] + y * step[1], start[2] + begin[2] * step[2]};
      const Run run{ravel(from, correlation.source), base + ravel({z, y, begin[2]}, layout_.copy),
                    end[2] - begin[2]};
      Run* last = runs_.empty() ? nullptr : &runs_.back();
      if (last && last->to + last->count == run.to && last->from + last->count * step[2] == run.from) {
        last->count += run.count;
      } else {
        runs_.push_back(run);
      }
    }
  }
}

template <class Copy>
void Band::copy_runs(const float* source, const Copy& copy_run) {
  const Correlation& correlation = layout_.correlation;
  const int64_t plane = volume(correlation.source), channels = channels_,
                channel_stride = layout_.channel_stride;
  const std::span<const Run> runs = runs_;
  float* to = memory_.data();
  for (int64_t image = place_.first_image; image < place_.first_image + place_.images; ++image) {
    const float* from = source + image * correlation.groups * correlation.source_channels * plane;
    for (int64_t channel = 0; channel < channels; ++channel, from += plane, to += channel_stride) {
      for (const Run run : runs) copy_run(from + run.from, to + run.to, run.count);
    }
  }
}

void Band::load(const float* source) {
  const int64_t step = layout_.correlation.axes[2].source_step;
  if (step == 1) {
    copy_runs(source, [](const float* from, float* to, int64_t count) {
      for (; count > kWidth; count -= kWidth, from += kWidth, to += kWidth) store(to, kernels::load(from));
      store(to, load_first(from, count));
    });
  } else if (step == 2) {
    copy_runs(source, [](const float* from, float* to, int64_t count) {
      for (; count > kWidth; count -= kWidth, from += 2 * kWidth, to += kWidth) {
        store(to, even_lanes(kernels::load(from), kernels::load(from + kWidth)));
      }
      const int64_t spanned = 2 * count - 1, low = std::min(spanned, kWidth);
      store(to, even_lanes(load_first(from, low), load_first(from + low, spanned - low)));
    });
  } else {
    copy_runs(source, [step](const float* from, float* to, int64_t count) {
      for (int64_t index = 0; index < count; ++index) to[index] = from[index * step];
    });
  }
}

LaneMap::LaneMap(const BandLayout& layout) {
  const int64_t points = volume(layout.extent), columns = layout.extent[2];
  const int64_t span = layout.point_offset(points - 1) + 1, vectors = ceil_div(span, kWidth);
  has_halo = span > points;
  first_points.resize(vectors);
  point_lanes.resize(vectors * kWidth);
  lane_points.resize(vectors * kWidth, kWidth);
  int64_t known = 0;
  for (int64_t point = 0; point < points;) {
    const int64_t row_offset = layout.point_offset(point);
    for (int64_t offset = row_offset; offset < row_offset + columns; ++offset, ++point) {
      const int64_t vector = offset / kWidth;
      while (known <= vector) first_points[known++] = point;
      lane_points[offset] = point - first_points[vector];
      point_lanes[vector * kWidth + lane_points[offset]] = offset % kWidth;
    }
  }
}

int64_t vectors_over_grid(const Correlation& correlation) {
  const Extents& grid = correlation.grid;
  Extents copy;
  for (int a = 0; a < 3; ++a) copy[a] = correlation.axes[a].copy_length(grid[a]);
  return ravel({grid[0] - 1, grid[1] - 1, grid[2] - 1}, copy) / kWidth + 1;
}

}  // namespace penlight::kernels::conv
