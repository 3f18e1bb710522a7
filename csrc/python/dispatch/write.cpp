// The in-place and out= forms of every op. Overlap between a target and the inputs is dealt with here alone.
#include "python/autograd/history.h"
#include "python/autograd/record.h"
#include "python/dispatch/op.h"
#include "python/taping.h"

namespace penlight {
namespace {

constinit Callback clone("clone");
constinit Callback settled("settled");
constinit Callback show_write("show_write");
constinit Callback store_in_place("store_in_place");
constinit Callback store_in_out("store_in_out");

// Replaces the tensors of argument `at` that pass `test` with copies.
template <class Test>
void copy_where(Arguments& args, int at, const Test& test) {
  PyObject* value = args[at];
  bool any = false;
  for_each_tensor(value, [&](Tensor& tensor) { any |= test(tensor); });
  if (!any) return;
  auto safe = [&](PyObject* item) {
    return is_tensor(item) && test(as_tensor(item)) ? clone(item) : hold(item);
  };
  args.replace(at, is_tensor(value) ? clone(value) : make_tuple(items(value).size(), [&](int64_t index) {
                 return safe(items(value)[index]);
               }));
}

// Whether writing to `target` could change an element of `input` before it is read. An elementwise kernel
// reads each element just before it writes the same one.
bool is_endangered(Tensor& input, Tensor& target, bool elementwise) {
  if (input.is_meta() || input.device() != target.device()) return false;
  if (input.has_parts() || target.has_parts()) return false;  // each part's write comes here again
  if (input.storage != target.storage &&
      !(input.storage->buffer->is_exposed() && target.storage->buffer->is_exposed())) {
    return false;
  }
  if (elementwise && &input == &target) return false;  // looking closer would run its deferred work
  const Vouched only_addresses;
  const Array read = input.located(), written = target.located();
  const bool same = read.bytes == written.bytes && read.dtype == written.dtype && read.same_layout(written);
  return !(elementwise && same) && read.may_overlap(written);
}

// Has a kernel write straight to the target. False, with nothing written, if it declines.
bool write_directly(PyObject* kernel, Tensor& target, Arguments& args, bool elementwise) {
  for (int at = elementwise ? 0 : 1; at < std::ssize(args.values()); ++at) {
    copy_where(args, at, [&](Tensor& input) { return is_endangered(input, target, elementwise); });
  }
  Scoped no_grad(thread_state.grad_enabled, false);
  if (args.call_with_first(kernel, &target) == Py_NotImplemented) return false;
  target.mark_written();
  return true;
}

bool write_elementwise(Definition& op, Tensor& target, Arguments& args) {
  const Kernels& tuned = op.on(args.device);
  return tuned.elementwise && !target.has_parts() && !dispatches(target) && target.device() == args.device &&
         tuned_kernels_take(tuned, args) && write_directly(tuned.elementwise, target, args, true);
}

// False for a composite, whose definition is shown, and then the copy to the target.
bool write_watched(Definition& op, Tensor& target, Arguments& args) {
  if (op.kind != Definition::Primitive) return false;
  const uint32_t version = target.version();
  // The first argument may be a copy by now, which the backward pass keeps.
  show_write(op.object, &target, to_tuple(args.values()));
  if (target.version() == version) target.mark_written();
  return true;
}

bool write_by_kernel(Definition& op, Tensor& target, Arguments& args) {
  if (args.is_watched && !args.has_parts) return write_watched(op, target, args);
  return write_elementwise(op, target, args) || (op.update && write_directly(op.update, target, args, false));
}

// The backward pass needs the values from before the write.
void preserve_saved_inputs(Definition& op, Tensor& target, Arguments& args) {
  const uint32_t saved = op.kind == Definition::Composite ? ~0u : saved_parameters(op, args);
  for (int at = 0; at < std::ssize(args.values()); ++at) {
    if (saved >> at & 1) copy_where(args, at, [&](Tensor& input) { return input.storage == target.storage; });
  }
}

// A write's history is kept by the base, which has no place for elements beyond its own.
void check_inside_base(const Tensor& target) {
  const Tensor* base = live_base(target);
  if (!base || target.numel() == 0) return;
  if (!target.storage->bytes)
    fail("gradients cannot follow a write to a view of a wrapper subclass; clone() the view first");
  auto start = [](const Tensor& tensor) { return tensor.offset * item_size(tensor.dtype); };
  auto end = [&](const Tensor& tensor) { return start(tensor) + tensor.extent() * item_size(tensor.dtype); };
  if (start(target) < start(*base) || end(target) > end(*base)) {
    fail(
        "gradients cannot follow a write to a view that reaches outside the tensor it was taken from, as "
        "after ",
        "resize_() or as_strided(); detach() or clone() the view first");
  }
}

void change_geometry(Definition& op, Tensor& target, Arguments& args) {
  // A mode sees the tensor itself change. A subclass is asked for the view, and takes its attributes.
  const bool shows_write = args.is_watched && !args.has_parts && !dispatches(target);
  if (shows_write) args.is_watched = false;
  const Ref<> result = evaluate(op, args);
  Tensor& view = expect_tensor(result);
  if (shows_write) show_write(op.object, &target, to_tuple(args.values()));
  static_cast<TensorData&>(target) = view;
  if (dispatches(target) && Py_IS_TYPE(&view, Py_TYPE(&target))) copy_attributes(target, view);
  target.accumulator = nullptr;
  if (!view.grad_fn) return;
  set_history(target, view.grad_fn, view.output_index);
}

}  // namespace

Ref<> evaluate_in_place(Definition& op, Arguments& args) {
  if (args.out)
    fail<ErrorKind::Type>(op.signature.name, "_() writes to its input and has no argument named 'out'");
  const Ref<Tensor> target = hold(&expect_tensor(args[0]));
  check_history_allows_write(*target);
  if (op.kind == Definition::View) {
    change_geometry(op, *target, args);
    return target;
  }
  target->prepare_write();
  const bool recording = args.needing_gradients;
  if (recording) {
    check_inside_base(*target);
    preserve_saved_inputs(op, *target, args);
  }
  // Under a transform, every other op makes its result, and then assigns it.
  const bool assigns_parts = args.has_parts && op.signature.name == "_assign";
  if (assigns_parts) args.replace(1, settled(args[1]));
  const bool may_skip_definition =
      args.has_parts ? assigns_parts : !recording || op.kind == Definition::Primitive;
  if (may_skip_definition && write_by_kernel(op, *target, args)) {
    if (recording) {
      const Ref<Tensor> written = new_alias(*target);
      record(op, args, written, nullptr);
      take_history(*target, *written);
    }
  } else {
    store_in_place(target, evaluate(op, args), checked(PyUnicode_FromString(op.signature.name.c_str())));
  }
  return target;
}

Ref<> evaluate_into_out(Definition& op, Arguments& args) {
  const Ref<> out = PyList_Check(args.out) ? checked(PySequence_Tuple(args.out)) : hold(args.out);
  bool needs_history = args.needing_gradients;
  for_each_tensor(out, [&](Tensor& target) {
    needs_history |= thread_state.grad_enabled && needs_gradient(target);
    check_history_allows_write(target);
    target.prepare_write();
  });
  if (needs_history) {
    fail(op.signature.name,
         "(): out= records no gradients, but an argument requires them; drop out= or use no_grad()");
  }
  if (op.check_out) args.call_with_first(op.check_out, out);
  if (is_tensor(out)) {
    if (write_elementwise(op, as_tensor(out), args)) return out;
    static PyObject* const dtype = PyUnicode_InternFromString("dtype");
    const int at = op.signature.find(dtype);
    if (at >= 0 && args[at] == Py_None) args.replace(at, checked(PyObject_GetAttr(out, dtype)));
  }
  return store_in_out(out, evaluate(op, args));
}

}  // namespace penlight
