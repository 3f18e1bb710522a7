// Where a tensor's gradient goes, and how views and writes change that.
//
// A view keeps its root base. A write through the view gives the base a new grad_fn, and every view of that
// base makes itself a new one when next asked.
#pragma once

#include "python/autograd/node.h"

namespace penlight {

// The base, unless `.data` or set_() has since moved it to other memory.
inline Tensor* live_base(const Tensor& tensor) {
  return tensor.base && tensor.base->storage == tensor.storage ? tensor.base.get() : nullptr;
}

inline bool is_behind_base(const Tensor& tensor) {
  return tensor.base && tensor.history != tensor.base->history && tensor.view_kind == ViewKind::Tracked &&
         live_base(tensor) && tensor.base->grad_fn;
}

inline bool needs_gradient(const Tensor& tensor) {
  return tensor.requires_grad_flag || tensor.grad_fn || is_behind_base(tensor);
}

// The tensor's grad_fn, brought up to date.
Node* current_grad_fn(Tensor& tensor);
// To the grad_fn, or to a leaf's accumulator, or nowhere.
Edge gradient_edge(Tensor& tensor);

void set_history(Tensor& tensor, Ref<Node> node, uint32_t index);
void mark_as_view(Tensor& view, Tensor& source);

// Throws if autograd could not account for a write to the tensor.
void check_history_allows_write(Tensor& target);
// After `value` was written to `target`.
void take_history(Tensor& target, Tensor& value);

}  // namespace penlight
