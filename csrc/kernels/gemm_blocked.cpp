// Cache blocking. A block of the right operand is packed into the second-level cache, and the left operand
// streams past it, in place where its rows are contiguous.
#include "kernels/gemm_methods.h"
#include "platform/threads.h"

namespace penlight::kernels {
namespace {

// The one size here that affects bits: each block of depth is summed on its own, and then added.
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kBlockRows = 8 * kTileRows;
constexpr int64_t kTurnedColumns = 16 * kTileRows;
// The next right block is fetched during this many last rows; any earlier and it would be evicted.
constexpr int64_t kLookaheadRows = 2 * kBlockRows;
// An operand that spans no more is read where it lies, whatever its orientation.
constexpr int64_t kInPlaceBytes = 32 << 10;
// A product whose operands and result take less is left to the hardware's prefetchers.
constexpr int64_t kLookaheadBytes = 128 << 10;

// A third of the second-level cache: the rest holds the source of the next block, and what streams by.
// It is set on loading, since a fork in the midst of a first use would leave the child waiting for it.
const int64_t block_bytes = [] {
  const int64_t cache = platform::second_level_cache_bytes();
  return std::clamp<int64_t>(cache > 0 ? cache : 512 << 10, 256 << 10, 2 << 20) / 3;
}();

template <class T, class Right>
class BlockedProduct {
 public:
  BlockedProduct(ProductShape shape, Matrix<const T> left, Right right, const Destination<T>& to)
      : shape_(shape),
        left_(left),
        right_(right),
        to_(to),
        block_depth_(even_part(shape.depth, kBlockDepth, kTurnDepth<T>)),
        block_columns_(choose_block_columns()),
        packs_left_(left.column_stride != 1 && shape.columns > kLanes<T> &&
                    !fits_in_place(block_depth_ * left.column_stride)),
        looks_ahead_((shape.rows + shape.columns) * shape.depth + shape.rows * shape.columns >
                     kLookaheadBytes / kItemBytes),
        // An odd number of lines, so that the rows fall in different cache sets.
        left_stride_(round_up(block_depth_, 2 * kTurnDepth<T>) + kTurnDepth<T>),
        left_size_(packs_left_ ? std::min(shape.rows, kBlockRows) * left_stride_ : 0),
        right_size_(kPrepacked ? 0 : Panels<T>::packed_size(block_depth_, block_columns_)),
        scratch_(left_size_ + right_size_ + (to.out.data ? 0 : summed_rows() * sums_stride())) {}

  void run() {
    for (Block block = block_at(0, 0); block.columns > 0;) {
      const bool deepest = block.start + block.depth == shape_.depth;
      const Block next = deepest ? block_at(0, block.column + block.columns)
                                 : block_at(block.start + block.depth, block.column);
      multiply(block, next);
      block = next;
    }
  }

 private:
  static constexpr bool kPrepacked = std::is_same_v<Right, Panels<T>>;
  static constexpr int64_t kItemBytes = sizeof(T);

  struct Block {
    int64_t start, depth, column, columns;
  };

  static bool fits_in_place(int64_t span) { return span * kItemBytes <= kInPlaceBytes; }
  bool left_stays_in_cache() const { return shape_.rows * shape_.depth * kItemBytes <= block_bytes; }

  // The sums that are under way at once, if the destination has no room for them.
  int64_t summed_rows() const {
    return shape_.depth > block_depth_ ? shape_.rows : std::min(shape_.rows, kBlockRows);
  }
  int64_t sums_stride() const { return round_up(block_columns_, kLanes<T>); }

  Output<T> output_at(int64_t row, const Block& block) const {
    Output<T> out = to_.out.from(row, block.column);
    if (!out.data) {
      out.stride = sums_stride();
      out.data = scratch_.data() + left_size_ + right_size_ + row % summed_rows() * out.stride;
    }
    return block.start == 0 ? out : out.accumulating();
  }

  int64_t choose_block_columns() const {
    if (fits_in_place(shape_.columns * block_depth_)) return shape_.columns;
    // Narrow blocks are quicker to reach, since the first of them cannot be fetched ahead. They need a left
    // operand that is cheap to read again, and a right one whose narrow blocks are long runs of memory.
    const bool narrow = left_stays_in_cache() && left_.column_stride == 1 &&
                        (kPrepacked || right_.row_stride == 1) && shape_.rows <= kLookaheadRows;
    const int64_t panel_bytes = block_depth_ * kPanelColumns<T> * kItemBytes;
    const int64_t panels = std::max<int64_t>((narrow ? kInPlaceBytes : block_bytes) / panel_bytes, 1);
    return even_part(shape_.columns, panels * kPanelColumns<T>, kPanelColumns<T>);
  }

  Block block_at(int64_t start, int64_t column) const {
    return {start, std::min(block_depth_, shape_.depth - start), column,
            std::min(block_columns_, shape_.columns - column)};
  }

  Panels<T> panels_of(const Block& block) {
    const Right source = right_.from(block.start, block.column);
    if constexpr (kPrepacked) {
      return source;
    } else {
      if constexpr (std::is_same_v<Right, Matrix<const T>>) {
        const bool suits = shape_.rows <= kTileRows || source.row_stride <= kPanelColumns<T> ||
                           fits_in_place(block.depth * source.row_stride);
        if (source.column_stride == 1 && block.columns % kLanes<T> == 0 && suits) {
          return Panels<T>::in_place(source.data, source.row_stride);
        }
      }
      return pack_panels(block.depth, block.columns, source, scratch_.data() + left_size_);
    }
  }

