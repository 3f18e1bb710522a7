#include "python/dispatch/arguments.h"

#include "python/autograd/history.h"
#include "python/number.h"

namespace penlight {
namespace {

constinit Callback disabled_override("disabled_torch_function");
constinit Callback plain_number("plain_number");

bool number_fits(PyObject* value, int accepts) {
  if (PyLong_CheckExact(value) || PyBool_Check(value)) return accepts & (kInt | kFloat | kBool);
  if (PyFloat_CheckExact(value)) return accepts & kFloat;
  return PyComplex_CheckExact(value) && (accepts & kComplex);
}

bool type_overrides(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type == tensor_type || type == &PyLong_Type || object == Py_None) return false;
  static PyObject* const name = PyUnicode_InternFromString("__torch_function__");
  PyObject* handler = _PyType_Lookup(type, name);
  return handler && handler != disabled_override.get() &&
         (thread_state.subclass_overrides || !is_tensor(object));
}

// NumPy's scalars and tensors of one element stand in for numbers. Gives None for anything else.
Ref<> as_number(PyObject* value) { return plain_number(value); }

}  // namespace

bool has_override(PyObject* object) {
  if (!is_list_or_tuple(object)) return type_overrides(object);
  for (Py_ssize_t at = 0; at < Py_SIZE(object); ++at) {
    if (type_overrides(PySequence_Fast_GET_ITEM(object, at))) return true;
  }
  return false;
}

int Signature::find(PyObject* keyword) const {
  const int count = parameters.size();
  for (int at = 0; at < count; ++at) {
    if (parameters[at].name == keyword) return at;
  }
  const std::string_view text = to_text(keyword);
  const std::string_view synonym = text == "axis" ? "dim" : text == "keepdims" ? "keepdim" : text;
  for (int at = 0; at < count; ++at) {
    if (const auto own = to_text(parameters[at].name); own == text || own == synonym) return at;
  }
  return -1;
}

Arguments::Arguments(const Signature& signature, const Call& call)
    : signature_(signature), count_(signature.parameters.size()) {
  std::fill_n(slots_ + 1, count_, nullptr);
  place(call);
  for (int at = 0; at < count_; ++at) {
    const Parameter& parameter = signature.parameters[at];
    if (slots_[at + 1]) {
      conform(at);
    } else if (!(slots_[at + 1] = parameter.default_value)) {
      fail<ErrorKind::Type>(signature.name, "() needs the argument '", to_text(parameter.name), "'");
    }
  }
  if (out) overridden |= has_override(out);
}

void Arguments::place(const Call& call) {
  const int gathers = signature_.gathers;
  if (call.positional <= signature_.positional) {
    std::copy_n(call.args, call.positional, slots_ + 1);
  } else if (gathers >= 0) {
    std::copy_n(call.args, gathers, slots_ + 1);
    replace(gathers, to_tuple({call.args + gathers, call.args + call.positional}));
  } else {
    fail<ErrorKind::Type>(signature_.name, "() takes at most ", signature_.positional,
                          " arguments by position, but got ", call.positional);
  }
  for (Py_ssize_t given = call.positional; given < call.count(); ++given) {
    PyObject* keyword = items(call.keywords)[given - call.positional];
    const int at = signature_.find(keyword);
    if (at < 0 && to_text(keyword) == "out") {
      if (call.args[given] != Py_None) out = call.args[given];
    } else if (at < 0) {
      fail<ErrorKind::Type>(signature_.name, "() has no argument named '", to_text(keyword), "'");
    } else if (std::exchange(slots_[at + 1], call.args[given])) {
      fail<ErrorKind::Type>(signature_.name, "() got the argument '", to_text(keyword), "' twice");
    }
  }
}

void Arguments::note(int at, Tensor& tensor) {
  if (!Py_IS_TYPE(&tensor, tensor_type)) {
    overridden |= type_overrides(&tensor);
    is_watched |= dispatches(tensor);
  }
  has_parts |= tensor.has_parts();
  const bool is_host_scalar = tensor.is_cpu() && tensor.dim() == 0;
  has_host_scalar |= is_host_scalar;
  devices_ |= unsigned{!is_host_scalar} << static_cast<int>(tensor.device());
  if (!tensor.is_cpu()) device = tensor.device();
  if (needs_gradient(tensor) && thread_state.grad_enabled) needing_gradients |= 1u << at;
}

void Arguments::conform(int at) {
  const Parameter& parameter = signature_.parameters[at];
  const int accepts = parameter.accepts;
  PyObject* value = (*this)[at];
  if (number_fits(value, accepts) || (value == Py_None && (accepts & kNone))) return;
  if (is_tensor(value) && (accepts & kTensor || accepts == kAnything)) return note(at, as_tensor(value));
  if (is_list_or_tuple(value)) {
    if (conform_sequence(at, accepts)) return;
  } else if (accepts & (kInt | kFloat | kBool | kInts)) {
    const Ref<> number = PyLong_CheckExact(value) ? hold(value) : as_number(value);
    if (number_fits(number, accepts)) return replace(at, number);
    if (accepts & kInts && PyLong_CheckExact(number))
      return replace(at, checked(PyTuple_Pack(1, number.get())));
  }
  const bool overrides = has_override(value);
  overridden |= overrides;
  if (accepts & kAnything) return for_each_tensor(value, [&](Tensor& tensor) { note(at, tensor); });
  if (overrides && !is_tensor(value)) return;
  fail<ErrorKind::Type>(signature_.name, "(): the argument '", to_text(parameter.name), "' must be ",
                        to_text(parameter.annotation), ", but got ", type_name(value));
}

bool Arguments::conform_sequence(int at, int accepts) {
  if (!(accepts & (kInts | kTensors | kOptionalTensors))) return false;
  Ref<> tuple = PyTuple_Check((*this)[at]) ? hold((*this)[at]) : checked(PySequence_Tuple((*this)[at]));
  auto all = [&](auto test) { return std::ranges::all_of(items(tuple), test); };
  auto is_int = [](PyObject* item) { return PyLong_CheckExact(item); };
  if (accepts & (kTensors | kOptionalTensors) && all([&](PyObject* item) {
        return is_tensor(item) || (item == Py_None && accepts & kOptionalTensors);
      })) {
    for_each_tensor(tuple, [&](Tensor& tensor) { note(at, tensor); });
  } else if (!(accepts & kInts)) {
    return false;
  } else if (!all(is_int)) {
    tuple = make_tuple(items(tuple).size(), [&](int64_t index) { return as_number(items(tuple)[index]); });
    if (!all(is_int)) return false;
  }
  if (tuple != (*this)[at]) replace(at, tuple);
  return true;
}

void Arguments::replace(int at, Ref<> value) {
  slots_[at + 1] = value;
  held_.push_back(std::move(value));
}

Ref<> Arguments::call_by_position(PyObject* function) const {
  return checked(PyObject_Vectorcall(function, slots_ + 1, count_, nullptr));
}

Ref<> Arguments::call_with_first(PyObject* function, PyObject* first) {
  slots_[0] = first;
  return checked(PyObject_Vectorcall(function, slots_, count_ + 1, nullptr));
}

Ref<> Arguments::call_definition(PyObject* function) const {
  return checked(PyObject_Vectorcall(function, slots_ + 1, signature_.positional, signature_.keyword_names));
}

}  // namespace penlight
