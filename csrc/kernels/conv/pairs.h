// The two adjoints on BF16 instructions. Two neighbours along the sum share each float of the operands, so
// the float kernels move them as they are, and only the multiply-add differs. In the transposed direction
// they are two channels, and in the weights' gradient two images.
#pragma once

#include <optional>

#include "core/half.h"
#include "kernels/conv/conv.h"

namespace penlight::kernels::conv {

// The shape that counts pairs, if the processor has the instructions and they save work. Where Winograd's
// method serves, it saves more.
std::optional<Shape> paired_for_transposed(const Shape& shape, Rounding rounding);
std::optional<Shape> paired_for_weight_gradient(const Shape& shape, Rounding rounding);

// Joins rows 0 and 1, rows 2 and 3 and so on. The last of an odd number is joined with zeros.
void pair_rows(const BFloat16* from, int64_t rows, int64_t length, float* to);

}  // namespace penlight::kernels::conv
