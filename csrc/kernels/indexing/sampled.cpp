#include "kernels/indexing/sampled.h"

#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 14;
constexpr int kLanes = 16;  // of partial sums, so that the order of accumulation follows from the width alone

template <class T>
T dot(const T* left, const T* right, int64_t width) {
  T totals[kLanes] = {};
  int64_t at = 0;
  for (; at + kLanes <= width; at += kLanes) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] += left[at + lane] * right[at + lane];
  }
  T total = 0;
  for (const T each : totals) total += each;
  for (; at < width; ++at) total += left[at] * right[at];
  return total;
}

}  // namespace

template <class T>
void sampled_product(std::span<const int64_t> rows, std::span<const int64_t> columns, int64_t width,
                     const T* left, const T* right, T* result) {
  parallel_for(rows.size(), kGrain / (width + kLanes), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at)
      result[at] = dot(left + rows[at] * width, right + columns[at] * width, width);
  });
}

using Places = std::span<const int64_t>;
template void sampled_product(Places, Places, int64_t, const float*, const float*, float*);
template void sampled_product(Places, Places, int64_t, const double*, const double*, double*);

}  // namespace penlight::kernels
