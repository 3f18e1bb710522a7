// Copies a small rectangle between any two layouts and element types.
#pragma once

#include "core/dtype.h"

namespace penlight::kernels {

struct Patch {
  char* start;
  DType dtype;
  int64_t row_step, column_step;  // in bytes
};

void copy_tile(const Patch& to, const Patch& from, int64_t rows, int64_t columns);

// What a copy to bfloat16 and back would leave.
void round_to_bfloat16(float* values, int64_t count);

}  // namespace penlight::kernels
