// Golub and Kahan's reduction to an upper bidiagonal matrix, and the implicit QR iteration on that. Both work
// in double, where no square of a float overflows.
#include <atomic>
#include <limits>
#include <numeric>

#include "kernels/linalg/turns.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kMostSweepsPerValue = 30;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

struct Bidiagonal {
  int64_t size;
  double *diagonal, *beside;
  Turns *left, *right;  // both or neither null
};

// `a` is not wide, and its rows are whole vectors, padded with zeros.
void bidiagonalize(int64_t rows, Matrix<double> a, const Bidiagonal& b) {
  const int64_t width = a.row_stride;
  const Scratch<double> memory(2 * (width + rows));
  double *const w = memory.data(), *const v = w + width, *const u = v + width, *const column = u + rows;
  for (int64_t row = 0; row < rows; ++row) column[row] = a(row, 0);
  for (int64_t step = 0; step < b.size; ++step) {
    b.diagonal[step] = make_mirror(rows - step, column + step, u + step);
    if (b.left) b.left->reflect(step, u + step);
    if (step + 1 == b.size) break;
    const int64_t start = (step + 1) / kLanes<double> * kLanes<double>;
    const auto add = [=](double* to, double factor, const double* from) {
      for (int64_t at = start; at < width; at += kLanes<double>)
        store(to + at, fma(splat(factor), load(from + at), load(to + at)));
    };
    std::fill_n(w, 2 * width, 0.0);
    for (int64_t row = step; row < rows; ++row) add(w, -u[row], &a(row, 0));
    add(&a(step, 0), u[step], w);
    b.beside[step] = make_mirror(b.size - step - 1, &a(step, step + 1), v + step + 1);
    if (b.right) b.right->reflect(step + 1, v + step + 1);
    for (int64_t row = step + 1; row < rows; ++row) {
      double* const values = &a(row, 0);
      const Doubles factor = splat(u[row]);
      Doubles sum{};
      for (int64_t at = start; at < width; at += kLanes<double>) {
        const Doubles updated = fma(factor, load(w + at), load(values + at));
        store(values + at, updated);
        sum = fma(updated, load(v + at), sum);
      }
      add(values, -sum_lanes(sum), v);
      column[row] = values[step + 1];
    }
  }
}

// Takes (x, y) to (length, 0).
struct Rotation {
  double c = 1, s = 0, length = 0;

  PENLIGHT_INLINE static Rotation of(double x, double y, double*& record) {
    const double squares = x * x + y * y;
    Rotation turn;
    if (squares > 1e-290) [[likely]] {  // the root and the division do not wait for each other
      const double length = std::sqrt(squares), inverse = 1 / squares;
      turn = {x * inverse * length, y * inverse * length, length};
    } else if (const double length = std::hypot(x, y); length > 1e-290) {
      turn = {x / length, y / length, length};
    }
    if (record) *record++ = turn.c, *record++ = turn.s;
    return turn;
  }
};

// The square of the shift is the eigenvalue of the last 2x2 block of B^T B that is nearer to its last
// element.
void sweep_shifted(int64_t first, int64_t last, double* d, double* e, double* lefts, double* rights) {
  const double above = last - 1 > first ? e[last - 2] : 0, across = d[last - 1] * e[last - 1];
  const double corner = d[last] * d[last] + e[last - 1] * e[last - 1];
  const double gap = (d[last - 1] * d[last - 1] + above * above - corner) / 2;
  const double square = corner - across * (across / (gap + std::copysign(std::hypot(gap, across), gap)));
  double kept = d[first] - square / d[first], bulge = e[first];
  for (int64_t at = first; at < last; ++at) {
    const Rotation right = Rotation::of(kept, bulge, rights);
    if (at > first) e[at - 1] = right.length;
    const double upper = right.c * e[at] - right.s * d[at], lower = right.c * d[at + 1];
    const Rotation left = Rotation::of(right.c * d[at] + right.s * e[at], right.s * d[at + 1], lefts);
    d[at] = left.length;
    kept = left.c * upper + left.s * lower, d[at + 1] = left.c * lower - left.s * upper;
    if (at + 1 < last) bulge = left.s * e[at + 1], e[at + 1] *= left.c;
  }
  e[last - 1] = kept;
}

