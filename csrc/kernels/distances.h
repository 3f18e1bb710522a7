// Distances between the rows of two matrices, and their gradients. T is float or double; no size is zero.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// Where a pair's distance lies in a batch of contiguous results.
enum class Pairing {
  All,         // a row for each point
  Transposed,  // a column for each point; for gradients only
  Triangle,    // the points are the others, and the upper triangle is listed by rows
};

template <class T>
struct Pairs {
  int64_t batch, count, other_count, features;
  const T* points;  // (batch, count, features)
  const T* others;  // (batch, features, other_count)
  Pairing pairing;
  double order;  // positive, and perhaps infinite
};

template <class T>
void distances(const Pairs<T>& pairs, T* result);

// The gradient of the points.
template <class T>
void distances_backward(const Pairs<T>& pairs, const T* grad, const T* distances, T* result);

}  // namespace penlight::kernels
