// Dropout whose mask is a hash of a key and the element's index. Backward makes the mask again, so none is
// stored, and neither the thread count nor the instruction set changes it.
#pragma once

#include <cstdint>

namespace penlight::kernels {

// Multiplies each element by 0 with the chance `p`, which is in [0, 1), and by `scale` otherwise.
void drop(const float* input, float* out, int64_t count, uint64_t key, double p, float scale);

}  // namespace penlight::kernels
