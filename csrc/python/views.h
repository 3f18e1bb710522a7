// Steps that views and indexing share. Dimensions are already in range.
#pragma once

#include "python/tensor.h"

namespace penlight {

bool can_view(Tensor* input, const Dims& shape);
Ref<Tensor> view(Tensor* input, const Dims& shape);

void insert_unit_dim(TensorData& tensor, int dim);
void select_in_place(TensorData& tensor, int dim, int64_t index);
void slice_in_place(TensorData& tensor, int dim, int64_t start, int64_t stop, int64_t step);

// tensor[index]
Ref<> subscript(Tensor& tensor, PyObject* index);

}  // namespace penlight
