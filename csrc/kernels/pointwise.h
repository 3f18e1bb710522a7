// The table of elementwise loops. A loop sees contiguous runs of one type; its driver does the rest.
#pragma once

#include <cstdint>
#include <string_view>

namespace penlight::kernels {

// `out` may be one of `in`.
using PointwiseLoop = void (*)(int64_t count, void* out, const void* const* in, const double* options);

enum class Promote {
  Common,   // the result has the operands' common type
  Wide,     // the same, but integers narrower than int64 are declined
  Divide,   // as Common, but an integer second operand that has a zero is declined
  Float,    // as Common, but integers become the default floating type
  Compare,  // the loop gives 0 or 1 in the common type, and the result is bool
};

struct PointwiseKernel {
  std::string_view name;
  Promote promote;
  int operands;  // tensors or numbers, which broadcast and promote
  int options;   // numbers that follow the operands and do neither
  // Null where the op's definition must decide. Half types use float32's loop, and integers that have no loop
  // of their own use int64's.
  PointwiseLoop float32, float64, int64, boolean, int32, uint8;
};

void add_pointwise(const PointwiseKernel& kernel);
const PointwiseKernel* find_pointwise(std::string_view name);

}  // namespace penlight::kernels
