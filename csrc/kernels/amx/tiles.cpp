#include "kernels/amx/tiles.h"

#if defined(__AVX512F__)

namespace penlight::kernels::amx {
namespace {

// Registers 0 to 3 hold sums, 4 and 5 the left operand, and 6 and 7 the right one.
struct alignas(kLineBytes) Configuration {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t line_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t lines[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr Configuration kConfiguration;

template <int kTile>
PENLIGHT_INLINE void load_tile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

// For what is read once, so that it does not push the other operand out of the first-level cache.
template <int kTile>
PENLIGHT_INLINE void stream_tile(const void* from, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kRow, int kColumn>
PENLIGHT_INLINE void add_product() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(2 * kRow + kColumn), "i"(4 + kRow),
               "i"(6 + kColumn));
}

template <int kTile>
PENLIGHT_INLINE void start_sums(Matrix<const float> start) {
  if (start.data)
    return load_tile<kTile>(&start(kTile / 2 * kTileSide, kTile % 2 * kTileSide),
                            start.row_stride * sizeof(float));
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}

template <int kTile>
PENLIGHT_INLINE void store_sums(float* sums, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(sums + (kTile / 2 * stride + kTile % 2) * kTileSide),
               "r"(stride * sizeof(float)), "i"(kTile)
               : "memory");
}

template <bool kTall, bool kWide>
void multiply_tiles(const Square& square, float* sums, int64_t stride) {
  start_sums<0>(square.start);
  if constexpr (kWide) start_sums<1>(square.start);
  if constexpr (kTall) start_sums<2>(square.start);
  if constexpr (kTall && kWide) start_sums<3>(square.start);
  Tiles left = square.left, right = square.right;
  Lookahead ahead = square.ahead ? *square.ahead : Lookahead{};
  for (int64_t step = square.steps; step > 0; --step) {
    load_tile<4>(left.data, left.line_stride);
    stream_tile<6>(right.data, right.line_stride);
    add_product<0, 0>();
    if constexpr (kWide) {
      stream_tile<7>(right.data + right.tile_stride, right.line_stride);
      add_product<0, 1>();
    }
    if constexpr (kTall) {
      load_tile<5>(left.data + left.tile_stride, left.line_stride);
      add_product<1, 0>();
    }
    if constexpr (kTall && kWide) add_product<1, 1>();
    left.data += left.step_stride;
    right.data += right.step_stride;
    ahead.turn();
  }
  if (square.ahead) *square.ahead = ahead;
  store_sums<0>(sums, stride);
  if constexpr (kWide) store_sums<1>(sums, stride);
  if constexpr (kTall) store_sums<2>(sums, stride);
  if constexpr (kTall && kWide) store_sums<3>(sums, stride);
}

// `line(index)` gives the lines of a tile of one side, which is the other side's transposed.
template <class Line>
PENLIGHT_INLINE void put_tile(bool turns, const Line& line, std::byte* to) {
  Floats lines[kTileSide];
#pragma GCC unroll 16
  for (int at = 0; at < kTileSide; ++at) lines[at] = line(at);
  if (turns) transpose(lines);
#pragma GCC unroll 16
  for (int at = 0; at < kTileSide; ++at) store(reinterpret_cast<float*>(to + at * kLineBytes), lines[at]);
}

// The terms of each member are contiguous. A short last tile repeats its last member.
[[gnu::flatten]] void pack_runs(Side side, int64_t members, int64_t depth, Matrix<const BFloat16> from,
                                std::byte* to) {
  for (int64_t first = 0; first < members; first += kTileSide) {
    const int last = std::min(kTileSide, members - first) - 1;
    for (int64_t term = 0; term < depth; term += kStepDepth, to += kTileBytes) {
      const int count = std::min(kStepDepth, depth - term);
      const auto line = [&](int at) {
        return (Floats)load_first(&from(first + std::min(at, last), term).bits, count);
      };
      put_tile(side == Side::kRight, line, to);
    }
  }
}

// The members of each term are contiguous.
[[gnu::flatten]] void pack_across(Side side, int64_t members, int64_t depth, Matrix<const BFloat16> from,
                                  std::byte* to) {
  for (int64_t term = 0; term < depth; term += kStepDepth, to += kTileBytes) {
    const int terms = std::min(kStepDepth, depth - term);
    for (int64_t first = 0; first < members; first += kTileSide) {
      const int count = std::min(kTileSide, members - first);
      const auto widened = [&](int at) {
        return load_widened(from.from(first, term + std::min(at, terms - 1)).data,
                            Position<false>{0, at < terms ? count : 0});
      };
      const auto line = [&](int at) { return as_pairs(widened(2 * at), widened(2 * at + 1)); };
      put_tile(side == Side::kLeft, line, to + packed_bytes(first, depth));
    }
  }
}

}  // namespace

Registers::Registers() { asm volatile("ldtilecfg %0" ::"m"(kConfiguration)); }

// Or the system would save 8 KB more whenever the thread sleeps.
Registers::~Registers() { asm volatile("tilerelease"); }

Tiles pack(Side side, int64_t members, int64_t depth, Matrix<const BFloat16> from, std::byte* to) {
  if (from.column_stride == 1) {
    pack_runs(side, members, depth, from, to);
  } else if (from.row_stride == 1) {
    pack_across(side, members, depth, from, to);
  } else {
    const Scratch<BFloat16> memory(kTileSide * depth);
    const Matrix<BFloat16> rows{memory.data(), depth};
    for (int64_t first = 0; first < members; first += kTileSide) {
      const int64_t count = std::min(kTileSide, members - first);
      copy_tile(patch_of(rows), patch_of(from.from(first, 0)), count, depth);
      pack_runs(side, count, depth, rows, to + packed_bytes(first, depth));
    }
  }
  return Tiles::packed(to, steps_of(depth));
}

void multiply(const Square& square, float* sums, int64_t stride) {
  const bool is_wide = square.columns > kTileSide;
  if (square.rows > kTileSide)
    return (is_wide ? multiply_tiles<true, true> : multiply_tiles<true, false>)(square, sums, stride);
  (is_wide ? multiply_tiles<false, true> : multiply_tiles<false, false>)(square, sums, stride);
}

}  // namespace penlight::kernels::amx

#endif
