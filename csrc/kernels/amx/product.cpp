// A block of one operand is packed into the second-level cache, and strips of the other stream past it. If
// the right operand is the one that streams, as a layer's weight does for few rows, the sums are turned back.
#include "kernels/amx/product.h"

#include <optional>

#if defined(__AVX512F__)

namespace penlight::kernels::amx {
namespace {

// No size here affects bits.
constexpr int64_t kBlockBytes = 768 << 10, kBlockDepth = 2048;
constexpr int64_t kMostSummedMembers = 1024;  // of those that stream, if the depth takes several blocks
constexpr int64_t kDeliveredMembers = 4 * kSquareSide;
constexpr int64_t kLeastMembersForCopy = 8 * kSquareSide;

// Fetching a member from memory and packing it takes as long as multiplying it by this many others.
constexpr int64_t kMemberWork = 96;

// Each has a row for each member.
using Members = Matrix<const BFloat16>;

// The time that goes into other things than multiplying, in that of a square for each step and member.
double overhead_of(int64_t streamed, Members streams, int64_t held, Members holds) {
  return streamed * (streams.column_stride == 1 ? 0.5 : 3) + held * (holds.row_stride == 1 ? 4 : 5);
}

class Product {
 public:
  Product(int64_t streamed, Members streams, int64_t held, Members holds, int64_t depth, bool is_turned,
          const Destination<float>& to)
      : streamed_(streamed),
        held_(held),
        depth_(depth),
        streams_(streams),
        holds_(holds),
        is_turned_(is_turned),
        to_(to),
        block_depth_(even_part(depth, kBlockDepth, kStepDepth)),
        block_members_(even_part(held, kBlockBytes / packed_bytes(kSquareSide, block_depth_) * kSquareSide,
                                 kSquareSide)),
        is_deep_(depth > block_depth_),
        run_(is_deep_ ? even_part(streamed, kMostSummedMembers, kSquareSide) : streamed),
        sums_stride_(round_up(is_deep_ ? block_members_ : kDeliveredMembers, kSquareSide) + kTileSide),
        block_(packed_bytes(block_members_, block_depth_)),
        strip_(packed_bytes(kSquareSide, block_depth_)),
        sums_((is_deep_ ? round_up(run_, kSquareSide) : kSquareSide) * sums_stride_),
        turned_(is_turned ? kDeliveredMembers * kSquareSide : 0) {}

  void run() {
    const Registers registers;
    for (int64_t held = 0; held < held_; held += block_members_) {
      for (int64_t streamed = 0; streamed < streamed_; streamed += run_) {
        const Block block{streamed, std::min(run_, streamed_ - streamed), held,
                          std::min(block_members_, held_ - held)};
        for (int64_t start = 0; start < depth_; start += block_depth_) multiply_block(block, start);
      }
    }
  }

 private:
  // The block's rows are members that stream, and its columns members that are held.
  void multiply_block(const Block& block, int64_t start) {
    const int64_t depth = std::min(block_depth_, depth_ - start), steps = steps_of(depth);
    const Tiles right =
        pack(Side::kRight, block.columns, depth, holds_.from(block.column, start), block_.data());
    for (int64_t row = 0; row < block.rows; row += kSquareSide) {
      const int64_t rows = std::min(kSquareSide, block.rows - row);
      const Members strip = streams_.from(block.row + row, start);
      const Tiles left = block.columns >= kLeastMembersForCopy
                             ? pack(Side::kLeft, rows, depth, strip, strip_.data())
                             : left_tiles(rows, depth, strip, strip_.data());
      Lookahead ahead(std::min(kSquareSide, block.rows - row - rows), depth, strip.from(rows, 0),
                      ceil_div(block.columns, kSquareSide) * steps);
      for (int64_t first = 0; first < block.columns; first += kDeliveredMembers) {
        const int64_t columns = std::min(kDeliveredMembers, block.columns - first);
        float* const sums = sums_.data() + (is_deep_ ? row * sums_stride_ + first : 0);
        for (int64_t column = 0; column < columns; column += kSquareSide) {
          const Matrix<const float> so_far{start > 0 ? sums + column : nullptr, sums_stride_};
          multiply({rows, columns - column, steps, left, right.from(first + column), so_far, &ahead},
                   sums + column, sums_stride_);
        }
        if (start + depth == depth_)
          deliver({block.row + row, rows, block.column + first, columns}, {sums, sums_stride_});
      }
    }
  }

