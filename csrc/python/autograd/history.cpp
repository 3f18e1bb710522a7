#include "python/autograd/history.h"

#include "python/bind.h"

namespace penlight {
namespace {

constinit Callback accumulator_type("AccumulateGrad");
constinit Callback catch_up_with_base("catch_up_with_base");
constinit Callback record_view_write("record_view_write");

[[noreturn]] void refuse_sealed() {
  fail(
      "this tensor shares memory with the input of a custom Function or of a transform, and a write in place "
      "would bypass the backward pass of that; clone() it first");
}

Ref<Node> accumulator_of(Tensor& leaf) {
  // One with no references left is queued for deallocation.
  if (leaf.accumulator && Py_REFCNT(leaf.accumulator) > 0) return hold(leaf.accumulator);
  Ref<Node> node = new_node(accumulator_type.get());
  node->leaf = hold(&leaf);
  node->outputs.emplace_back(leaf);
  node->take_sequence_number();
  leaf.accumulator = node;
  return node;
}

void seal(Tensor* tensor) {
  tensor->view_kind = ViewKind::Sealed;
  tensor->expected_version = tensor->version();
}

void detach_in_place(Tensor* tensor) {
  if (live_base(*tensor)) fail("detach_() cannot part a view from its base; use detach()");
  tensor->requires_grad_flag = false;
  tensor->output_index = 0;
  tensor->grad_fn = nullptr;
}

// Graphs that were recorded earlier keep the accumulators that they have.
void swap_states(Tensor* one, Tensor* other) {
  if (one->has_parts() || other->has_parts()) fail("tensors cannot be swapped under vmap or forward mode");
  if (one->base.get() == other || other->base.get() == one) fail("a view cannot be swapped with its base");
  one->accumulator = other->accumulator = nullptr;
  std::swap<TensorState>(*one, *other);
}

const Bindings bindings{
    bind<swap_states>("swap_states"),
    bind<seal>("seal"),
    bind<detach_in_place>("detach_in_place"),
    bind<[](Tensor* target) { check_history_allows_write(*target); }>("check_history_allows_write"),
    bind<[](Tensor* target, Tensor* value) { take_history(*target, *value); }>("take_history"),
    bind<[](Tensor* tensor) { return gradient_edge(*tensor).node; }>("gradient_node"),
    bind<[](Tensor* tensor) { tensor->mark_written(); }>("mark_written"),
};

}  // namespace

Node* current_grad_fn(Tensor& tensor) {
  if (is_behind_base(tensor)) catch_up_with_base(&tensor);
  return tensor.grad_fn;
}

Edge gradient_edge(Tensor& tensor) {
  if (tensor.view_kind == ViewKind::Sealed && tensor.version() != tensor.expected_version) refuse_sealed();
  if (Node* node = current_grad_fn(tensor)) return {hold(node), tensor.output_index};
  return tensor.requires_grad_flag ? Edge{accumulator_of(tensor), 0} : Edge{};
}

void set_history(Tensor& tensor, Ref<Node> node, uint32_t index) {
  if (!is_differentiable(tensor.dtype)) return;
  tensor.output_index = index;
  tensor.history = tensor.base ? tensor.base->history : tensor.history + 1;
  tensor.grad_fn = std::move(node);
  if (tensor.hooks) call_method(tensor.hooks, "history_changed", &tensor);
}

void mark_as_view(Tensor& view, Tensor& source) {
  if (&view == &source) fail("a view op must return a new tensor");
  Tensor* base = live_base(source);
  const bool cut_off = !thread_state.grad_enabled && needs_gradient(source);
  view.view_kind =
      cut_off || (base && source.view_kind == ViewKind::Untracked) ? ViewKind::Untracked : ViewKind::Tracked;
  view.base = hold(base ? base : &source);
  view.history = view.base->history;
}

void check_history_allows_write(Tensor& target) {
  if (!thread_state.grad_enabled) return;
  const Tensor* base = live_base(target);
  const Tensor& root = base ? *base : target;
  if (root.requires_grad_flag) {
    fail("cannot write in place to ", base ? "a view of " : "",
         "a leaf tensor that requires gradients; do it under no_grad(), or on a clone()");
  }
  if (root.view_kind == ViewKind::Sealed && root.grad_fn) refuse_sealed();
  if (base && target.view_kind == ViewKind::Untracked && needs_gradient(root)) {
    fail(
        "this view was taken under no_grad() from a tensor that requires gradients, so it can be written to "
        "only "
        "under no_grad()");
  }
}

void take_history(Tensor& target, Tensor& value) {
  if (!value.grad_fn) return;
  if (live_base(target)) {
    target.view_kind = ViewKind::Tracked;
    record_view_write(&target, &value);
  } else {
    target.base = nullptr;
    set_history(target, value.grad_fn, value.output_index);
  }
}

}  // namespace penlight
