// Intel's AMX multiplies tiles of 16 lines of 64 bytes. One step adds 32 bfloat16 terms to each
// of 16 by 16 sums. So the bits of a sum follow from the order of its terms alone, whichever operand is the
// left one. All of this needs has_matrix_tiles().
#pragma once

#include "kernels/gemm_block.h"

namespace penlight::kernels::amx {

constexpr bool kIsBuilt = kVectorBytes == 64;  // nothing that uses tiles is defined otherwise

constexpr int64_t kTileSide = 16, kTileBytes = kTileSide * kLineBytes;
constexpr int64_t kSquareSide = 2 * kTileSide;  // of the sums that the registers hold
constexpr int64_t kStepDepth = kLineBytes / sizeof(BFloat16);

// Lets this thread multiply while it lives. Setting up takes as long as five steps of a square. It does not
// nest.
class Registers {
 public:
  Registers();
  Registers(const Registers&) = delete;
  ~Registers();
};

// An operand, whose members are the rows of a left one or the columns of a right one. Strides count bytes.
struct Tiles {
  const char* data;
  int64_t line_stride, step_stride, tile_stride;

  static Tiles in_rows(const void* data, int64_t row_bytes) {
    return {static_cast<const char*>(data), row_bytes, kLineBytes, kTileSide * row_bytes};
  }
  static Tiles packed(const void* data, int64_t steps) {
    return {static_cast<const char*>(data), kLineBytes, kTileBytes, steps * kTileBytes};
  }
  // `member` is a multiple of kTileSide.
  Tiles from(int64_t member) const {
    return {data + member / kTileSide * tile_stride, line_stride, step_stride, tile_stride};
  }
};

// A line of a left tile is one member's terms. A line of a right tile is two terms of each member.
enum class Side { kLeft, kRight };

constexpr int64_t steps_of(int64_t depth) { return ceil_div(depth, kStepDepth); }
constexpr int64_t packed_bytes(int64_t members, int64_t depth) {
  return ceil_div(members, kTileSide) * steps_of(depth) * kTileBytes;
}

// `from` has a row for each member. The last step is filled up with zeros.
Tiles pack(Side side, int64_t members, int64_t depth, Matrix<const BFloat16> from, std::byte* to);

// A left operand, where it lies if it is whole tiles, and otherwise packed into `room`.
inline Tiles left_tiles(int64_t members, int64_t depth, Matrix<const BFloat16> from, std::byte* room) {
  if (from.column_stride == 1 && members % kTileSide == 0 && depth % kStepDepth == 0)
    return Tiles::in_rows(from.data, from.row_stride * int64_t{sizeof(BFloat16)});
  return pack(Side::kLeft, members, depth, from, room);
}

// Up to kSquareSide rows and columns. Whole tiles are read, and whole tiles of sums are written.
struct Square {
  int64_t rows, columns, steps;
  Tiles left, right;
  Matrix<const float> start = {};  // of the sums, which are otherwise zero
  Lookahead* ahead = nullptr;      // turns once a step
};

void multiply(const Square& square, float* sums, int64_t stride);

}  // namespace penlight::kernels::amx
