// Histograms, positions repeated by their counts, and the sums of embedding bags.
#include "kernels/indexing/tallies.h"

#include <cmath>
#include <numeric>

#include "kernels/indexing/lookup.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

Maybe<Array> count_in_bins(const Dense& input, int64_t bins, double low, double high) {
  const double width = input.dtype == DType::Float64 ? high - low : float(high - low);
  if (bins < 1 || !(width > 0) ||
      std::isinf(input.dtype == DType::Float64 ? width * bins : float(width * bins)))
    return kDeclined;
  const Array counts = Array::zeros({bins}, DType::Int64);
  const ReleaseGil unlocked(input.numel());
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::count_in_bins<T>({input.data<T>(), size_t(input.numel())}, low, high, width,
                              {counts.data<int64_t>(), size_t(bins)});
  });
  return counts.converted(input.dtype);
}

// One pass finds the largest value as it counts. It declines negative values, and very many bins.
Maybe<Array> count_integers(const Dense& input, int64_t least_bins) {
  constexpr uint64_t kMostBins = 1 << 20;
  if (input.dtype != DType::Int64 || input.dim() != 1 || uint64_t(least_bins) > kMostBins) return kDeclined;
  const ReleaseGil unlocked(input.numel());
  std::vector<int64_t> counts(least_bins);
  const int64_t *next = input.data<int64_t>(), *const end = next + input.numel();
  while (next != end) {
    int64_t* const tallies = counts.data();
    const uint64_t bins = counts.size();
    uint64_t value = 0;
    for (; next != end && (value = *next) < bins; ++next) ++tallies[value];
    if (next == end) break;
    if (value >= kMostBins) return kDeclined;
    counts.resize(value + 1);
  }
  const Array result = Array::empty({std::ssize(counts)}, DType::Int64);
  std::ranges::copy(counts, result.data<int64_t>());
  return result;
}

// A copy that no other thread can change, if every row is one of `size`.
std::optional<Array> checked_rows(const Array& rows, int64_t size) {
  if (rows.dim() != 1 || (rows.dtype != DType::Int64 && rows.dtype != DType::Int32)) return {};
  const Array own = Array::empty(rows.sizes, DType::Int64);
  copy(own, rows);
  return kernels::all_in_range(own.data<int64_t>(), own.numel(), size, false) ? std::optional(own)
                                                                              : std::nullopt;
}

Maybe<Array> repeated_positions(const Array& repeats, const std::optional<int64_t>& expected) {
  constexpr int64_t kLimit = INT32_MAX, kBurst = 8;
  if (repeats.numel() > kLimit) return kDeclined;
  const std::optional<Array> own = checked_rows(repeats, kLimit);
  if (!own) return kDeclined;
  const int64_t size = own->numel(), *counts = own->data<int64_t>();
  const int64_t total = std::accumulate(counts, counts + size, int64_t{0});
  if (expected && *expected != total) return kDeclined;
  const Array result = Array::empty({total}, DType::Int64);
  const ReleaseGil unlocked(total);
  int64_t *to = result.data<int64_t>(), *const end = to + total;
  for (int64_t at = 0; at < size; to += counts[at++]) {
    if (counts[at] <= kBurst && end - to >= kBurst) {  // a fixed length leaves no branch to mispredict
#pragma GCC unroll 8
      for (int64_t step = 0; step < kBurst; ++step) to[step] = at;
    } else {
      std::fill_n(to, counts[at], at);
    }
  }
  return result.converted(repeats.dtype);
}

Maybe<Array> bag_sums(const Dense& table, const Array& indices, const Array& bags, int64_t count,
                      const std::optional<Dense>& scales) {
  if (table.dim() != 2 || table.numel() == 0 || count < 1 || indices.sizes != bags.sizes ||
      (scales && scales->sizes != bags.sizes))
    return kDeclined;
  const std::optional<Array> from = checked_rows(indices, table.size(0)), to = checked_rows(bags, count);
  if (!from || !to) return kDeclined;
  const Array result = Array::empty({count, table.size(1)}, table.dtype);
  const ReleaseGil unlocked(from->numel() * table.size(1));
  with_real_type(table.dtype, [&]<class T>(T) {
    kernels::sum_linked_rows<T>(
        {from->numel(), from->data<int64_t>(), to->data<int64_t>(), data_or_null<T>(scales)}, count,
        table.size(1), table.data<T>(), result.data<T>());
  });
  return result;
}

const Bindings bindings{bind<count_in_bins>("count_in_bins"), bind<repeated_positions>("repeated_positions"),
                        bind<bag_sums>("bag_sums"), bind<count_integers>("count_integers")};

}  // namespace
}  // namespace penlight
