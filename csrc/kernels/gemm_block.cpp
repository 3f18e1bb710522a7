#include "kernels/gemm_block.h"

#include <array>

#include "kernels/gemm_tile.h"

namespace penlight::kernels {
namespace {

// Panels stream from the second-level cache; this many of their rows are fetched ahead of the multipliers.
constexpr int kPrefetchedRows = 8;
// Unrolling the wider tiles would gain little, and makes the compiler spill their sums.
constexpr int kUnrolledSteps = kTileVectors == 2 ? 4 : 1;
// A shallower tile ends before its output could arrive, so asking for it early only costs time.
constexpr int64_t kDepthToPrefetchOutput = 32;

template <int kVectors, int kLocality, class T>
PENLIGHT_INLINE void prefetch_row(const T* row) {
  constexpr int kLines = ceil_div(kVectors * kVectorBytes, kLineBytes);
  __builtin_prefetch(row, 0, kLocality);
  if constexpr (kLines > 1)
    prefetch_row<kVectors - kLineBytes / kVectorBytes, kLocality>(row + kTurnDepth<T>);
}

template <class T>
struct TileJob {
  Matrix<const T> left;
  const T* right;
  int64_t right_stride, depth;
  Output<T> out;
  int last_lanes;  // of the last vector in a row
  Upcoming* upcoming;
};

template <bool kRagged, class T, int kRows, int kVectors>
PENLIGHT_INLINE void finish_tile(Tile<T, kRows, kVectors>& tile, const TileJob<T>& job) {
  const Output<T> out = job.out;
  const Vec<T> alpha = splat(out.alpha);
  const int lanes = job.last_lanes;
  // A masked access costs nothing extra with AVX-512, and much with some processors that lack it.
  const bool masked = kRagged && (kVectorBytes == 64 || lanes < kLanes<T>);
  const auto ragged = [&](int vector) { return vector == kVectors - 1 && masked; };
  if (out.addend) {
    tile.for_each([&](int row, int vector, Vec<T>& sum) {
      const T* from = out.addend + row * out.addend_stride + vector * kLanes<T>;
      sum = fma(alpha, sum, ragged(vector) ? load_first(from, lanes) : load(from));
    });
  } else if (out.alpha != 1) {
    tile.for_each([&](int, int, Vec<T>& sum) { sum *= alpha; });
  }
  tile.for_each([&](int row, int vector, Vec<T>& sum) {
    T* to = out.data + row * out.stride + vector * kLanes<T>;
    ragged(vector) ? store_first(to, sum, lanes) : store(to, sum);
  });
}

// With kDense the strides along the depth are constants, which leaves next to nothing in the unrolled loop
// but loads and multiply-adds.
template <class T, int kRows, int kVectors, bool kDense, bool kPaired>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const TileJob<T>& job) {
  const int64_t left_step = kDense ? 1 : job.left.column_stride;
  const int64_t right_step = kDense ? kPanelColumns<T> : job.right_stride;
  const int64_t row_stride = job.left.row_stride;
  const T* left = job.left.data;
  const T* right = job.right;
  Tile<T, kRows, kVectors> tile{};
  const auto step = [&] {
    tile.template add_product<kPaired>([&](int row) { return left[row * row_stride]; },
                                       [&](int vector) { return load(right + vector * kLanes<T>); });
    left += left_step;
    right += right_step;
  };

  if (job.upcoming && job.depth >= kDepthToPrefetchOutput) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) prefetch_row<kVectors, 2>(job.out.data + row * job.out.stride);
  }
  for (int64_t remaining = job.depth; remaining > 0;) {
    if (job.upcoming) {
      job.upcoming->left.turn();
      job.upcoming->right.turn();
    }
    const int64_t steps = job.upcoming || kDense ? std::min(remaining, kTurnDepth<T>) : remaining;
    remaining -= steps;
    if (kDense && steps == kTurnDepth<T>) {
      for (int done = 0; done < kTurnDepth<T>; done += kUnrolledSteps) {
#pragma GCC unroll 4
        for (int unrolled = 0; unrolled < kUnrolledSteps; ++unrolled) {
          prefetch_row<kVectors, 3>(right + kPrefetchedRows * right_step);
          step();
        }
      }
    } else {
#pragma GCC unroll 1
      for (int64_t done = 0; done < steps; ++done) step();
    }
  }
  finish_tile<!kDense>(tile, job);
}

