// What the factorisations share. Small matrices go one to a lane, so that each element is a vector. Larger
// ones are halved again and again, which leaves most of the work to gemm().
#pragma once

#include "kernels/copy.h"
#include "kernels/linalg/linalg.h"
#include "kernels/simd.h"

namespace penlight::kernels {

// These affect bits.
constexpr int64_t kLeafSize = 16;
constexpr int64_t kMostSizeInLanes = 16;

// In multiply-adds. A matrix of more work than the second is worth sharing among threads.
constexpr double kFactorWorkPerChunk = 1 << 16, kLeastSharedWork = 1 << 21;

inline int64_t first_half(int64_t size) { return round_up(size / 2, kLeafSize); }

template <class From, class To = From>
void copy_matrix(int64_t rows, int64_t columns, Matrix<const From> from,
                 Matrix<std::type_identity_t<To>> to) {
  const auto patch = []<class T>(Matrix<T> matrix) {
    constexpr int64_t kSize = sizeof(T);
    return Patch{(char*)matrix.data, dtype_of<std::remove_const_t<T>>(), matrix.row_stride * kSize,
                 matrix.column_stride * kSize};
  };
  constexpr int64_t kRows = 64;
  for (int64_t row = 0; row < rows; row += kRows)
    copy_tile(patch(to.from(row, 0)), patch(from.from(row, 0)), std::min(kRows, rows - row), columns);
}

template <class T>
void subtract_product(ProductShape shape, Matrix<const T> left, Matrix<const T> right, Matrix<T> out,
                      Threads threads) {
  gemm<T>(shape, left, right, out, {.addend = out, .alpha = -1}, threads);
}

// Solves in place for `x`, whose rows are contiguous, with the upper or the lower triangle of `a`.
template <class T>
void solve_triangle(int64_t size, int64_t columns, Matrix<const T> a, Triangle triangle, Matrix<T> x,
                    Threads threads);

// Calls `body(index, threads)` for each of `count` matrices.
template <class Body>
void for_each_matrix(int64_t count, double work, const Body& body) {
  const bool shared = count < thread_count() && work >= kLeastSharedWork;
  const int64_t grain = shared ? count : int64_t(kFactorWorkPerChunk / work) + 1;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index, shared ? Threads::Pool : Threads::Caller);
  });
}

// Neighbours in a batch, one to a lane.
template <class T>
struct Bundle {
  int64_t first;
  int count;

  // Row-major. Idle lanes repeat the first matrix.
  template <class From>
  void read(const Stack<From>& stack, Vec<T>* to) const {
    const From* starts[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) starts[lane] = stack[first + (lane < count ? lane : 0)].data;
    T* place = reinterpret_cast<T*>(to);
    for (int64_t row = 0; row < stack.rows; ++row) {
      for (int64_t column = 0; column < stack.columns; ++column) {
        const int64_t offset = row * stack.first.row_stride + column * stack.first.column_stride;
#pragma GCC unroll 4
        for (int lane = 0; lane < kLanes<T>; ++lane) *place++ = starts[lane][offset];
      }
    }
  }

  template <class To>
  void write(const Vec<T>* from, int64_t elements, To* results) const {
    copy_tile(
        {(char*)(results + first * elements), dtype_of<To>(), int64_t(elements * sizeof(To)), sizeof(To)},
        {(char*)from, dtype_of<T>(), sizeof(T), kVectorBytes}, count, elements);
  }
};

template <class T, class Body>
void for_each_bundle(int64_t count, const Body& body) {
  constexpr int64_t kBundlesPerChunk = 8;
  parallel_for(count, kBundlesPerChunk * kLanes<T>, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes<T>)
      body(Bundle<T>{first, int(std::min<int64_t>(kLanes<T>, end - first))});
  });
}

// In each lane, exchanges row `step` of a row-major matrix with row `other`, which is not above it.
template <class V>
void exchange_in_lanes(V* matrix, int rows, int columns, int step, V other) {
  for (int row = step + 1; row < rows; ++row) {
    const auto chosen = other == splat(ElementOf<V>(row));
    for (int column = 0; column < columns; ++column) {
      const V above = matrix[step * columns + column], below = matrix[row * columns + column];
      matrix[step * columns + column] = chosen ? below : above;
      matrix[row * columns + column] = chosen ? above : below;
    }
  }
}

template <class T>
void exchange_rows(int64_t columns, T* a, T* b) {
  for_each_vector<T>(a == b ? 0 : columns, [&](auto at) {
    const Vec<T> held = at.load(a);
    at.store(a, at.load(b));
    at.store(b, held);
  });
}

// Integers that are ordered as the magnitudes are, with NaN above all.
template <class V>
PENLIGHT_INLINE auto magnitude_bits(V values) {
  using Bits = decltype(values < values);
  return (Bits)values & ~(Bits)splat(ElementOf<V>(-0.0));
}

}  // namespace penlight::kernels
