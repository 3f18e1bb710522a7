// Finds and counts the true elements of a contiguous array of bools.
#pragma once

#include "core/array.h"
#include "kernels/reduce.h"

namespace penlight::kernels {

// Their coordinates in logical order, a row of int64 for each.
Array nonzero(const Array& marks);

// How many bytes are not zero along the axis, for each outer and inner position.
void count_nonzero(const Axis& axis, const char* marks, int64_t* counts);

}  // namespace penlight::kernels