  void deliver(Block block, Matrix<float> sums) const {
    if (is_turned_) {
      block = {block.column, block.columns, block.row, block.rows};
      pack_rows<float>(block.rows, block.columns, sums.transposed(), turned_.data(), kSquareSide);
      sums = {turned_.data(), kSquareSide};
    }
    const Destination<float> part = to_.from(block.row, block.column);
    Output<float> out = part.out;
    if (!out.data) std::tie(out.data, out.stride) = std::pair(sums.data, sums.row_stride);
    if (out.data != sums.data || out.addend || out.alpha != 1)
      finish_rows(block.rows, block.columns, sums.data, sums.row_stride, out);
    part.deliver(block.rows, block.columns, {out.data, out.stride});
  }

  const int64_t streamed_, held_, depth_;
  const Members streams_, holds_;
  const bool is_turned_;
  const Destination<float>& to_;
  const int64_t block_depth_, block_members_;
  const bool is_deep_;
  const int64_t run_, sums_stride_;
  const Scratch<std::byte> block_, strip_;
  const Scratch<float> sums_, turned_;
};

}  // namespace

void multiply_matrices(ProductShape shape, Matrix<const BFloat16> left, Matrix<const BFloat16> right,
                       const Destination<float>& to) {
  constexpr double kTurningSteps = 3.5;  // for a square of sums
  const auto [rows, columns, depth, _] = shape;
  const Members across = right.transposed();
  if (overhead_of(columns, across, rows, left) + kTurningSteps * rows * columns / depth <
      overhead_of(rows, left, columns, across)) {
    Product(columns, across, rows, left, depth, true, to).run();
  } else {
    Product(rows, left, columns, across, depth, false, to).run();
  }
}

void multiply_pairs(ProductShape shape, Matrix<const float> left, Matrix<const float> right,
                    const Output<float>& out) {
  const int64_t depth = round_up(shape.depth, kTileSide), sums_stride = round_up(shape.columns, kSquareSide);
  const Scratch<float> sums(kSquareSide * sums_stride), strip(kSquareSide * depth);
  std::optional<Scratch<float>> whole_steps;
  if (depth != shape.depth) {
    float* const copy = whole_steps.emplace(depth * shape.columns).data();
    pack_rows(shape.depth, shape.columns, right, copy, shape.columns);
    std::fill(copy + shape.depth * shape.columns, copy + depth * shape.columns, 0);
    right = {copy, shape.columns};
  }
  const int64_t line_stride = right.row_stride * sizeof(float);
  const Tiles columns{reinterpret_cast<const char*>(right.data), line_stride, kTileSide * line_stride,
                      kLineBytes};
  const Registers registers;
  for (int64_t row = 0; row < shape.rows; row += kSquareSide) {
    const int64_t count = std::min(kSquareSide, shape.rows - row);
    Matrix<const float> rows = left.from(row, 0);
    if (left.column_stride != 1 || count % kTileSide || depth != shape.depth) {
      pack_rows(count, shape.depth, rows, strip.data(), depth);
      rows = {strip.data(), depth};
    }
    for (int64_t column = 0; column < shape.columns; column += kSquareSide) {
      multiply({count, shape.columns - column, depth / kTileSide,
                Tiles::in_rows(rows.data, rows.row_stride * sizeof(float)), columns.from(column)},
               sums.data() + column, sums_stride);
    }
    finish_rows(count, shape.columns, sums.data(), sums_stride, out.from(row, 0));
  }
}

ProductShape share_of(ProductShape shape, int64_t threads) {
  ProductShape best = shape;
  int64_t least = INT64_MAX;
  for (int64_t down = threads; down >= 1; --down) {
    const int64_t rows = std::min(shape.rows, round_up(ceil_div(shape.rows, down), kSquareSide));
    const int64_t columns =
        std::min(shape.columns, round_up(ceil_div(shape.columns, threads / down), kSquareSide));
    if (const int64_t cost = (rows + kMemberWork) * (columns + kMemberWork); cost < least) {
      least = cost;
      best = {rows, columns, shape.depth};
    }
  }
  return best;
}

}  // namespace penlight::kernels::amx

#endif
