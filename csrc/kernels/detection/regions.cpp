#include "kernels/detection/regions.h"

#include <cmath>
#include <limits>

#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int kBlock = 8;  // channels that share one walk over a bin's pixels

// Appends the taps of one axis to a region.
class AxisTaps {
 public:
  AxisTaps(const RegionPooling& pooling, int axis, Region& region)
      : pooling_(pooling), bins_(pooling.bins[axis]), side_(pooling.sides[axis]), region_(region) {}

  // Returns how many samples a bin takes along this axis.
  double add(double low, double high) {
    low = rounded(low * rounded(pooling_.scale)), high = rounded(high * rounded(pooling_.scale));
    if (!std::isfinite(rounded(high - low))) {
      region_.starts.insert(region_.starts.end(), bins_, region_.taps.size());
      return NAN;
    }
    if (pooling_.binning == Binning::Sampled) return add_samples(low, std::max(rounded(high - low), 1.0));
    if (pooling_.binning == Binning::Centred)
      return add_samples(rounded(low - 0.5), rounded(rounded(high - 0.5) - rounded(low - 0.5)));
    add_pixels(std::round(low), std::round(high), pooling_.binning == Binning::Inclusive);
    return 1;
  }

 private:
  double rounded(double value) const { return pooling_.is_single ? static_cast<float>(value) : value; }

  void add_pixels(double low, double high, bool inclusive) {
    const double width = rounded(std::max(high - low + inclusive, 1.0) / bins_);
    const auto inside = [&](double at) -> int64_t {
      return std::max(0.0, std::min<double>(low + at, side_ - !inclusive));
    };
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const int64_t begin = inside(std::floor(rounded(bin * width))),
                    end = inside(std::ceil(rounded((bin + 1) * width)));
      for (int64_t at = begin; at < end; ++at) region_.taps.push_back({at, 1.0 / (end - begin)});
      region_.starts.push_back(region_.taps.size());
    }
  }

  double add_samples(double low, double length) {
    const double width = rounded(length / bins_),
                 samples = pooling_.samples > 0 ? pooling_.samples : std::ceil(width);
    for (int64_t bin = 0; bin < bins_; ++bin) {
      const double start = rounded(low + rounded(bin * width));
      // A box may be far larger than the image, so skip the samples that cannot touch it.
      const double step = width / samples,
                   first = step > 0 ? std::max(0.0, std::floor((-1 - start) / step) - 1) : 0;
      const double count = step > 0 ? std::min(samples - first, (side_ + 1) / step + 4) : samples;
      for (double at = 0; at < count; ++at)
        add_sample(rounded(start + rounded(rounded((first + at + 0.5) * width) / samples)));
      region_.starts.push_back(region_.taps.size());
    }
    return samples;
  }

  // Within a pixel of the image, a sample takes the value at the edge.
  void add_sample(double place) {
    if (!(place >= -1 && place <= side_) || side_ == 0) return;
    place = std::clamp<double>(place, 0, side_ - 1);
    const int64_t below = place;
    add_tap(below, 1 - (place - below));
    if (place > below) add_tap(below + 1, place - below);
  }

  // Neighbouring samples share pixels.
  void add_tap(int64_t at, double weight) {
    std::vector<Region::Tap>& taps = region_.taps;
    for (size_t back = 1; back <= std::min<size_t>(2, taps.size() - region_.starts.back()); ++back) {
      if (Region::Tap& tap = taps[taps.size() - back]; tap.at == at) return void(tap.weight += weight);
    }
    taps.push_back({at, weight});
  }

  const RegionPooling& pooling_;
  const int64_t bins_, side_;
  Region& region_;
};

// One bin of one box, in a block of channels.
struct Bin {
  std::span<const Region::Tap> rows, columns;
  int64_t width;
  double factor;
  int channels;
  int64_t plane, plane_step, result, result_step;  // the first channel's offsets, and the steps to the next's

  template <class Body>
  void for_each_pixel(const Body& body) const {
    for (const Region::Tap& row : rows)
      for (const Region::Tap& column : columns) body(row.at * width + column.at, row.weight * column.weight);
  }
};

struct BinTask {
  void (*run)(const void* context, const Bin& bin);
  const void* context;
};

