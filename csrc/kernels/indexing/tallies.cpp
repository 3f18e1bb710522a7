#include "kernels/indexing/tallies.h"

#include <cmath>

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

namespace {

// Calls `body(row, start, stop)` with the links of each row.
template <class T, class Body>
void for_each_linked_row(const Links<T>& links, int64_t rows, int64_t width, const Body& body) {
  constexpr int64_t kGrain = 1 << 15;
  const int64_t count = links.count, work = (count / rows + 1) * round_up(width, kLanes<T>), *to = links.to;
  parallel_for(rows, kGrain / work, [=](int64_t row, int64_t end) {
    for (int64_t stop = std::lower_bound(to, to + count, row) - to; row < end; ++row) {
      const int64_t start = stop;
      while (stop < count && to[stop] == row) ++stop;
      body(row, start, stop);
    }
  });
}

// A link's scaled elements at one place in its row of the table.
template <class T, class At>
PENLIGHT_INLINE Vec<T> term_of(const Links<T>& links, int64_t link, const T* table, int64_t depth,
                               int64_t width, At at) {
  constexpr int64_t kAhead = 24;
  const auto source = [&](int64_t of) {
    return table + std::min<uint64_t>(links.from[of], depth - 1) * width;
  };
  __builtin_prefetch(source(std::min(link + kAhead, links.count - 1)) + at.index);
  return links.scales[link] * at.load(source(link));
}

}  // namespace

template <class T>
void sum_ordered_links(const Links<T>& links, int64_t rows, int64_t depth, int64_t width, const T* table,
                       T* result) {
  if (width == 1) {  // no branch ends a row, so the reads of many rows overlap
    constexpr int64_t kGrain = 1 << 14;
    return parallel_for(rows, kGrain / (links.count / rows + 1), [=](int64_t begin, int64_t end) {
      std::fill(result + begin, result + end, 0);
      Vec<T> total{};  // a vector, since a choice between scalars would become a branch
      int64_t link = std::lower_bound(links.to, links.to + links.count, begin) - links.to;
      for (int64_t last = -1; link < links.count; ++link) {
        const int64_t row = links.to[link];
        if (row < begin || row >= end) break;
        const T term = links.scales[link] * table[std::min<uint64_t>(links.from[link], depth - 1)];
        total = (Vec<T>)((Ints)total & splat<int32_t>(-(row == std::exchange(last, row)))) + term;
        result[row] = total[0];
      }
    });
  }
  for_each_linked_row(links, rows, width, [=](int64_t row, int64_t start, int64_t stop) {
    for_each_vector<T>(width, [&](auto at) {
      Vec<T> total{};
      for (int64_t link = start; link < stop; ++link) total += term_of(links, link, table, depth, width, at);
      at.store(result + row * width, total);
    });
  });
}

template <class T>
void extremes_of_ordered_links(const Links<T>& links, int64_t rows, int64_t depth, int64_t width,
                               bool largest, const T* table, T* extremes, int64_t* winners) {
  using Link = ElementOf<decltype(lane_indices<T>())>;
  const T sign = largest ? 1 : -1;
  for_each_linked_row(links, rows, width, [=](int64_t row, int64_t start, int64_t stop) {
    for_each_vector<T>(width, [&](auto at) {
      Vec<T> best = sign * (start < stop ? term_of(links, start, table, depth, width, at) : Vec<T>{});
      Vec<Link> winner = splat<Link>(start < stop ? start : links.count);
      for (int64_t link = start + 1; link < stop; ++link) {
        const Vec<T> term = sign * term_of(links, link, table, depth, width, at);
        const Vec<T> rival = best == best ? term : splat<T>(-INFINITY), bar = best == best ? best : Vec<T>{};
        winner = rival <= bar ? winner : splat<Link>(link), best = rival <= bar ? best : term;
      }
      at.store(extremes + row * width, sign * best);
      for (int lane = 0; lane < at.count; ++lane) winners[row * width + at.index + lane] = winner[lane];
    });
  });
}

template void extremes_of_ordered_links(const Links<float>&, int64_t, int64_t, int64_t, bool, const float*,
                                        float*, int64_t*);
template void extremes_of_ordered_links(const Links<double>&, int64_t, int64_t, int64_t, bool, const double*,
                                        double*, int64_t*);
template void sum_ordered_links(const Links<float>&, int64_t, int64_t, int64_t, const float*, float*);
template void sum_ordered_links(const Links<double>&, int64_t, int64_t, int64_t, const double*, double*);
template void count_in_bins(std::span<const float>, float, float, float, std::span<int64_t>);
template void count_in_bins(std::span<const double>, double, double, double, std::span<int64_t>);
template void sum_linked_rows(const Links<float>&, int64_t, int64_t, const float*, float*);
template void sum_linked_rows(const Links<double>&, int64_t, int64_t, const double*, double*);

}  // namespace penlight::kernels
