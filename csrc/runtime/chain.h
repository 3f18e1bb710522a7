// Several elementwise loops as one pass over memory. They run one after another on strips that stay in the
// first-level cache, and they are the loops that single ops run, so the bits are the same.
#pragma once

#include <array>
#include <vector>

#include "core/block.h"
#include "core/tiles.h"
#include "kernels/pointwise.h"

namespace penlight::runtime {

struct Value {
  enum class Role { Unused, Constant, Read, Computed } role;
  Array array;  // where it is read from, or stored if `bytes` is set; a computed value is rounded to its type
  float constant = 0;
};

// A float32 loop. The operands and the result are indices of values.
struct Step {
  static constexpr int kMostOperands = 4;

  const kernels::PointwiseKernel* kernel;
  std::array<double, 4> options;
  std::array<int, kMostOperands> operands;
  int result;
};

// How an array that broadcasts to `whole` steps through its rows and columns, in elements, where the columns
// are the dimension `inner` and the rows are the others in order. Nothing if no one stride does.
std::optional<std::array<int64_t, 2>> as_matrix(const Geometry& array, const Dims& whole, int inner);

class Chain {
 public:
  static constexpr int kMostValues = ManyTiles::kMostOperands;

  // The last step's result is stored, and has the whole shape.
  Chain(std::span<const Value> values, std::span<const Step> steps);

  void run() const;
  // Runs on the blocks that it is given. Every array must pass as_matrix().
  BlockVisitor by_blocks(int inner) const;

 private:
  class Worker;

  const std::span<const Value> values_;
  const std::span<const Step> steps_;
  std::vector<int> in_memory_;  // the values that are read or stored, the last result first
  std::array<int, kMostValues> slots_;
  int64_t strip_;
};

}  // namespace penlight::runtime
