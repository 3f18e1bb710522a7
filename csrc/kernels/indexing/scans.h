// Recurrences along contiguous lines, none of them empty. Floats are carried in double.
#pragma once

#include "kernels/reduce.h"

namespace penlight::kernels {

struct Lines {
  int64_t count, length;
};

// The products along an axis. T is float, double or int64_t.
template <class T>
void products(const Axis& axis, const T* input, T* result);

// The latest element so far that is the extreme, or NaN, and its index. T is float, double or int64_t.
template <class T>
void records(Lines lines, bool largest, const T* input, T* extremes, int64_t* indices);

// The rest are for float and double.

template <class T>
void log_running_sums(Lines lines, const T* input, T* result);

// For each element, the product of all others in its line.
template <class T>
void products_of_others(Lines lines, const T* input, T* result);

// Solves result[i] = terms[i] + factors[i] * result[i + 1]. A line of factors is one shorter.
template <class T>
void carry_back(Lines lines, const T* terms, const T* factors, T* result);

}  // namespace penlight::kernels
