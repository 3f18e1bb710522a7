#include "python/bind.h"

#include "python/deferral.h"

namespace penlight {
namespace {

constinit Callback size_type("Size");

struct Registry {
  std::vector<PyMethodDef> functions;
  std::vector<void (*)(PyObject*)> type_adders;
};

Registry& registry() {
  static Registry* all = new Registry;  // function objects point into it for as long as the process lives
  return *all;
}

Array contiguous_without_gil(const Array& array) {
  if (array.is_contiguous()) return array;
  ReleaseGil released(array.numel());
  return array.contiguous();
}

}  // namespace

double from_python(PyObject* object, As<double>) {
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

bool from_python(PyObject* object, As<bool>) {
  const int truth = PyObject_IsTrue(object);
  if (truth < 0) throw PythonError{};
  return truth;
}

Dims from_python(PyObject* object, As<Dims>) {
  if (!is_list_or_tuple(object)) return {to_int64(object)};
  Dims dims;
  for (Py_ssize_t at = 0; at < Py_SIZE(object); ++at)
    dims.push_back(to_int64(hold(PySequence_Fast_GET_ITEM(object, at))));
  return dims;
}

Dense from_python(PyObject* object, As<Dense>) {
  const Tensor& tensor = expect_tensor(object);
  const bool settles_in_vain = tensor.storage->kept && !tensor.is_contiguous();
  return {contiguous_without_gil(settles_in_vain ? as_kept(tensor) : tensor.array())};
}

Mutable from_python(PyObject* object, As<Mutable>) {
  Tensor& tensor = expect_tensor(object);
  tensor.prepare_write();
  return {contiguous_without_gil(tensor.array()), hold(&tensor)};
}

void Mutable::finish() const {
  const bool in_place = buffer == tensor->storage->buffer;
  if (!in_place && tensor->sizes == sizes) store_values(*tensor, *this);
  tensor->mark_written();
}

Ref<> to_python(const Dims& dims) {
  return make_tuple(dims.size(), [&](int64_t at) { return to_python(dims[at]); });
}

Ref<> to_size(const Dims& dims) {
  const Ref<> plain = to_python(dims);
  auto* type = reinterpret_cast<PyTypeObject*>(size_type.get());
  return checked(PyTuple_Type.tp_new(type, checked(PyTuple_Pack(1, plain.get())), nullptr));
}

Bindings::Bindings(std::initializer_list<PyMethodDef> functions, void (*add_types)(PyObject*)) {
  registry().functions.insert(registry().functions.end(), functions);
  if (add_types) registry().type_adders.push_back(add_types);
}

[[gnu::visibility("default")]] PyObject* create_module(const char* instruction_set) {
  static const std::string_view first = instruction_set;
  if (first != instruction_set) {
    return PyErr_Format(PyExc_ImportError,
                        "this process has loaded the %s kernels, and cannot add the %s ones", first.data(),
                        instruction_set);
  }
  return guard([&] {
    registry().functions.push_back({});
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "penlight._C", nullptr, -1,
                                     registry().functions.data()};
    Ref<> module = checked(PyModule_Create(&definition));
    for (auto add_types : registry().type_adders) add_types(module);
    if (PyModule_AddStringConstant(module, "instruction_set", instruction_set) < 0) throw PythonError{};
    return module;
  });
}

}  // namespace penlight
