// Products of a few rows, which read the right operand once and in place.
//
// Term k of a sum goes to partial sum k % kLanes, and the partial sums are folded by halves. Where the right
// operand is contiguous along the depth, they are the lanes of a vector. Where it is contiguous along its
// rows, each is a row of scratch memory. Both layouts thus stream through memory, and give the same bits.
#include "kernels/gemm_methods.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels {
namespace {

constexpr int kDotColumns = 4;  // columns that share each load of a left row
constexpr int kGroupDepth = 4;  // right rows that share each load and store of a partial sum
constexpr int64_t kChunkSums = 2048;

template <int kRows, class Stored, class T>
[[gnu::flatten]] void dot_columns(int64_t columns, int64_t depth, Matrix<const T> left,
                                  Matrix<const Stored> right, T* sums, int64_t sums_stride) {
  const int64_t ahead = kDotColumns * right.column_stride;
  for (int64_t first = 0; first < columns; first += kDotColumns) {
    // A short last group repeats its last column.
    const Stored* sources[kDotColumns];
#pragma GCC unroll 4
    for (int column = 0; column < kDotColumns; ++column) {
      sources[column] = right.from(0, std::min(first + column, columns - 1)).data;
    }
    Tile<T, kRows, kDotColumns> tile{};
    for_each_vector<T>(depth, [&](auto at) {
      Vec<T> factors[kRows];
      // Past the end, each term is a negative zero, which changes no sum.
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row)
        factors[row] = at.padded(at.load(left.from(row, 0).data), T(-0.0));
#pragma GCC unroll 4
      for (int column = 0; column < kDotColumns; ++column) {
        __builtin_prefetch(sources[column] + ahead + at.index, 0, 2);
        const Vec<T> values = load_widened(sources[column], at);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          tile.sums[row][column] = fma(factors[row], values, tile.sums[row][column]);
        }
      }
    });
    tile.for_each(
        [&](int row, int column, Vec<T> sum) { sums[row * sums_stride + first + column] = sum_lanes(sum); });
  }
}

// Adds kCount right rows, kLanes apart, to one partial sum of every left row.
template <int kRows, int kCount, class Stored, class T>
[[gnu::flatten]] void add_rows(int64_t columns, Matrix<const T> left, Matrix<const Stored> right,
                               const Stored* next, T* sums, int64_t sums_stride) {
  const int64_t step = kLanes<T> * right.row_stride;
  T factors[kCount][kRows];
#pragma GCC unroll 16
  for (int index = 0; index < kCount * kRows; ++index) {
    factors[index / kRows][index % kRows] = left(index % kRows, index / kRows * kLanes<T>);
  }
  for_each_vector<T>(columns, [&](auto at) {
    Tile<T, kRows, 1> tile;
    tile.for_each([&](int row, int, Vec<T>& sum) { sum = load(sums + row * sums_stride + at.index); });
#pragma GCC unroll 4
    for (int term = 0; term < kCount; ++term) {
      __builtin_prefetch(next + term * step + at.index, 0, 2);
      tile.add_product([&](int row) { return factors[term][row]; },
                       [&](int) { return load_widened(right.data + term * step, at); });
    }
    tile.for_each([&](int row, int, Vec<T>& sum) { store(sums + row * sums_stride + at.index, sum); });
  });
}

template <int kRows, class Stored, class T>
void sum_rows(int64_t columns, int64_t depth, Matrix<const T> left, Matrix<const Stored> right, T* sums,
              int64_t sums_stride) {
  const int64_t partial_size = kRows * sums_stride;
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    T* partial = sums + lane * partial_size;
    std::fill_n(partial, partial_size, T{0});
    for (int64_t term = lane, after; term < depth; term = after) {
      const bool whole = term + (kGroupDepth - 1) * kLanes<T> < depth;
      after = term + (whole ? kGroupDepth : 1) * kLanes<T>;
      const Stored* next = right.from(after < depth ? after : lane + 1, 0).data;
      const auto add = whole ? add_rows<kRows, kGroupDepth, Stored, T> : add_rows<kRows, 1, Stored, T>;
      add(columns, left.from(0, term), right.from(term, 0), next, partial, sums_stride);
    }
  }
  for (int64_t half = kLanes<T> / 2 * partial_size; half >= partial_size; half /= 2) {
    for (int64_t at = 0; at < half; at += kLanes<T>)
      store(sums + at, load(sums + at) + load(sums + half + at));
  }
}

// Calls `body` with `rows` as a compile-time constant.
template <int kRows = kMostThinRows, class Body>
void with_rows(int64_t rows, const Body& body) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return with_rows<kRows - 1>(rows, body);
  }
  body(std::integral_constant<int, kRows>{});
}

}  // namespace

template <class Stored>
void multiply_thin(ProductShape shape, Matrix<const SumOf<Stored>> left, Matrix<const Stored> right,
                   const Destination<SumOf<Stored>>& to) {
  using T = SumOf<Stored>;
  if (right.row_stride != 1 && right.column_stride != 1) {
    const int64_t stride = round_up(shape.depth, kLanes<T>);
    const Scratch<T> gathered(std::min<int64_t>(shape.columns, kLanes<T>) * stride);
    for (int64_t first = 0; first < shape.columns; first += kLanes<T>) {
      const int64_t columns = std::min<int64_t>(kLanes<T>, shape.columns - first);
      pack_rows(columns, shape.depth, right.from(0, first).transposed(), gathered.data(), stride);
      multiply_thin<T>({shape.rows, columns, shape.depth}, left, {gathered.data(), 1, stride},
                       to.from(0, first));
    }
    return;
  }
  const bool dots = right.row_stride == 1;
  const int64_t chunks = ceil_div(shape.rows * shape.columns, kChunkSums);
  const int64_t width = round_up(ceil_div(shape.columns, chunks), kTurnDepth<T>);
  const Scratch<T> sums((dots ? 1 : kLanes<T>)*shape.rows * width);
  for (int64_t first = 0; first < shape.columns; first += width) {
    const int64_t columns = std::min(width, shape.columns - first);
    with_rows(shape.rows, [&](auto rows) {
      const auto method = dots ? dot_columns<rows(), Stored, T> : sum_rows<rows(), Stored, T>;
      method(columns, shape.depth, left, right.from(0, first), sums.data(), width);
    });
    const Destination<T> part = to.from(0, first);
    finish_rows(shape.rows, columns, sums.data(), width, part.out);
    part.deliver(shape.rows, columns, {part.out.data, part.out.stride});
  }
}

template void multiply_thin(ProductShape, Matrix<const float>, Matrix<const float>,
                            const Destination<float>&);
template void multiply_thin(ProductShape, Matrix<const float>, Matrix<const Half>, const Destination<float>&);
template void multiply_thin(ProductShape, Matrix<const float>, Matrix<const BFloat16>,
                            const Destination<float>&);
template void multiply_thin(ProductShape, Matrix<const double>, Matrix<const double>,
                            const Destination<double>&);

}  // namespace penlight::kernels
