// A large matrix is factored as its transpose, U, so that substitution runs along contiguous rows.
#include "kernels/linalg/batches.h"

namespace penlight::kernels {
namespace {

// A block on the diagonal up to this size is updated whole, with its unused triangle. It affects bits.
constexpr int64_t kMostWholeUpdate = 96;

// Each gives how many rows it factored.
template <class T>
int64_t factor_leaf(int size, Matrix<T> u) {
  constexpr int kVectors = kLeafSize / kLanes<T>;
  alignas(kVectorBytes) T rows[kLeafSize][kLeafSize] = {};
  for (int row = 0; row < size; ++row) std::copy(&u(row, row), &u(row, size), &rows[row][row]);
  int done = 0;
  for (; done < size && rows[done][done] > 0; ++done) {
    const T root = std::sqrt(rows[done][done]);
    for (int part = done / kLanes<T>; part < kVectors; ++part) {
      const int at = part * kLanes<T>;
      const Vec<T> scaled = load(&rows[done][at]) / root;
      store(&rows[done][at], scaled);
      for (int row = done + 1; row < std::min(size, at + kLanes<T>); ++row)
        store(&rows[row][at], fma(-splat(rows[done][row]), scaled, load(&rows[row][at])));
    }
    rows[done][done] = root;
  }
  for (int row = 0; row < done; ++row) std::copy(&rows[row][row], &rows[row][size], &u(row, row));
  return done;
}

// Takes `above.T @ above` from the upper triangle of `u`.
template <class T>
void update(int64_t size, int64_t depth, Matrix<const T> above, Matrix<T> u, Threads threads) {
  if (size <= kMostWholeUpdate)
    return subtract_product({size, size, depth}, above.transposed(), above, u, threads);
  const int64_t half = first_half(size);
  update(half, depth, above, u, threads);
  subtract_product({half, size - half, depth}, above.transposed(), above.from(0, half), u.from(0, half),
                   threads);
  update(size - half, depth, above.from(0, half), u.from(half, half), threads);
}

template <class T>
int64_t factor(int64_t size, Matrix<T> u, Threads threads) {
  if (size <= kLeafSize) return factor_leaf(size, u);
  const int64_t half = first_half(size), done = factor(half, u, threads);
  solve_triangle<T>(done, size - half, u, {.upper = false, .unit = false, .transposed = true},
                    u.from(0, half), threads);
  if (done < half) return done;
  update<T>(size - half, half, u.from(0, half), u.from(half, half), threads);
  return half + factor(size - half, u.from(half, half), threads);
}

template <class V>
V factor_in_lanes(int size, Matrix<V> l) {
  V info{};
  for (int column = 0; column < size; ++column) {
    V root{};
    for (int row = 0; row < column; ++row) l(row, column) = V{};
    for (int row = column; row < size; ++row) {
      V value = l(row, column);
      for (int known = 0; known < column; ++known) value = fma(-l(row, known), l(column, known), value);
      if (row == column) {
        info = info != 0 ? info : value > 0 ? V{} : splat(ElementOf<V>(column + 1));
        root = square_root(value);
      }
      l(row, column) = info != 0 ? l(row, column) : row == column ? root : value / root;
    }
  }
  return info;
}

}  // namespace

template <class T>
void cholesky(const Stack<T>& a, T* factors, int32_t* info) {
  const int64_t size = a.rows;
  if (size <= kMostSizeInLanes) {
    return for_each_bundle<T>(a.count(), [&](Bundle<T> bundle) {
      Vec<T> l[kMostSizeInLanes * kMostSizeInLanes];
      bundle.read(a, l);
      const Vec<T> failures = factor_in_lanes<Vec<T>>(size, {l, size});
      bundle.write(l, size * size, factors);
      bundle.write(&failures, 1, info);
    });
  }
  for_each_matrix(a.count(), double(size) * size * size, [&](int64_t index, Threads threads) {
    const int64_t pitch = (ceil_div(size, kLanes<T>) | 1) * kLanes<T>;
    const Scratch<T> memory(size * pitch);
    const Matrix<T> u{memory.data(), pitch}, l{factors + index * size * size, size};
    const Matrix<const T> given = a[index].transposed();
    const int64_t strip = round_up(kFactorWorkPerChunk / 2 / size + 1, kLeafSize);
    parallel_for(size, strip, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) std::fill(&u(row, 0), &u(row, begin), T{0});
      copy_matrix(end - begin, size - begin, given.from(begin, begin), u.from(begin, begin));
    });
    const int64_t done = factor(size, u, threads);
    info[index] = done < size ? done + 1 : 0;
    if (done < size) copy_matrix(size - done, size - done, given.from(done, done), u.from(done, done));
    parallel_for(size, strip, [&](int64_t begin, int64_t end) {
      copy_matrix<T>(end - begin, end, u.transposed().from(begin, 0), l.from(begin, 0));
      for (int64_t row = begin; row < end; ++row) std::fill(&l(row, row + 1), &l(row, size), T{0});
    });
  });
}

template void cholesky(const Stack<float>&, float*, int32_t*);
template void cholesky(const Stack<double>&, double*, int32_t*);

}  // namespace penlight::kernels
