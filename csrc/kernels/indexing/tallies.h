// Totals into bins and bags. T is float or double, and operands are contiguous.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

// Counts the values from `low` to `high` in equal bins. `width` is their positive, finite difference.
template <class T>
void count_in_bins(std::span<const T> values, T low, T high, T width, std::span<int64_t> counts);

template <class T>
struct Links {
  int64_t count;
  const int64_t *from, *to;  // rows, all in range
  const T* scales;           // or null
};

// Makes each of the `rows` of `result` the sum, in order, of the scaled rows of `table` that are linked to
// it.
template <class T>
void sum_linked_rows(const Links<T>& links, int64_t rows, int64_t width, const T* table, T* result);

// The same with scales, for links whose `to` never falls. It stays inside `table`, of `depth` rows, even if
// another thread changes the links.
template <class T>
void sum_ordered_links(const Links<T>& links, int64_t rows, int64_t depth, int64_t width, const T* table,
                       T* result);

// For each row and column of such a sum, its first largest or smallest term, or its first NaN, and that
// term's link. A row with no links gets 0 and their count, which must fit in an int32.
template <class T>
void extremes_of_ordered_links(const Links<T>& links, int64_t rows, int64_t depth, int64_t width,
                               bool largest, const T* table, T* extremes, int64_t* winners);

}  // namespace penlight::kernels
