#include "kernels/complex.h"

#include "kernels/pointwise/formulas.h"

namespace penlight::kernels {

template <class T>
void combine_complex(ComplexOp op, int64_t count, const T* first, const T* second, T* out) {
  const auto run = [&](auto formula) {
    for_each_vector<T>(2 * count, [&](auto at) { at.store(out, formula(at.load(first), at.load(second))); });
  };
  if (op == ComplexOp::Add) return run([](Vec<T> a, Vec<T> b) { return a + b; });
  if (op == ComplexOp::Subtract) return run([](Vec<T> a, Vec<T> b) { return a - b; });
  run([](Vec<T> a, Vec<T> b) {
    const Vec<T> by_real = shuffle(a, a, [](int i) { return i & ~1; }) * b;
    const Vec<T> by_imaginary =
        shuffle(a, a, [](int i) { return i | 1; }) * shuffle(b, b, [](int i) { return i ^ 1; });
    return shuffle(by_real - by_imaginary, by_real + by_imaginary,
                   [](int i) { return i + i % 2 * kLanes<T>; });
  });
}

// In float64 the squares can neither overflow nor vanish.
void complex_magnitudes(int64_t count, const float* pairs, float* out) {
  const auto root = [](Doubles x, Doubles y) { return square_root(x * x + y * y); };
  for_each_vector<float>(count, [&](auto at) {
    const int in_low = std::min(2 * at.count, kLanes<float>);
    const float* from = pairs + 2 * at.index;
    const Floats low = load_first(from, in_low), high = load_first(from + in_low, 2 * at.count - in_low);
    const Floats real = absolute(shuffle(low, high, [](int i) { return 2 * i; }));
    const Floats imaginary = absolute(shuffle(low, high, [](int i) { return 2 * i + 1; }));
    // An infinite part counts even beside a NaN.
    at.store(out, real == INFINITY ? real
                                   : (imaginary == INFINITY ? imaginary : in_doubles(root, real, imaginary)));
  });
}

template void combine_complex(ComplexOp, int64_t, const float*, const float*, float*);
template void combine_complex(ComplexOp, int64_t, const double*, const double*, double*);

}  // namespace penlight::kernels