// A thread has a block of channels to itself and takes the boxes in order, so sums into the images have one
// order too.
void run_bins(const RegionPooling& pooling, std::span<const Region> regions, BinTask task) {
  const int64_t down = pooling.bins[0], across = pooling.bins[1];
  const int64_t area = pooling.sides[0] * pooling.sides[1], bins = down * across;
  const int64_t plane_step = (pooling.by_position ? bins : 1) * area;
  parallel_for(pooling.channels, kBlock, [&](int64_t first, int64_t end) {
    for (int64_t box = 0; box < std::ssize(regions); ++box) {
      const Region& region = regions[box];
      int64_t plane = (region.image * pooling.channels + first) * plane_step,
              result = (box * pooling.channels + first) * bins;
      for (int64_t row = 0; row < down; ++row) {
        for (int64_t column = 0; column < across; ++column, plane += pooling.by_position * area)
          task.run(task.context,
                   {region.taps_of(row), region.taps_of(down + column), pooling.sides[1], region.factor,
                    static_cast<int>(end - first), plane, plane_step, result++, bins});
      }
    }
  });
}

template <class Body>
void for_each_bin(const RegionPooling& pooling, std::span<const Region> regions, const Body& body) {
  run_bins(pooling, regions,
           {[](const void* context, const Bin& bin) { (*static_cast<const Body*>(context))(bin); }, &body});
}

}  // namespace

Region::Region(const RegionPooling& pooling, const double* row) : image(row[0]), starts{0} {
  const double down = AxisTaps(pooling, 0, *this).add(row[2], row[4]);
  const double samples = down * AxisTaps(pooling, 1, *this).add(row[1], row[3]);
  // As in torchvision, a box with no samples gives zeros, but NaN if it is pooled by position.
  factor = 1 / (pooling.by_position ? samples : std::max(samples, 1.0));
}

template <class T>
void average_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* images,
                     T* result) {
  for_each_bin(pooling, regions, [=](const Bin& bin) {
    T sums[kBlock] = {};
    const T* planes[kBlock];  // a block that is not full repeats its last channel
    for (int at = 0; at < kBlock; ++at)
      planes[at] = images + bin.plane + std::min(at, bin.channels - 1) * bin.plane_step;
    bin.for_each_pixel([&](int64_t pixel, T weight) {
#pragma GCC unroll 8
      for (int at = 0; at < kBlock; ++at) sums[at] += weight * planes[at][pixel];
    });
    for (int at = 0; at < bin.channels; ++at)
      result[bin.result + at * bin.result_step] = sums[at] * T(bin.factor);
  });
}

template <class T>
void spread_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* grad,
                    T* images_grad) {
  for_each_bin(pooling, regions, [=](const Bin& bin) {
    T shares[kBlock];
    for (int at = 0; at < bin.channels; ++at)
      shares[at] = grad[bin.result + at * bin.result_step] * T(bin.factor);
    bin.for_each_pixel([&](int64_t pixel, T weight) {
      for (int at = 0; at < bin.channels; ++at)
        images_grad[bin.plane + at * bin.plane_step + pixel] += weight * shares[at];
    });
  });
}

template <class T>
void maximise_regions(const RegionPooling& pooling, std::span<const Region> regions, const T* images,
                      T* result, int32_t* places) {
  for_each_bin(pooling, regions, [=](const Bin& bin) {
    const bool is_empty = bin.rows.empty() || bin.columns.empty();
    for (int at = 0; at < bin.channels; ++at) {
      const T* plane = images + bin.plane + at * bin.plane_step;
      T best = is_empty ? 0 * bin.factor : std::numeric_limits<T>::lowest();
      int32_t place = -1;
      bin.for_each_pixel([&](int32_t pixel, double) {
        place = plane[pixel] > best ? pixel : place;
        best = std::max(best, plane[pixel]);
      });
      result[bin.result + at * bin.result_step] = best;
      places[bin.result + at * bin.result_step] = place;
    }
  });
}

template void average_regions(const RegionPooling&, std::span<const Region>, const float*, float*);
template void average_regions(const RegionPooling&, std::span<const Region>, const double*, double*);
template void spread_regions(const RegionPooling&, std::span<const Region>, const float*, float*);
template void spread_regions(const RegionPooling&, std::span<const Region>, const double*, double*);
template void maximise_regions(const RegionPooling&, std::span<const Region>, const float*, float*, int32_t*);
template void maximise_regions(const RegionPooling&, std::span<const Region>, const double*, double*,
                               int32_t*);

}  // namespace penlight::kernels
