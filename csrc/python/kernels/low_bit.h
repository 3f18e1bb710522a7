#pragma once

#include "kernels/low_bit.h"
#include "python/bind.h"

namespace penlight {

// Nothing if the arrays are not the weight of a layer of these sizes, as the kernel takes it.
std::optional<kernels::LowBitWeight> low_bit_weight(const Dense& codes, const Dense& scales, int64_t inputs,
                                                    int64_t outputs, int64_t bits);

}  // namespace penlight
