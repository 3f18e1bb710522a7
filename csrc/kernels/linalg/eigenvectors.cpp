// Householder's reduction of a symmetric matrix to a tridiagonal one, and the implicit QL iteration on that.
// Both work in double, where no square of a float overflows.
#include <atomic>
#include <limits>
#include <numeric>

#include "kernels/linalg/turns.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kMostSweepsPerValue = 30;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// The rows of `a` are whole vectors, padded with zeros. One pass over the rest of the matrix both applies a
// reflection, as a - v w^T - w v^T, and multiplies by the vector of the next.
void tridiagonalize(int64_t size, Matrix<double> a, double* diagonal, double* beside, Turns* turns) {
  const int64_t width = a.row_stride;
  const Scratch<double> memory(4 * width);
  std::fill_n(memory.data(), 4 * width, 0.0);
  double *v = memory.data(), *w = v + width, *next = w + width, *product = next + width;
  for (int64_t step = 0; step < size; ++step) {
    const int64_t start = step / kLanes<double> * kLanes<double>;
    const auto update = [&](int64_t row) {
      double* const values = &a(row, 0);
      const Doubles of_w = splat(-v[row]), of_v = splat(-w[row]);
      Doubles sum{};
      for (int64_t at = start; at < width; at += kLanes<double>) {
        const Doubles updated = fma(of_w, load(w + at), fma(of_v, load(v + at), load(values + at)));
        store(values + at, updated);
        sum = fma(updated, load(next + at), sum);
      }
      return sum_lanes(sum);
    };
    update(step);
    diagonal[step] = a(step, step);
    if (step + 1 == size) break;
    std::fill_n(next, step + 1, 0.0), std::fill_n(product, step + 1, 0.0);
    beside[step] = make_mirror(size - step - 1, &a(step, step + 1), next + step + 1);
    if (turns) turns->reflect(step + 1, next + step + 1);
    double overlap = 0;
    for (int64_t row = step + 1; row < size; ++row) overlap += (product[row] = update(row)) * next[row];
    for (int64_t at = start; at < width; at += kLanes<double>)
      store(product + at, fma(splat(-overlap / 2), load(next + at), load(product + at)));
    std::swap(v, next), std::swap(w, product);
  }
}

// Leaves the eigenvalues on the diagonal, unless it gives false.
bool diagonalize(int64_t size, double* diagonal, double* beside, Turns* turns) {
  double norm = 0;
  beside[size - 1] = 0;
  for (int64_t at = 0; at < size; ++at) norm = std::max(norm, std::abs(diagonal[at]) + std::abs(beside[at]));
  const auto couples = [&, floor = norm * kEpsilon * kEpsilon](int64_t at) {
    return std::abs(beside[at]) > kEpsilon * (std::abs(diagonal[at]) + std::abs(diagonal[at + 1])) + floor;
  };
  for (int64_t first = 0, sweeps = 0; first + 1 < size;) {
    int64_t last = first;
    while (last + 1 < size && couples(last)) ++last;
    beside[last] = 0;
    if (last == first) {
      ++first;
      continue;
    }
    if (++sweeps > kMostSweepsPerValue * size) return false;
    // Wilkinson's shift: the eigenvalue of the leading 2x2 block that is nearer to its first element.
    const double gap = (diagonal[first + 1] - diagonal[first]) / 2, square = beside[first] * beside[first];
    const double shift = diagonal[first] - square / (gap + std::copysign(std::sqrt(gap * gap + square), gap));
    double* angles = turns ? turns->sweep(last, first) : nullptr;
    double kept = diagonal[last] - shift, c = 1, s = 1, moved = 0;
    for (int64_t at = last - 1; at >= first; --at) {
      const double bulge = s * beside[at], coupling = c * beside[at], squares = bulge * bulge + kept * kept;
      if (!(squares > 1e-290)) return false;
      // Only the division is waited for: the root is needed a step later.
      const double length = std::sqrt(squares), inverse = 1 / squares, lower = diagonal[at + 1] - moved;
      const double mixed = ((diagonal[at] - lower) * bulge + 2 * kept * coupling) * inverse;
      if (at + 1 < last) beside[at + 1] = length;
      s = bulge * inverse * length, c = kept * inverse * length;
      moved = bulge * mixed;
      diagonal[at + 1] = lower + moved;
      kept = kept * mixed - coupling;
      if (angles) *angles++ = c, *angles++ = s;
    }
    diagonal[first] -= moved, beside[first] = kept;
  }
  return true;
}

}  // namespace

bool symmetric_eigenvectors(const Stack<float>& a, float* values, float* vectors) {
  const int64_t size = a.rows, width = round_up(size, kLanes<double>);
  std::atomic<bool> succeeded = true;
  for_each_matrix(a.count(), 4.0 * size * size * size, [&](int64_t index, Threads threads) {
    const Scratch<double> memory((size + 2) * width);
    const Matrix<double> full{memory.data(), width};
    double *const diagonal = &full(size, 0), *const beside = diagonal + width;
    const Matrix<const float> given = a[index];
    bool finite = true;
    for (int64_t row = 0; row < size; ++row) {
      std::fill_n(&full(row, size), width - size, 0.0);
      for (int64_t column = 0; column <= row; ++column)
        finite &= std::isfinite(full(row, column) = full(column, row) = given(row, column));
    }
    if (!finite) return succeeded.store(false);
    Turns turns(size);
    tridiagonalize(size, full, diagonal, beside, vectors ? &turns : nullptr);
    if (!diagonalize(size, diagonal, beside, vectors ? &turns : nullptr)) return succeeded.store(false);
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t at) { return diagonal[at]; });
    for (int64_t at = 0; at < size; ++at) values[index * size + at] = diagonal[order[at]];
    if (vectors) turns.write(order, {vectors + index * size * size, size}, threads);
  });
  return succeeded;
}

}  // namespace penlight::kernels
