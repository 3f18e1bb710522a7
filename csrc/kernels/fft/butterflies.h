// The mixed-radix transform of as many sequences as a vector has lanes, one in each.
#pragma once

#include <complex>
#include <vector>

#include "kernels/simd.h"

namespace penlight::kernels {

// A prime factor costs about its size for each point. Past this, Bluestein's method is quicker.
constexpr int kLargestRadix = 127;

// One complex point of each sequence.
template <class T>
struct Points {
  Vec<T> re, im;

  PENLIGHT_INLINE Points operator+(Points other) const { return {re + other.re, im + other.im}; }
  PENLIGHT_INLINE Points operator-(Points other) const { return {re - other.re, im - other.im}; }
  PENLIGHT_INLINE Points operator*(T factor) const { return {re * factor, im * factor}; }
  PENLIGHT_INLINE Points operator*(Points other) const {
    return {fma(re, other.re, -(im * other.im)), fma(re, other.im, im * other.re)};
  }
  PENLIGHT_INLINE Points operator*(const std::complex<T>& factor) const {
    return *this * Points{splat(factor.real()), splat(factor.imag())};
  }
  PENLIGHT_INLINE Points plus_scaled(Points other, T factor) const {
    return {fma(other.re, splat(factor), re), fma(other.im, splat(factor), im)};
  }
  PENLIGHT_INLINE Points conjugate() const { return {re, -im}; }
  PENLIGHT_INLINE Points over_i() const { return {im, -re}; }
  // A forward transform between two of these is the inverse.
  PENLIGHT_INLINE Points swapped() const { return {im, re}; }
};

// exp(-2 pi i * index / length), exact on the axes.
std::complex<double> root_of_unity(int64_t index, int64_t length);

// What is left of `length` without its factors up to kLargestRadix.
int64_t rough_part(int64_t length);

template <class T>
class Butterflies {
 public:
  explicit Butterflies(int64_t length);

  // Each reads `in` and fills `out`. Both have room for room() points, and both are overwritten.
  void forward(Points<T>* in, Points<T>* out) const;
  // Real signals lie as one vector for each point. That of the inverse has each even point and the next
  // swapped if the length is even.
  void real_forward(Points<T>* in, Points<T>* out) const;
  void real_inverse(Points<T>* in, Points<T>* out) const;

  int64_t room(bool real) const { return real && length_ % 2 == 0 ? length_ / 2 + 1 : length_; }
  int64_t bytes() const { return roots_.size() * sizeof roots_[0]; }

 private:
  void run(const int* radix, int64_t length, const Points<T>* in, int64_t step, Points<T>* out) const;

  int64_t length_;
  std::vector<int> radices_, half_radices_;
  std::vector<std::complex<T>> roots_;
};

}  // namespace penlight::kernels