  Lookahead look_at_right(const Block& block, int64_t turns) const {
    const Right source = right_.from(block.start, block.column);
    if constexpr (kPrepacked) {
      const Matrix<const T> panel_rows{source.data, source.panel_stride};
      return {ceil_div(block.columns, kPanelColumns<T>), block.depth * source.row_stride, panel_rows, turns};
    } else {
      return {block.depth, block.columns, source, turns};
    }
  }

  Lookahead look_at_left(const Block& block, int64_t row, int64_t turns) const {
    if (block.columns == 0 || (block.column > 0 && left_stays_in_cache())) return {};
    return {std::min(kBlockRows, shape_.rows - row), block.depth, left_.from(row, block.start), turns};
  }

  void multiply(const Block& block, const Block& next) {
    const Panels<T> panels = panels_of(block);
    const int64_t lookahead_row = round_up(std::max<int64_t>(shape_.rows - kLookaheadRows, 0), kBlockRows);
    const auto turns = [&](int64_t rows) { return turns_of_block<T>({rows, block.columns, block.depth}); };
    Upcoming upcoming;
    for (int64_t row = 0; row < shape_.rows; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, shape_.rows - row);
      if (looks_ahead_) {
        const bool last = row + rows == shape_.rows;
        upcoming.left = look_at_left(last ? next : block, last ? 0 : row + rows, turns(rows));
        if (row == lookahead_row && next.columns > 0)
          upcoming.right = look_at_right(next, turns(shape_.rows - row));
      }
      Matrix<const T> left = left_.from(row, block.start);
      if (packs_left_) {
        pack_rows(rows, block.depth, left, scratch_.data(), left_stride_);
        left = {scratch_.data(), left_stride_};
      }
      const Output<T> out = output_at(row, block);
      multiply_block(shape_.part(rows, block.columns, block.depth), left, panels, out,
                     looks_ahead_ ? &upcoming : nullptr);
      if (block.start + block.depth == shape_.depth)
        to_.from(row, block.column).deliver(rows, block.columns, {out.data, out.stride});
    }
  }

  const ProductShape shape_;
  const Matrix<const T> left_;
  const Right right_;
  const Destination<T> to_;
  const int64_t block_depth_, block_columns_;
  const bool packs_left_, looks_ahead_;
  const int64_t left_stride_, left_size_, right_size_;
  Scratch<T> scratch_;
};

}  // namespace

template <class T, class Right>
void multiply_blocked(ProductShape shape, Matrix<const T> left, Right right, const Destination<T>& to) {
  BlockedProduct<T, Right>(shape, left, right, to).run();
}

template <class T>
void multiply_turned(ProductShape shape, TurnedRows<T> left, Matrix<const T> right,
                     const Destination<T>& to) {
  const int64_t height = round_up(shape.rows, kLanes<T>),
                step = even_part(shape.depth, kBlockDepth, kTurnDepth<T>);
  const Scratch<T> memory(2 * kTurnedColumns * height);
  T* const sums = memory.data();
  const int64_t strip = suits_tall_tiles(height, right.transposed()) ? kTallRows : kTileRows;
  for (int64_t first = 0; first < shape.columns; first += kTurnedColumns) {
    const int64_t columns = std::min(kTurnedColumns, shape.columns - first);
    const Destination<T> part = to.from(0, first);
    Output<T> out{.data = sums, .stride = height, .alpha = part.out.alpha};
    if (part.out.addend) {
      pack_rows<T>(columns, shape.rows, {part.out.addend, 1, part.out.addend_stride}, sums, height);
      out = out.accumulating();
    }
    // Each strip of columns is read from end to end, while the next is fetched.
    for (int64_t column = 0; column < columns; column += strip) {
      const int64_t count = std::min(strip, columns - column), next = first + column + count;
      Upcoming upcoming;
      if (next < shape.columns) {
        upcoming.left = {std::min(strip, shape.columns - next), shape.depth, right.from(0, next).transposed(),
                         turns_of_block<T>({kTileRows, height, shape.depth})};
      }
      for (int64_t start = 0; start < shape.depth; start += step) {
        multiply_block(shape.part(count, height, std::min(step, shape.depth - start)),
                       right.from(start, first + column).transposed(), left.panels.from(start, 0),
                       (start ? out.accumulating() : out).from(column, 0), &upcoming);
      }
    }
    const Matrix<T> result = part.out.data ? Matrix<T>{part.out.data, part.out.stride}
                                           : Matrix<T>{sums + kTurnedColumns * height, kTurnedColumns};
    copy_tile(patch_of(result), patch_of(Matrix<T>{sums, 1, height}), shape.rows, columns);
    part.deliver(shape.rows, columns, result);
  }
}

template void multiply_turned(ProductShape, TurnedRows<float>, Matrix<const float>,
                              const Destination<float>&);
template void multiply_turned(ProductShape, TurnedRows<double>, Matrix<const double>,
                              const Destination<double>&);

template void multiply_blocked(ProductShape, Matrix<const float>, Matrix<const float>,
                               const Destination<float>&);
template void multiply_blocked(ProductShape, Matrix<const float>, Matrix<const Half>,
                               const Destination<float>&);
template void multiply_blocked(ProductShape, Matrix<const float>, Matrix<const BFloat16>,
                               const Destination<float>&);
template void multiply_blocked(ProductShape, Matrix<const float>, Panels<float>, const Destination<float>&);
template void multiply_blocked(ProductShape, Matrix<const double>, Matrix<const double>,
                               const Destination<double>&);
template void multiply_blocked(ProductShape, Matrix<const double>, Panels<double>,
                               const Destination<double>&);

}  // namespace penlight::kernels
