#include "kernels/indexing/tallies.h"

#include "core/thread_pool.h"
#include "kernels/simd.h"

namespace penlight::kernels {

template <class T>
void count_in_bins(std::span<const T> values, T low, T high, T width, std::span<int64_t> counts) {
  constexpr int64_t kBlock = 512;
  const int64_t bins = counts.size(), size = values.size();
  const T scale = bins;
  T places[kBlock];
  for (int64_t first = 0; first < size; first += kBlock) {
    const int64_t count = std::min(kBlock, size - first);
    for_each_vector<T>(count, [&](auto at) {
      const Vec<T> x = at.load(values.data() + first), place = (x - low) * scale / width;
      at.store(places, (x >= low) & (x <= high) ? (place < scale ? place : splat(scale)) : splat<T>(-1));
    });
    for (int64_t at = 0; at < count; ++at) {
      const int64_t place = places[at];
      if (place >= 0) ++counts[std::min(place, bins - 1)];
    }
  }
}

template <class T>
void sum_linked_rows(const Links<T>& links, int64_t rows, int64_t width, const T* table, T* result) {
  constexpr int64_t kLeastShared = 1 << 15, kAhead = 8, kLine = 64 / sizeof(T), kMostLines = 8;
  // Each thread looks through all the links for those to its own rows.
  const int64_t shares =
      (links.count + rows) * width < kLeastShared ? 1 : std::min<int64_t>(thread_count(), width);
  parallel_for(rows, ceil_div(rows, shares), [=](int64_t begin, int64_t end) {
    std::fill(result + begin * width, result + end * width, 0);
    for (int64_t link = 0; link < links.count; ++link) {
      if (links.to[link] < begin || links.to[link] >= end) continue;
      const T* coming = table + links.from[std::min(link + kAhead, links.count - 1)] * width;
      for (int64_t at = 0; at < std::min(width, kMostLines * kLine); at += kLine)
        __builtin_prefetch(coming + at);
      const T *row = table + links.from[link] * width, scale = links.scales ? links.scales[link] : 1;
      T* total = result + links.to[link] * width;
      for_each_vector<T>(width, [&](auto at) { at.store(total, at.load(total) + at.load(row) * scale); });
    }
  });
}

template <class T>
void sum_ordered_links(const Links<T>& links, int64_t rows, int64_t depth, int64_t width, const T* table,
                       T* result) {
  constexpr int64_t kGrain = 1 << 15, kAhead = 24;
  const int64_t count = links.count, work = (count / rows + 1) * round_up(width, kLanes<T>);
  parallel_for(rows, kGrain / work, [=](int64_t row, int64_t end) {
    const auto source = [&](int64_t link) {
      return table + std::min<uint64_t>(links.from[link], depth - 1) * width;
    };
    for (int64_t stop = std::lower_bound(links.to, links.to + count, row) - links.to; row < end; ++row) {
      const int64_t start = stop;
      while (stop < count && links.to[stop] == row) ++stop;
      for_each_vector<T>(width, [&](auto at) {
        Vec<T> total{};
        for (int64_t link = start; link < stop; ++link) {
          __builtin_prefetch(source(std::min(link + kAhead, count - 1)) + at.index);
          total += links.scales[link] * at.load(source(link));
        }
        at.store(result + row * width, total);
      });
    }
  });
}

template void sum_ordered_links(const Links<float>&, int64_t, int64_t, int64_t, const float*, float*);
template void sum_ordered_links(const Links<double>&, int64_t, int64_t, int64_t, const double*, double*);
template void count_in_bins(std::span<const float>, float, float, float, std::span<int64_t>);
template void count_in_bins(std::span<const double>, double, double, double, std::span<int64_t>);
template void sum_linked_rows(const Links<float>&, int64_t, int64_t, const float*, float*);
template void sum_linked_rows(const Links<double>&, int64_t, int64_t, const double*, double*);

}  // namespace penlight::kernels
