#include "kernels/fft/butterflies.h"

#include <numbers>

namespace penlight::kernels {
namespace {

// From the last pass to the first, which needs no twiddles and so had better be the widest.
std::vector<int> radices_of(int64_t length) {
  std::vector<int> radices;
  int twos = std::countr_zero<uint64_t>(length);
  length >>= twos;
  for (int odd = 3; length > 1; odd += 2) {
    for (; length % odd == 0; length /= odd) radices.push_back(odd);
  }
  for (; twos >= 2 && twos % 3; twos -= 2) radices.push_back(4);
  if (twos == 1) radices.push_back(2);
  radices.insert(radices.end(), twos / 3, 8);
  return radices;
}

// Transforms `x` in place. A kRadix of 0 stands for any odd `radix`, whose roots are `turn` apart.
template <int kRadix, class T>
PENLIGHT_INLINE void butterfly(Points<T>* x, int radix, const std::complex<T>* roots, int64_t turn) {
  using P = Points<T>;
  if constexpr (kRadix == 2) {
    const P sum = x[0] + x[1];
    x[1] = x[0] - x[1];
    x[0] = sum;
  } else if constexpr (kRadix == 4) {
    const P a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).over_i();
    x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
  } else if constexpr (kRadix == 8) {
    constexpr T kHalfRoot = std::numbers::sqrt2 / 2;
    P even[] = {x[0], x[2], x[4], x[6]}, odd[] = {x[1], x[3], x[5], x[7]};
    butterfly<4>(even, 4, roots, 0);
    butterfly<4>(odd, 4, roots, 0);
    const P first = odd[1] + odd[1].over_i(), second = odd[2].over_i(), third = odd[3].over_i() - odd[3];
    x[0] = even[0] + odd[0], x[4] = even[0] - odd[0];
    x[1] = even[1].plus_scaled(first, kHalfRoot), x[5] = even[1].plus_scaled(first, -kHalfRoot);
    x[2] = even[2] + second, x[6] = even[2] - second;
    x[3] = even[3].plus_scaled(third, kHalfRoot), x[7] = even[3].plus_scaled(third, -kHalfRoot);
  } else {
    // Points j and radix - j meet the same cosine and opposite sines.
    constexpr int kRoom = (kRadix ? kRadix : kLargestRadix) / 2 + 1;
    const P first = x[0];
    P sums[kRoom], differences[kRoom];
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; ++j) {
      sums[j] = x[j] + x[radix - j];
      differences[j] = x[j] - x[radix - j];
      x[0] = x[0] + sums[j];
    }
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; ++k) {
      P cosines = first.plus_scaled(sums[1], roots[k * turn].real());
      P sines = differences[1] * roots[k * turn].imag();
      for (int j = 2, power = k; j <= radix / 2; ++j) {
        power += power + k < radix ? k : k - radix;
        cosines = cosines.plus_scaled(sums[j], roots[power * turn].real());
        sines = sines.plus_scaled(differences[j], roots[power * turn].imag());
      }
      x[k] = cosines - sines.over_i();
      x[radix - k] = cosines + sines.over_i();
    }
  }
}

// Joins `radix` transforms of `count` points, which lie `step` apart in `in`, into one in `out`.
template <int kRadix, class T>
void join(int any_radix, int64_t count, const Points<T>* in, int64_t step, Points<T>* out,
          const std::complex<T>* roots, int64_t root_step) {
  const int radix = kRadix ? kRadix : any_radix;
  constexpr int kRoom = kRadix ? kRadix : kLargestRadix;
  const auto each = [&](const auto& body) __attribute__((always_inline)) {
    if constexpr (kRadix) {
#pragma GCC unroll 8
      for (int j = 0; j < kRadix; ++j) body(j);
    } else {
      body(0);
      for (int j = 1; j < radix; ++j) body(j);
    }
  };
  for (int64_t k = 0; k < count; ++k) {
    Points<T> x[kRoom];
    each([&](int j) __attribute__((always_inline)) { x[j] = in[j * step + k]; });
    if (k) {
      each([&](int j) __attribute__((always_inline)) {
        if (j) x[j] = x[j] * roots[j * k * root_step];
      });
    }
    butterfly<kRadix>(x, radix, roots, count * root_step);
    each([&](int j) __attribute__((always_inline)) { out[j * count + k] = x[j]; });
  }
}

