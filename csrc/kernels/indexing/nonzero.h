// Finds the true elements of a contiguous array of bools.
#pragma once

#include "core/array.h"

namespace penlight::kernels {

// Their coordinates in logical order, a row of int64 for each.
Array nonzero(const Array& marks);

}  // namespace penlight::kernels
