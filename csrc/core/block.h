// How a kernel hands parts of its result on while they are still in the cache.
#pragma once

#include <cstdint>
#include <functional>

namespace penlight {

// A rectangle of a result that is seen as a matrix.
struct Block {
  int64_t row, rows, column, columns;
};

// Is called once for each block of a result, when the block is final, on the thread that wrote it.
using BlockVisitor = std::function<void(const Block&)>;

}  // namespace penlight
