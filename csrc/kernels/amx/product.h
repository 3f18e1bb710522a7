// Products of bfloat16 matrices on AMX.
#pragma once

#include "kernels/amx/tiles.h"
#include "kernels/gemm_methods.h"

namespace penlight::kernels::amx {

// One thread's product, of a depth of one or more.
void multiply_matrices(ProductShape shape, Matrix<const BFloat16> left, Matrix<const BFloat16> right,
                       const Destination<float>& to);

// A small product of floats that each hold two terms. The rows of `right` are contiguous and whole vectors.
void multiply_pairs(ProductShape shape, Matrix<const float> left, Matrix<const float> right,
                    const Output<float>& out);

// The part of the result that a thread takes at a time.
ProductShape share_of(ProductShape shape, int64_t threads);

}  // namespace penlight::kernels::amx