// Demmel and Kahan's sweep subtracts nothing, so it splits off a value that is zero or nearly so.
void sweep_unshifted(int64_t first, int64_t last, double* d, double* e, double* lefts, double* rights) {
  Rotation left, right;
  for (int64_t at = first; at < last; ++at) {
    right = Rotation::of(d[at] * right.c, e[at], rights);
    if (at > first) e[at - 1] = left.s * right.length;
    left = Rotation::of(left.c * right.length, d[at + 1] * right.s, lefts);
    d[at] = left.length;
  }
  const double end = d[last] * right.c;
  d[last] = end * left.c, e[last - 1] = end * left.s;
}

// Leaves the singular values, with any signs, on the diagonal, unless it gives false.
bool diagonalize(const Bidiagonal& b) {
  double *const d = b.diagonal, *const e = b.beside, norm = 0;
  e[b.size - 1] = 0;
  for (int64_t at = 0; at < b.size; ++at) norm = std::max(norm, std::abs(d[at]) + std::abs(e[at]));
  const auto couples = [=](int64_t at) {
    return std::abs(e[at]) > kEpsilon * (std::abs(d[at]) + std::abs(d[at + 1]) + norm * kEpsilon);
  };
  for (int64_t last = b.size - 1, sweeps = 0; last > 0;) {
    int64_t first = last;
    double least = std::abs(d[last]), most = least;
    for (; first > 0 && couples(first - 1); --first) {
      least = std::min(least, std::abs(d[first - 1]));
      most = std::max(most, std::abs(d[first - 1]) + std::abs(e[first - 1]));
    }
    if (first > 0) e[first - 1] = 0;
    if (first == last) {
      --last;
      continue;
    }
    if (++sweeps > kMostSweepsPerValue * b.size) return false;
    const auto record = [&](Turns* turns) { return turns ? turns->sweep(first, last) : nullptr; };
    (least > most * 1e-7 ? sweep_shifted : sweep_unshifted)(first, last, d, e, record(b.left),
                                                            record(b.right));
  }
  return std::all_of(d, d + b.size, [](double value) { return std::isfinite(value); });
}

}  // namespace

bool singular_vectors(const Stack<float>& a, bool full, float* u, float* values, float* vh) {
  const bool is_wide = a.rows < a.columns;
  const int64_t rows = std::max(a.rows, a.columns), size = std::min(a.rows, a.columns);
  const int64_t width = round_up(size, kLanes<double>), inner = full ? rows : size;
  std::atomic<bool> succeeded = true;
  for_each_matrix(a.count(), 8.0 * rows * rows * size, [&](int64_t index, Threads threads) {
    const Scratch<double> memory((rows + 2) * width);
    const Matrix<double> tall{memory.data(), width};
    std::fill_n(tall.data, rows * width, 0.0);
    copy_matrix<float, double>(rows, size, is_wide ? a[index].transposed() : a[index], tall);
    if (!std::all_of(tall.data, &tall(rows, 0), [](double value) { return std::isfinite(value); }))
      return succeeded.store(false);
    Turns left(rows), right(size);
    const Bidiagonal b{size, &tall(rows, 0), &tall(rows + 1, 0), u ? &left : nullptr, u ? &right : nullptr};
    bidiagonalize(rows, tall, b);
    if (!diagonalize(b)) return succeeded.store(false);
    std::vector<int64_t> order(inner);
    std::iota(order.begin(), order.end(), 0);
    const std::span<int64_t> ranked(order.data(), size);
    std::ranges::stable_sort(ranked, {}, [&](int64_t at) { return -std::abs(b.diagonal[at]); });
    for (int64_t at = 0; at < size; ++at) values[index * size + at] = std::abs(b.diagonal[order[at]]);
    if (!u) return;

    const int64_t u_columns = is_wide ? size : inner, v_columns = is_wide ? inner : size;
    const Matrix<float> first{u + index * a.rows * u_columns, u_columns};
    const Matrix<float> second{vh + index * v_columns * a.columns, 1, a.columns};
    const Matrix<float> square = is_wide ? first : second;
    left.write(order, is_wide ? second : first, threads);
    right.write(ranked, square, threads);
    for (int64_t at = 0; at < size; ++at) {
      for (int64_t row = 0; b.diagonal[order[at]] < 0 && row < size; ++row) square(row, at) *= -1;
    }
  });
  return succeeded;
}

}  // namespace penlight::kernels
