// What products and attention are built from: packing, and the product of blocks that lie in cache.
#pragma once

#include "kernels/copy.h"
#include "kernels/gemm.h"
#include "kernels/simd.h"

namespace penlight::kernels {

// Six rows can be broadcast in place whatever their stride, since a cache set has more ways than that.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters == 32 ? 4 : 2;
constexpr int kLineBytes = 64;

template <class T>
constexpr int64_t kPanelColumns = kTileVectors * kLanes<T>;
// A tile prefetches between turns. One turn reads one cache line of each left row.
template <class T>
constexpr int64_t kTurnDepth = kLineBytes / sizeof(T);

// A right operand cut into panels of kPanelColumns. Every row can be read up to a whole number of vectors.
template <class T>
struct Panels {
  const T* data;
  int64_t row_stride, panel_stride;

  static Panels in_place(const T* data, int64_t row_stride) { return {data, row_stride, kPanelColumns<T>}; }
  static Panels packed(const T* data, int64_t depth, int64_t columns) {
    const int64_t width = std::min(kPanelColumns<T>, round_up(columns, kLanes<T>));
    return {data, width, depth * width};
  }
  static int64_t packed_size(int64_t depth, int64_t columns) {
    return ceil_div(columns, kPanelColumns<T>) * packed(nullptr, depth, columns).panel_stride;
  }
  // Starting within a panel is right only for the rest of that panel.
  Panels from(int64_t row, int64_t column) const {
    const int64_t offset = column / kPanelColumns<T> * panel_stride + column % kPanelColumns<T>;
    return {data + row * row_stride + offset, row_stride, panel_stride};
  }
};

// Where alpha * product + addend goes. The rows of both are contiguous.
template <class T>
struct Output {
  T* data;
  int64_t stride;
  const T* addend = nullptr;
  int64_t addend_stride = 0;
  T alpha = 1;

  Output from(int64_t row, int64_t column) const {
    const T* moved = addend ? addend + row * addend_stride + column : nullptr;
    return {data ? data + row * stride + column : nullptr, stride, moved, addend_stride, alpha};
  }
  Output accumulating() const { return {data, stride, data, stride, alpha}; }
};

template <class T>
void finish_rows(int64_t rows, int64_t columns, const T* sums, int64_t sums_stride, const Output<T>& out) {
  const Vec<T> alpha = splat(out.alpha);
  for (int64_t row = 0; row < rows; ++row) {
    const Output<T> to = out.from(row, 0);
    for_each_vector<T>(columns, [&](auto at) {
      const Vec<T> sum = at.load(sums + row * sums_stride);
      at.store(to.data, to.addend ? fma(alpha, sum, at.load(to.addend)) : alpha * sum);
    });
  }
}

// The size of equal parts of `total`, each a multiple of `step` and at most `most`.
constexpr int64_t even_part(int64_t total, int64_t most, int64_t step) {
  return total <= most ? total : round_up(ceil_div(total, ceil_div(total, most)), step);
}

// Brings a block that is needed next into the second-level cache, a few lines each turn, so that memory
// works while the multipliers do.
class Lookahead {
 public:
  Lookahead() = default;

  template <class T>
  Lookahead(int64_t rows, int64_t columns, Matrix<const T> block, int64_t turns) {
    if (block.column_stride != 1) {
      std::swap(rows, columns);
      block = block.transposed();
    }
    if (block.column_stride != 1 || turns == 0) return;
    run_ = reinterpret_cast<const char*>(block.data);
    run_bytes_ = columns * sizeof(T);
    stride_ = block.row_stride * sizeof(T);
    if ((reinterpret_cast<uintptr_t>(run_) | stride_) % kLineBytes) run_bytes_ += kLineBytes - sizeof(T);
    lines_ = rows * ceil_div(run_bytes_, kLineBytes);
    lines_per_turn_ = std::min(ceil_div(lines_, turns), kMostLinesPerTurn);
  }

  PENLIGHT_INLINE void turn() {
    if (lines_ <= 0) return;
    lines_ -= lines_per_turn_;
    const char* run = run_;
    int64_t offset = offset_;
    for (int64_t line = lines_per_turn_; line > 0; --line) {
      __builtin_prefetch(run + offset, 0, 2);
      offset += kLineBytes;
      if (offset >= run_bytes_) {
        offset = 0;
        run += stride_;
      }
    }
    run_ = run;
    offset_ = offset;
  }

 private:
  static constexpr int64_t kMostLinesPerTurn = 32;

  const char* run_ = nullptr;
  int64_t offset_ = 0, run_bytes_ = 0, stride_ = 0, lines_ = 0, lines_per_turn_ = 0;
};

struct Upcoming {
  Lookahead left, right;
};

template <class T>
Patch patch_of(Matrix<T> matrix) {
  using Element = std::remove_const_t<T>;
  constexpr int64_t kBytes = sizeof(T);
  return {reinterpret_cast<char*>(const_cast<Element*>(matrix.data)), dtype_of<Element>(),
          matrix.row_stride * kBytes, matrix.column_stride * kBytes};
}

// Copies a block into contiguous rows, each padded with zeros to a whole number of vectors.
template <class Stored>
void pack_rows(int64_t rows, int64_t columns, Matrix<const Stored> from, SumOf<Stored>* to, int64_t stride);

// `to` has room for Panels::packed_size() elements.
template <class Stored>
Panels<SumOf<Stored>> pack_panels(int64_t depth, int64_t columns, Matrix<const Stored> from,
                                  SumOf<Stored>* to);

// A product of one vector's width takes twice the rows at a time, unless they would fall in one cache set.
constexpr int kTallRows = 2 * kTileRows;

template <class T>
bool suits_tall_tiles(int64_t columns, Matrix<const T> left) {
  constexpr int64_t kWayBytes = 4096, kNear = kLineBytes / 2;
  return kVectorRegisters == 32 && columns <= kLanes<T> && left.column_stride == 1 &&
         (left.row_stride * sizeof(T) + kNear) % kWayBytes >= 2 * kNear;
}

// Each element is one chain of multiply-adds over the whole depth.
template <class T>
void multiply_block(ProductShape shape, Matrix<const T> left, Panels<T> right, const Output<T>& out,
                    Upcoming* upcoming = nullptr);

template <class T>
constexpr int64_t turns_of_block(ProductShape shape) {
  return ceil_div(shape.rows, kTileRows) * ceil_div(shape.columns, kPanelColumns<T>) *
         ceil_div(shape.depth, kTurnDepth<T>);
}

}  // namespace penlight::kernels
