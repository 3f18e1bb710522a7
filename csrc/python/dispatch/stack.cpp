// The interpreter stack. A call goes down it in this order, and each layer hands it on or takes it over:
//
//   the profiler, function modes      see the call as it was written
//   subclasses' __torch_function__    are found while the arguments are matched
//   autocast                          casts the matched arguments of an op that has a policy
//   vmap and forward mode, autograd, dispatch modes and subclasses, the backend: evaluate.cpp and write.cpp
#include "python/bind.h"
#include "python/dispatch/op.h"
#include "python/trace.h"

namespace penlight {
namespace {

constinit Callback call_cast("call_cast");
constinit Callback call_open_op("call_open_op");
constinit Callback call_override("call_override");
constinit Callback call_respelt("call_respelt");

// Calls `handler(first, args, kwargs, more...)`.
template <class... More>
Ref<> hand_over(Callback& handler, PyObject* first, const Call& call, const More&... more) {
  const Ref<> keywords = checked(PyDict_New());
  for (Py_ssize_t at = call.positional; at < call.count(); ++at) {
    if (PyDict_SetItem(keywords, items(call.keywords)[at - call.positional], call.args[at]) < 0)
      throw PythonError{};
  }
  return handler(first, to_tuple({call.args, call.args + call.positional}), keywords, more...);
}

// Autocast sees the outermost op only, so it is off while that runs.
class BelowAutocast {
 public:
  BelowAutocast() : before_(switch_layers(thread_state.layers, kAutocast, 0)) {}
  BelowAutocast(const BelowAutocast&) = delete;
  ~BelowAutocast() { switch_layers(thread_state.layers, kAutocast, before_); }

  // The devices on which this call is cast. One that writes to a given tensor never is.
  int64_t devices(const Op& op, bool has_out) const {
    return op.in_place || has_out ? 0 : before_ & op.definition->autocast;
  }

 private:
  uint32_t before_;
};

Ref<> run_open(Op& op, const Call& call) {
  PyObject* function = op.definition->function;
  if (op.in_place || call.keywords) return hand_over(call_open_op, function, call, to_python(op.in_place));
  return checked(PyObject_Vectorcall(function, call.args, call.positional, nullptr));
}

Ref<> run_matched(Op& op, Arguments& args) {
  if (op.in_place) return evaluate_in_place(*op.definition, args);
  return args.out ? evaluate_into_out(*op.definition, args) : evaluate(*op.definition, args);
}

Ref<> autocast_open(Op& op, const Call& call) {
  const BelowAutocast below;
  const int64_t devices = below.devices(op, false);
  return devices ? hand_over(call_cast, op.definition->object, call, to_python(devices)) : run_open(op, call);
}

Ref<> autocast_matched(Op& op, Arguments& args) {
  const BelowAutocast below;
  const int64_t devices = below.devices(op, args.out != nullptr);
  if (!devices) return run_matched(op, args);
  return call_cast(op.definition->object, to_tuple(args.values()), Py_None, to_python(devices));
}

bool is_class(PyObject* object) { return PyType_CheckExact(object); }

// With no layer on, the tests of `layers` are not compiled.
template <bool kAnyLayer>
Ref<> dispatch(Op& op, const Call& call) {
  const uint32_t layers = kAnyLayer ? thread_state.layers : 0;
  const Signature& signature = op.definition->signature;
  if (std::any_of(call.args + call.positional, call.args + call.count(), is_class)) {  // as in dtype=float
    if (Ref<> result = hand_over(call_respelt, &op, call); result != Py_NotImplemented) return result;
  }
  // A mode gets the arguments before they are converted, since they may stand for numbers that it traces.
  if (layers & kFunctionModes) return hand_over(call_override, &op, call);
  if (signature.is_open) {
    if (std::any_of(call.args, call.args + call.count(), has_override))
      return hand_over(call_override, &op, call);
    return layers & kAutocast ? autocast_open(op, call) : run_open(op, call);
  }
  std::optional<Arguments> matched;
  try {
    matched.emplace(signature, call);
  } catch (const Error&) {
    if (Ref<> result = hand_over(call_respelt, &op, call); result != Py_NotImplemented) return result;
    throw;
  }
  if (matched->overridden) return hand_over(call_override, &op, call);
  return layers & kAutocast ? autocast_matched(op, *matched) : run_matched(op, *matched);
}

template <uint32_t kMask>
bool switch_mode(bool on) {
  return switch_layers(thread_state.layers, kMask, on ? kMask : 0);
}

// Each setter returns the state from before.
const Bindings bindings{
    bind<switch_mode<kFunctionModes>>("set_function_modes"),
    bind<switch_mode<kDispatchModes>>("set_dispatch_modes"),
    bind<[] { return (thread_state.layers & kModes) != 0; }>("has_modes"),
    bind<[](int64_t devices) -> int64_t { return switch_layers(thread_state.layers, kAutocast, devices); }>(
        "set_autocast"),
    bind<[]() -> int64_t { return thread_state.layers & kAutocast; }>("get_autocast"),
};

}  // namespace

PyObject* call_op(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  const Call call{args, PyVectorcall_NARGS(count), keywords};
  Op& op = *static_cast<Op*>(self);
  return guard([&] {
    if (!active_layers()) [[likely]]
      return dispatch<false>(op, call);
    return traced(self, {args, args + call.count()}, [&] { return dispatch<true>(op, call); });
  });
}

}  // namespace penlight
