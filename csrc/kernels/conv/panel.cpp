#include "kernels/conv/panel.h"

#include "kernels/conv/finisher.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels::conv {
namespace {

// The part of a panel that stays in the first-level cache while every row passes over it.
constexpr int64_t kPanelBlockFloats = 24 * 1024 / sizeof(float);

// Each row takes an address register, which is what limits the narrow tiles.
constexpr int most_rows(int vectors) { return vectors == kPanelVectors ? kTileRows : 8; }

// Fetches the next block evenly over the time that this one takes.
struct Prefetch {
  uintptr_t address, step;
};

template <int kVectors>
PENLIGHT_INLINE auto finishers_of(const PanelProduct& product) {
  return [&]<int... v>(std::integer_sequence<int, v...>) {
    return std::array<Finisher<float, true>, kVectors>{
        {{*product.out, {product.block.column + v * kWidth, kWidth}}...}};
  }(std::make_integer_sequence<int, kVectors>{});
}

template <int kRows, int kVectors, bool kPaired, bool kFinishes = false>
[[gnu::flatten]] void multiply_tiles(const PanelProduct& product, int64_t first_row, int64_t tiles,
                                     Prefetch& prefetch) {
  const int64_t panel_stride = product.panel_stride;
  Prefetch ahead = prefetch;
  const auto finishers = finishers_of<kFinishes ? kVectors : 0>(product);
  const int64_t pitch = kFinishes ? product.out->channels : 0;
  for (int64_t row = first_row; row < first_row + tiles * kRows; row += kRows) {
    const int64_t place = (product.block.row + row) * pitch;
    if constexpr (kFinishes) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; v += kLineFloats / kWidth) finishers[v].prefetch(place + r * pitch);
      }
    } else if (product.readahead) {
      product.readahead->advance();
    }
    const float* scalars[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      scalars[r] = product.scalars + product.rows[row + r];
      asm("" : "+r"(scalars[r]));  // keeps the sum in a register, in place of an addition at each use
    }
    Tile<float, kRows, kVectors> tile;
    const float* addend = product.addend ? product.addend + row * product.addend_stride : nullptr;
    const auto addend_at = [&, stride = product.addend_stride](int r, int v) {
      return load(addend + r * stride + v * kWidth);
    };
    if (addend && product.is_chained) {
      tile.for_each([&](int r, int v, Floats& sum) { sum = addend_at(r, v); });
    } else {
      tile.for_each([](int, int, Floats& sum) { sum = Floats{}; });
    }
    const float* panel = product.panel;
    const int64_t *offset = product.depth.data(), *end = offset + product.depth.size();
    const auto step = [&] {
      tile.template add_product<kPaired>([&, at = *offset](int r) { return scalars[r][at]; },
                                         [&](int v) { return load_once(panel + v * kWidth); });
      panel += panel_stride;
    };
    if (!kFinishes && kVectors > 1 && product.next_block) {
      do {
        product.next_block->turn();
        const int64_t* stop = std::min(offset + kTurnDepth<float>, end);
        do step();
        while (++offset != stop);
      } while (offset != end);
    } else {
      do {
        step();
        if constexpr (kVectors > 1) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
          ahead.address += ahead.step;
        }
      } while (++offset != end);
    }

    if constexpr (kFinishes) {
      tile.for_each([&](int r, int v, Floats& sum) { finishers[v].put(place + r * pitch, sum); });
      continue;
    }
    if (addend && !product.is_chained)
      tile.for_each([&](int r, int v, Floats& sum) { sum += addend_at(r, v); });
    const int64_t stride = product.result_stride;
    float* result = product.result + row * stride;
    tile.for_each([&](int r, int v, Floats& sum) { store(result + r * stride + v * kWidth, sum); });
  }
  prefetch = ahead;
}

using TileLoop = void (*)(const PanelProduct&, int64_t, int64_t, Prefetch&);

// Indexed by (vectors - 1) * 8 + (rows - 1).
template <bool kPaired>
constexpr auto kTileLoops = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array<TileLoop, sizeof...(index)>{
      multiply_tiles<std::min(index % 8 + 1, most_rows(index / 8 + 1)), index / 8 + 1, kPaired>...};
}(std::make_integer_sequence<int, 8 * kPanelVectors>{});

// Only the two tallest tiles finish, which keeps the code small. Indexed by (vectors - 1) * 2 + is tallest.
constexpr auto kFinishingLoops = []<int... index>(std::integer_sequence<int, index...>) {
  return std::array<TileLoop, sizeof...(index)>{
      multiply_tiles<most_rows(index / 2 + 1) - 1 + index % 2, index / 2 + 1, false, true>...};
}(std::make_integer_sequence<int, 2 * kPanelVectors>{});

}  // namespace

bool can_finish(const Block& block) {
  const int most = most_rows(block.columns / kWidth);
  return block.columns % kWidth == 0 && block.rows >= ceil_div(block.rows, most) * (most - 1);
}

int64_t block_depth(int64_t depth, int64_t width) {
  const int64_t most = kPanelBlockFloats / width;
  return depth <= most ? depth : ceil_div(depth, ceil_div(depth, most));
}

void multiply(const PanelProduct& product) {
  const int64_t rows = std::ssize(product.rows), depth = std::ssize(product.depth),
                vectors = product.width / kWidth;
  // Tiles of nearly equal height leave no short one to wait on the latency of its few sums.
  const int64_t tiles = ceil_div(rows, most_rows(vectors)), height = rows / tiles, taller = rows % tiles;
  const auto loop_for = [&](int64_t tile_rows, bool finishes) {
    if (finishes) return kFinishingLoops[(vectors - 1) * 2 + (tile_rows == most_rows(vectors))];
    return (product.is_paired ? kTileLoops<kMayBePaired<float>>
                              : kTileLoops<false>)[(vectors - 1) * 8 + tile_rows - 1];
  };
  const int64_t step = block_depth(depth, product.width);
  PanelProduct block = product;
  for (int64_t first = 0; first < depth; first += step) {
    block.depth = product.depth.subspan(first, std::min(step, depth - first));
    block.panel = product.panel + first * product.panel_stride;
    Prefetch prefetch{reinterpret_cast<uintptr_t>(block.panel), 0};
    const bool last = first + step >= depth, finishes = last && product.out;
    if (product.next_panel) {
      prefetch = {
          reinterpret_cast<uintptr_t>(last ? product.next_panel : block.panel + step * block.panel_stride),
          static_cast<uintptr_t>(ceil_div(product.width * sizeof(float), tiles))};
    }
    if (taller) loop_for(height + 1, finishes)(block, 0, taller, prefetch);
    loop_for(height, finishes)(block, taller * (height + 1), tiles - taller, prefetch);
    block.addend = block.result;
    block.addend_stride = block.result_stride;
  }
}

std::vector<int64_t> multiples(int64_t count, int64_t step) {
  std::vector<int64_t> values(count);
  for (int64_t index = 0; index < count; ++index) values[index] = index * step;
  return values;
}

}  // namespace penlight::kernels::conv
