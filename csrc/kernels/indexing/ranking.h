// Stable sorts, selection and search. T is float, double or int64_t; operands are contiguous.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// The first `count` indices of the order of each line, where 0 < count <= length. NaN ranks highest.
template <class T>
void rank(int64_t lines, int64_t length, bool descending, int64_t count, const T* input, int64_t* indices);

// The index that stands at one rank, under `length`, in the rising order of each line.
template <class T>
void select(int64_t lines, int64_t length, const T* input, const int64_t* ranks, int64_t* indices);

// The last index of the smallest of the most frequent values of each line.
template <class T>
void most_frequent(int64_t lines, int64_t length, const T* input, int64_t* indices);

// For each of the `count` values of a line, how many elements of its sorted line are below it, or with
// `right` not above it.
template <class T>
void search(int64_t lines, int64_t length, const T* sorted, int64_t count, const T* values, bool right,
            int64_t* places);

}  // namespace penlight::kernels
