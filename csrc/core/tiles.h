// Walks arrays of any layout together, a small two-dimensional tile at a time.
#pragma once

#include <span>

#include "core/array.h"
#include "core/thread_pool.h"
#include "kernels/copy.h"

namespace penlight {

// The first array gives the shape, to which the others broadcast, and the order of the walk. Where another
// runs across that order, tiles are square, so that both sides use whole cache lines.
template <int kCapacity>
class TilesOf {
 public:
  static constexpr int kMostOperands = kCapacity;
  static constexpr int64_t kMostElements = 4096;

  explicit TilesOf(std::span<const Array* const> operands);

  class Cursor {
   public:
    Cursor(const TilesOf& tiles, int64_t begin, int64_t end) : tiles_(tiles), index_(begin), end_(end) {}
    // Moves to the next tile, the first included. False when there are no more.
    bool next();
    kernels::Patch operand(int at) const {
      const Operand& source = tiles_.operands_[at];
      return {starts_[at], source.dtype, source.steps[1], source.steps[0]};
    }
    int64_t rows = 0, columns = 0;

   private:
    const TilesOf& tiles_;
    int64_t index_, end_;
    char* starts_[kMostOperands];
  };

  // Calls `body(cursor)` for each chunk of tiles, on the pool.
  template <class Body>
  void for_each_chunk(const Body& body) const {
    if (count_ == 1) return body(Cursor(*this, 0, 1));
    parallel_for(count_, kChunkElements / (tile_rows_ * tile_columns_),
                 [&](int64_t begin, int64_t end) { body(Cursor(*this, begin, end)); });
  }

 private:
  static constexpr int64_t kChunkElements = 4 * kMostElements;

  struct Operand {
    char* start;
    DType dtype;
    Dims steps;  // in bytes
  };

  void add_dimension(int64_t size, const int64_t* steps);
  bool bring_crossing_dimension_second();

  Dims sizes_;  // columns, rows, then the outer dimensions
  Operand operands_[kMostOperands];
  int operand_count_;
  int64_t tile_rows_ = 1, tile_columns_ = 1, count_ = 0;
};

using Tiles = TilesOf<5>;
using ManyTiles = TilesOf<32>;  // which takes longer to set up

}  // namespace penlight
