// The callable objects that users know as penlight.add, Tensor.add and Tensor.add_.
#include "python/autograd/record.h"
#include "python/bind.h"
#include "python/dispatch/op.h"

namespace penlight {
namespace {

constinit Callback signature_of("signature_of");

PyTypeObject function_type = {PyVarObject_HEAD_INIT(nullptr, 0)};
PyTypeObject method_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

Definition& definition_of(PyObject* object) {
  if (!Py_IS_TYPE(object, &function_type) && !Py_IS_TYPE(object, &method_type)) {
    fail<ErrorKind::Type>("expected an op, but got ", type_name(object));
  }
  return *static_cast<Op*>(object)->definition;
}

Ref<> new_op(Definition* definition, bool in_place, bool is_method) {
  const Ref<Op> op = Ref<Op>::steal(PyType_GenericAlloc(is_method ? &method_type : &function_type, 0));
  op->vectorcall = call_op;
  op->definition = definition;
  op->in_place = in_place;
  return op;
}

// Each parameter is (name, annotation, accepts) or (name, annotation, accepts, default). None leaves it open.
Ref<> define_op(int64_t kind, std::string_view name, PyObject* function,
                const std::optional<std::vector<std::vector<PyObject*>>>& parameters, int64_t positional,
                int64_t gathers) {
  auto op = std::make_unique<Definition>(
      Definition{static_cast<Definition::Kind>(kind), {std::string(name)}, hold(function)});
  Signature& signature = op->signature;
  signature.is_open = !parameters;
  if (parameters) {
    const int64_t count = parameters->size();
    if (count > Arguments::kMost || positional < 0 || positional > count || gathers >= positional) {
      fail(name, " has too many parameters");
    }
    for (const auto& fields : *parameters) {
      signature.parameters.push_back({hold(fields.at(0)), hold(fields.at(1)),
                                      fields.size() > 3 ? hold(fields[3]) : nullptr,
                                      static_cast<int>(to_int64(fields.at(2)))});
    }
    signature.positional = positional;
    signature.gathers = gathers;
    if (positional < count) {
      signature.keyword_names = make_tuple(
          count - positional, [&](int64_t at) { return signature.parameters[positional + at].name; });
    }
  }
  Definition* definition = op.release();
  return definition->object = new_op(definition, false, false);
}

// For a transform, which has a tuple with a value for each parameter.
Arguments matched(const Definition& op, PyObject* values) {
  const Signature& signature = op.signature;
  if (signature.is_open || !PyTuple_Check(values) || items(values).size() != signature.parameters.size())
    fail<ErrorKind::Type>(signature.name, " needs a tuple with a value for each parameter");
  return Arguments(signature, {items(values).data(), signature.positional, signature.keyword_names});
}

Ref<> evaluate_op(PyObject* op, PyObject* values) {
  Arguments args = matched(definition_of(op), values);
  return evaluate(definition_of(op), args);
}

Ref<> call_definition(PyObject* op, PyObject* values) {
  return matched(definition_of(op), values).call_definition(definition_of(op).function);
}

void record_op(PyObject* op, PyObject* values, PyObject* result) {
  const Arguments args = matched(definition_of(op), values);
  if (definition_of(op).kind != Definition::Primitive) fail("only a primitive can be recorded");
  if (args.needing_gradients) record(definition_of(op), args, result, nullptr);
}

Ref<> op_form(PyObject* op, bool in_place, bool is_method) {
  Definition& definition = definition_of(op);
  if (in_place && !definition.signature.is_open && definition.signature.parameters.empty())
    fail("no input to write to");
  return new_op(&definition, in_place, is_method);
}

void set_kernel(PyObject* op, std::string_view role, PyObject* kernel, const std::vector<DType>& dtypes,
                Device device) {
  Definition& definition = definition_of(op);
  Kernels& tuned = definition.on(device);
  (role == "update"        ? definition.update
   : role == "elementwise" ? tuned.elementwise
   : role == "check_out"   ? definition.check_out
   : role == "fused"       ? tuned.fused
                           : tuned.kernel) = hold(kernel);
  for (DType dtype : dtypes) tuned.dtypes |= 1u << static_cast<int>(dtype);
}

void set_autocast_devices(PyObject* op, int64_t devices) { definition_of(op).autocast = devices; }

void add_derivative(PyObject* op, PyObject* function, const Dims& targets, const std::vector<Dims>& sources,
                    Device device) {
  Definition& definition = definition_of(op);
  auto parameter = [&](int64_t at) -> int {
    if (at < 0 || at >= std::ssize(definition.signature.parameters)) fail("no parameter ", at);
    return at;
  };
  Derivative derivative{hold(function)};
  for (int64_t target : targets) {
    derivative.targets.push_back(parameter(target));
    derivative.target_bits |= 1u << target;
  }
  for (const Dims& source : sources)
    derivative.sources.push_back({static_cast<Source::Kind>(source[0]), parameter(source[1])});
  const bool is_fused = definition.kind == Definition::Composite;
  (is_fused ? definition.on(device).fused_backward : definition.derivatives).push_back(std::move(derivative));
}

void add_op_types(PyObject* module) {
  static PyGetSetDef attributes[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {"__signature__", [](PyObject* self, void*) { return guard([&] { return signature_of(self); }); }},
      {},
  };
  static PyMethodDef methods[] = {
      {"__reduce__", [](PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); },
       METH_NOARGS},
      {},
  };
  for (PyTypeObject* type : {&function_type, &method_type}) {
    type->tp_basicsize = sizeof(Op);
    type->tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL;
    type->tp_vectorcall_offset = sizeof(OpenObject);
    type->tp_call = PyVectorcall_Call;
    type->tp_getset = attributes;
    type->tp_methods = methods;
    type->tp_repr = [](PyObject* self) {
      return guard([&] {
        return checked(
            PyUnicode_FromFormat("<op %S>", checked(PyObject_GetAttrString(self, "__qualname__")).get()));
      });
    };
    type->tp_dealloc = [](PyObject* self) {
      static_cast<Op*>(self)->close();
      Py_TYPE(self)->tp_free(self);
    };
    OpenObject::describe_to(*type);
  }
  // Only methods bind to an instance, so a function that is stored on a class stays a function.
  function_type.tp_name = "penlight._C.Op";
  method_type.tp_name = "penlight._C.OpMethod";
  method_type.tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
  method_type.tp_descr_get = [](PyObject* self, PyObject* instance, PyObject*) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
  };
  add_type(module, "Op", function_type);
  add_type(module, "OpMethod", method_type);
}

bool set_tuned_kernels(bool enabled) { return std::exchange(use_tuned_kernels, enabled); }
bool tuned_kernels_enabled() { return use_tuned_kernels; }

const Bindings bindings{
    {bind<define_op>("define_op"), bind<op_form>("op_form"), bind<set_kernel>("set_kernel"),
     bind<evaluate_op>("evaluate"), bind<call_definition>("call_definition"), bind<record_op>("record"),
     bind<add_derivative>("add_derivative"), bind<set_autocast_devices>("set_autocast_devices"),
     bind<set_tuned_kernels>("set_tuned_kernels"), bind<tuned_kernels_enabled>("tuned_kernels_enabled"),
     bind<has_override>("has_override")},
    add_op_types};

}  // namespace
}  // namespace penlight