// Six sums of one vector would wait on each other's latency. Each row has an address register of its own, and
// the steps of a turn are at constant offsets from it.
template <class T, bool kPaired>
[[gnu::flatten, gnu::noinline]] void multiply_tall_tile(const TileJob<T>& job) {
  Tile<T, kTallRows, 1> tile{};
  const int64_t right_step = job.right_stride;
  const T* right = job.right;
  const T* rows[kTallRows];
#pragma GCC unroll 12
  for (int row = 0; row < kTallRows; ++row) rows[row] = &job.left(row, 0);
  const auto advance = [&]<int kSteps>(std::integral_constant<int, kSteps>) {
#pragma GCC unroll 16
    for (int step = 0; step < kSteps; ++step, right += right_step) {
      tile.template add_product<kPaired>([&](int row) { return rows[row][step]; },
                                         [&](int) { return load(right); });
      asm("" : "+r"(right));
    }
#pragma GCC unroll 12
    for (const T*& row : rows) {
      row += kSteps;
      asm("" : "+r"(row));
    }
  };
  int64_t remaining = job.depth;
  for (; remaining >= kTurnDepth<T>; remaining -= kTurnDepth<T>) {
    if (job.upcoming) job.upcoming->left.turn();
    advance(std::integral_constant<int, kTurnDepth<T>>{});
  }
  for (; remaining > 0; --remaining) advance(std::integral_constant<int, 1>{});
  finish_tile<true>(tile, job);
}

// Indexed by (rows - 1) * kTileVectors + vectors - 1.
template <class T, bool kPaired>
constexpr auto kTiles = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array{&multiply_tile<T, index / kTileVectors + 1, index % kTileVectors + 1, false, kPaired>...};
}(std::make_integer_sequence<int, kTileRows * kTileVectors>{});

template <class T, bool kPaired>
void multiply_tiles(ProductShape shape, Matrix<const T> left, Panels<T> right, const Output<T>& out,
                    Upcoming* upcoming) {
  const bool dense = left.column_stride == 1 && right.row_stride == kPanelColumns<T>;
  TileJob<T> job{.right_stride = right.row_stride, .depth = shape.depth, .upcoming = upcoming};
  int64_t row = 0;
  if (suits_tall_tiles(shape.columns, left)) {
    job.right = right.data;
    job.last_lanes = shape.columns;
    for (; row + kTallRows <= shape.rows; row += kTallRows) {
      job.left = left.from(row, 0);
      job.out = out.from(row, 0);
      multiply_tall_tile<T, kPaired>(job);
    }
  }
  for (int64_t rows; row < shape.rows; row += rows) {
    // The last two strips share their rows: one or two rows alone have too few sums to hide latency.
    const int64_t remaining = shape.rows - row;
    rows = remaining <= kTileRows ? remaining : remaining <= kTileRows + 2 ? remaining / 2 : kTileRows;
    job.left = left.from(row, 0);
    job.right = right.data;
    for (int64_t column = 0; column < shape.columns; column += kPanelColumns<T>) {
      const int columns = std::min(shape.columns - column, kPanelColumns<T>);
      const int vectors = ceil_div(columns, kLanes<T>);
      job.last_lanes = columns - (vectors - 1) * kLanes<T>;
      job.out = out.from(row, column);
      if (dense && rows == kTileRows && columns == kPanelColumns<T>) {
        multiply_tile<T, kTileRows, kTileVectors, true, kPaired>(job);
      } else {
        kTiles<T, kPaired>[(rows - 1) * kTileVectors + vectors - 1](job);
      }
      job.right += right.panel_stride;
    }
  }
}

}  // namespace

template <class T>
void multiply_block(ProductShape shape, Matrix<const T> left, Panels<T> right, const Output<T>& out,
                    Upcoming* upcoming) {
  (shape.is_paired ? multiply_tiles<T, kMayBePaired<T>> : multiply_tiles<T, false>)(shape, left, right, out,
                                                                                    upcoming);
}

template void multiply_block(ProductShape, Matrix<const float>, Panels<float>, const Output<float>&,
                             Upcoming*);
template void multiply_block(ProductShape, Matrix<const double>, Panels<double>, const Output<double>&,
                             Upcoming*);

}  // namespace penlight::kernels
