// Copies operands into the order in which tiles read them.
#include "kernels/gemm_block.h"

namespace penlight::kernels {
namespace {

// Contiguous rows are dealt to the panels a few at a time, so that their pages are visited once.
constexpr int64_t kSlabRows = 16;

// Reads a vector down each of `columns` columns, and writes them as rows.
template <bool kWhole, class Stored, class T>
PENLIGHT_INLINE void transpose_square(const Stored* from, int64_t column_stride, int columns,
                                      Position<kWhole> at, T* to, int64_t stride) {
  Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
  for (int column = 0; column < kLanes<T>; ++column) {
    square[column] = kWhole || column < columns ? load_widened(from + column * column_stride, at) : Vec<T>{};
  }
  transpose(square);
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<T>; ++row) {
    if (kWhole || row < at.count) store(to + (at.index + row) * stride, square[row]);
  }
}

template <class Stored, class T>
void pack_transposed(int64_t rows, int64_t columns, Matrix<const Stored> from, T* to, int64_t stride) {
  constexpr int kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    const Stored* source = from.from(0, column).data;
    const int width = std::min<int64_t>(columns - column, kSide);
    int64_t row = 0;
    for (; width == kSide && row + kSide <= rows; row += kSide) {
      transpose_square(source, from.column_stride, kSide, Position<true>{row, kSide}, to + column, stride);
    }
    for (; row < rows; row += kSide) {
      const Position<false> at{row, static_cast<int>(std::min<int64_t>(rows - row, kSide))};
      transpose_square(source, from.column_stride, width, at, to + column, stride);
    }
  }
}

}  // namespace

template <class Stored>
void pack_rows(int64_t rows, int64_t columns, Matrix<const Stored> from, SumOf<Stored>* to, int64_t stride) {
  using T = SumOf<Stored>;
  if (from.column_stride != 0 && from.column_stride != 1 && from.row_stride == 1)
    return pack_transposed(rows, columns, from, to, stride);
  for (int64_t row = 0; row < rows; ++row, to += stride) {
    const Stored* source = from.from(row, 0).data;
    if (from.column_stride == 1) {
      for_each_vector<T>(columns, [&](auto at) { store(to + at.index, load_widened(source, at)); });
    } else if (from.column_stride == 0) {
      const Vec<T> value = splat(T(*source));
      for_each_vector<T>(columns, [&](auto at) { store(to + at.index, at.padded(value, 0)); });
    } else {
      if (columns % kLanes<T>) store(to + columns - columns % kLanes<T>, Vec<T>{});
      for (int64_t column = 0; column < columns; ++column)
        to[column] = T(source[column * from.column_stride]);
    }
  }
}

template <class Stored>
Panels<SumOf<Stored>> pack_panels(int64_t depth, int64_t columns, Matrix<const Stored> from,
                                  SumOf<Stored>* to) {
  using T = SumOf<Stored>;
  const auto panels = Panels<T>::packed(to, depth, columns);
  const int64_t slab = from.column_stride == 1 && columns > kPanelColumns<T> ? kSlabRows : depth;
  for (int64_t row = 0; row < depth; row += slab) {
    for (int64_t column = 0; column < columns; column += kPanelColumns<T>) {
      pack_rows(std::min(slab, depth - row), std::min(kPanelColumns<T>, columns - column),
                from.from(row, column), to + (panels.from(row, column).data - to), panels.row_stride);
    }
  }
  return panels;
}

#define PENLIGHT_INSTANTIATE(Stored)                                                        \
  template void pack_rows(int64_t, int64_t, Matrix<const Stored>, SumOf<Stored>*, int64_t); \
  template Panels<SumOf<Stored>> pack_panels(int64_t, int64_t, Matrix<const Stored>, SumOf<Stored>*);
PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)
PENLIGHT_INSTANTIATE(Half)
PENLIGHT_INSTANTIATE(BFloat16)

}  // namespace penlight::kernels