template <class T>
auto join_of(int radix) {
  switch (radix) {
    case 2: return join<2, T>;
    case 3: return join<3, T>;
    case 4: return join<4, T>;
    case 5: return join<5, T>;
    case 8: return join<8, T>;
    default: return join<0, T>;
  }
}

}  // namespace

std::complex<double> root_of_unity(int64_t index, int64_t length) {
  const int64_t quarters = (8 * index + length) / (2 * length);
  const double angle = std::numbers::pi / 2 * (double(4 * index - quarters * length) / length);
  std::complex<double> root{std::cos(angle), -std::sin(angle)};
  for (int turn = 0; turn < quarters % 4; ++turn) root = {root.imag(), -root.real()};
  return root;
}

int64_t rough_part(int64_t length) {
  for (int factor = 2; factor <= kLargestRadix && length > 1; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length;
}

template <class T>
Butterflies<T>::Butterflies(int64_t length) : length_(length), radices_(radices_of(length)), roots_(length) {
  if (length % 2 == 0) half_radices_ = radices_of(length / 2);
  for (int64_t index = 0; index < length; ++index) roots_[index] = root_of_unity(index, length);
}

// Depth first, so that all but the last passes stay in the nearest cache.
template <class T>
void Butterflies<T>::run(const int* radix, int64_t length, const Points<T>* in, int64_t step,
                         Points<T>* out) const {
  if (length == 1) return void(*out = *in);
  const int64_t part = length / *radix, root_step = length_ / length;
  if (part == 1) return join_of<T>(*radix)(*radix, 1, in, step, out, roots_.data(), root_step);
  if (part == radix[1]) {
    const auto leaf = join_of<T>(part);
    for (int j = 0; j < *radix; ++j)
      leaf(part, 1, in + j * step, step * *radix, out + j * part, roots_.data(), root_step * *radix);
  } else {
    for (int j = 0; j < *radix; ++j) run(radix + 1, part, in + j * step, step * *radix, out + j * part);
  }
  join_of<T> (*radix)(*radix, part, out, part, out, roots_.data(), root_step);
}

template <class T>
void Butterflies<T>::forward(Points<T>* in, Points<T>* out) const {
  run(radices_.data(), length_, in, 1, out);
}

// An even length is transformed as half as many complex points, and the two spectra are then told apart.
template <class T>
void Butterflies<T>::real_forward(Points<T>* in, Points<T>* out) const {
  const int64_t half = length_ / 2;
  if (length_ % 2) {
    for (int64_t j = length_ - 1; j >= 0; --j) in[j] = {reinterpret_cast<Vec<T>*>(in)[j], Vec<T>{}};
    forward(in, out);
    out[0].im = Vec<T>{};
    return;
  }
  run(half_radices_.data(), half, in, 1, out);
  out[half] = {out[0].re - out[0].im, Vec<T>{}};
  out[0] = {out[0].re + out[0].im, Vec<T>{}};
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Points<T> a = out[k] * T(0.5), b = out[half - k].conjugate() * T(0.5);
    const Points<T> even = a + b, odd = (a - b).over_i() * roots_[k];
    out[half - k] = (even - odd).conjugate();
    out[k] = even + odd;
  }
}

template <class T>
void Butterflies<T>::real_inverse(Points<T>* in, Points<T>* out) const {
  const int64_t half = length_ / 2;
  if (length_ % 2) {
    in[0].im = Vec<T>{};
    for (int64_t k = 1; k <= half; ++k) in[length_ - k] = in[k], in[k] = in[k].conjugate();
    forward(in, out);
    for (int64_t j = 1; j < length_; ++j) reinterpret_cast<Vec<T>*>(out)[j] = out[j].re;
    return;
  }
  in[0] = {in[0].re - in[half].re, in[0].re + in[half].re};
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Points<T> a = in[k], b = in[half - k].conjugate();
    const Points<T> even = a + b, odd = (a - b).over_i() * std::conj(roots_[k]);
    in[half - k] = (even + odd).conjugate().swapped();
    in[k] = (even - odd).swapped();
  }
  run(half_radices_.data(), half, in, 1, out);
}

template class Butterflies<float>;
template class Butterflies<double>;

}  // namespace penlight::kernels
