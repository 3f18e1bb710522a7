// Chooses between an op's tuned kernels and its definition.
#include "python/autograd/history.h"
#include "python/autograd/record.h"
#include "python/dispatch/op.h"

namespace penlight {
namespace {

constinit Callback interpret("interpret");
constinit Callback show("show");
constinit Callback show_composite("show_composite");

Ref<> run_unrecorded(PyObject* kernel, const Arguments& args) {
  Scoped no_grad(thread_state.grad_enabled, false);
  return args.call_by_position(kernel);
}

Ref<> evaluate_view(Definition& op, Arguments& args) {
  Ref<> result;
  {
    Scoped no_grad(thread_state.grad_enabled, false);
    const Kernels& tuned = op.on(Device::Cpu);  // geometry is the same on every device
    result = tuned.kernel && use_tuned_kernels ? args.call_by_position(tuned.kernel)
                                               : args.call_definition(op.function);
  }
  for_each_tensor(result, [&](Tensor& view) { mark_as_view(view, expect_tensor(args[0])); });
  if (args.needing_gradients) record(op, args, result, nullptr);
  return result;
}

Ref<> evaluate_primitive(Definition& op, Arguments& args) {
  const Kernels& tuned = op.on(args.device);
  Ref<> result;
  if (tuned.kernel && tuned_kernels_take(tuned, args)) result = run_unrecorded(tuned.kernel, args);
  if (!result || result == Py_NotImplemented) result = run_unrecorded(op.function, args);
  if (args.needing_gradients) record(op, args, result, nullptr);
  return result;
}

Ref<> evaluate_composite(Definition& op, Arguments& args) {
  const Kernels& tuned = op.on(args.device);
  if (!args.needing_gradients) {
    if (tuned.kernel && tuned_kernels_take(tuned, args)) {
      if (Ref<> result = run_unrecorded(tuned.kernel, args); result != Py_NotImplemented) return result;
    }
  } else if (tuned.fused && !tuned.fused_backward.empty() &&
             !(args.needing_gradients & ~tuned.fused_backward[0].target_bits) &&
             tuned_kernels_take(tuned, args)) {
    if (const Ref<> pair = run_unrecorded(tuned.fused, args); pair != Py_NotImplemented) {
      if (!PyTuple_Check(pair) || items(pair).size() != 2)
        fail(op.signature.name, ": a fused kernel returns a pair");
      record(op, args, items(pair)[0], items(pair)[1]);
      return hold(items(pair)[0]);
    }
  }
  return args.call_definition(op.function);
}

// Modes and subclasses are below autograd: they compute the result, and the op's own derivative is recorded.
Ref<> evaluate_watched(Definition& op, Arguments& args) {
  if (op.kind == Definition::Composite) return show_composite(op.object, to_tuple(args.values()));
  const Ref<> result = show(op.object, to_tuple(args.values()));
  if (op.kind == Definition::View) {
    Tensor& source = expect_tensor(args[0]);
    for_each_tensor(result, [&](Tensor& view) {
      // Wrappers have no memory, and one empty storage says that they are aliases.
      if (dispatches(view) && !view.storage->bytes && !source.storage->bytes) view.storage = source.storage;
      mark_as_view(view, source);
      view.version_counter = source.shared_version();
    });
  }
  if (args.needing_gradients) record(op, args, result, nullptr);
  return result;
}

}  // namespace

// The first tensor sets the type. Later floating-point ones must match it; indices and masks need not.
bool tuned_kernels_take(const Kernels& kernels, const Arguments& args) {
  if (!use_tuned_kernels || args.has_parts || args.is_watched || args.mixes_devices()) return false;
  if (!kernels.dtypes) return true;
  if (args.has_host_scalar && args.device != Device::Cpu) return false;
  std::optional<DType> first;
  bool agree = true;
  for (PyObject* value : args.values()) {
    for_each_tensor(value, [&](Tensor& tensor) {
      if (!first) first = tensor.dtype;
      agree &= tensor.dtype == *first || !is_differentiable(tensor.dtype);
    });
  }
  return agree && first && (kernels.dtypes >> static_cast<int>(*first) & 1);
}

Ref<> evaluate(Definition& op, Arguments& args) {
  if (args.has_parts | args.is_watched) {
    if (!args.has_parts) return evaluate_watched(op, args);
    if (op.kind != Definition::View) return interpret(op.object, to_tuple(args.values()));
  }
  switch (op.kind) {
    case Definition::View: return evaluate_view(op, args);
    case Definition::Primitive: return evaluate_primitive(op, args);
    case Definition::Composite: break;
  }
  return evaluate_composite(op, args);
}

}  // namespace penlight
