// Jacobi's method, in double, with a matrix in each lane. A lane that has converged is turned by exactly
// nothing, so its bits do not depend on how long its neighbours take.
#include <limits>

#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// Convergence is quadratic, and usually takes under ten.
constexpr int kMostSweeps = 60;
// Matrices with an element this large are scaled down, so that no eigenvalue overflows on the way.
constexpr double kHuge = 0x1p1000, kShrink = 0x1p-8;

Doubles absolute(Doubles values) { return (Doubles)magnitude_bits(values); }

// Makes element p, q zero. Gives whether any lane had to turn for it.
bool rotate(int size, Matrix<Doubles> a, int p, int q, double tolerance) {
  const Doubles off = a(p, q), first = absolute(a(p, p)), second = absolute(a(q, q));
  const auto turns = absolute(off) > tolerance * (first < second ? first : second);
  a(p, q) = a(q, p) = Doubles{};
  if (!sum_lanes(turns)) return false;
  const Doubles ratio = 0.5 * (a(q, q) - a(p, p)) / off, root = square_root(ratio * ratio + 1);
  const Doubles tangent = turns ? 1 / (ratio < 0 ? ratio - root : ratio + root) : Doubles{};
  const Doubles cosine = 1 / square_root(tangent * tangent + 1), sine = tangent * cosine;
  a(p, p) = turns ? a(p, p) - tangent * off : a(p, p);
  a(q, q) = turns ? a(q, q) + tangent * off : a(q, q);
  for (int other = 0; other < size; ++other) {
    if (other == p || other == q) continue;
    const Doubles x = a(p, other), y = a(q, other);
    a(p, other) = a(other, p) = cosine * x - sine * y;
    a(q, other) = a(other, q) = sine * x + cosine * y;
  }
  return true;
}

void diagonalise(int size, Matrix<Doubles> a, double tolerance, Doubles* values) {
  Doubles largest{};
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column <= row; ++column) largest = maximum(largest, absolute(a(row, column)));
  }
  const auto finite = largest <= std::numeric_limits<double>::max();
  const Doubles scale = largest > kHuge ? splat(kShrink) : splat(1.0);
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column <= row; ++column)
      a(row, column) = a(column, row) = finite ? a(row, column) * scale : Doubles{};
  }
  bool turned = true;
  for (int sweep = 0; turned && sweep < kMostSweeps; ++sweep) {
    turned = false;
    // Neighbours in this order seldom share a row, so their divisions and roots overlap.
    for (int sum = 0; sum < size; ++sum) {
      for (int p = 0; p < size; ++p) {
        const int q = sum >= p ? sum - p : sum - p + size;
        if (p < q) turned |= rotate(size, a, p, q, tolerance);
      }
    }
  }
  for (int at = 0; at < size; ++at) {
    Doubles value = finite ? a(at, at) / scale : splat(std::numeric_limits<double>::quiet_NaN());
    for (int place = 0; place < at; ++place) {
      const Doubles held = values[place];
      values[place] = value < held ? value : held;
      value = value < held ? held : value;
    }
    values[at] = value;
  }
}

}  // namespace

template <class T>
void symmetric_eigenvalues(const Stack<T>& a, T* values) {
  for_each_bundle<double>(a.count(), [&](Bundle<double> bundle) {
    Doubles matrix[kMostRowsForEigenvalues * kMostRowsForEigenvalues], sorted[kMostRowsForEigenvalues];
    bundle.read(a, matrix);
    diagonalise(a.rows, {matrix, a.rows}, std::numeric_limits<T>::epsilon() / 64, sorted);
    bundle.write(sorted, a.rows, values);
  });
}

template void symmetric_eigenvalues(const Stack<float>&, float*);
template void symmetric_eigenvalues(const Stack<double>&, double*);

}  // namespace penlight::kernels
