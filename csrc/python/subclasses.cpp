// Subclasses with a __torch_dispatch__, whose values are in their attributes or mean something of their own.
#include "python/bind.h"

namespace penlight {

bool class_dispatches(PyTypeObject* type) {
  static PyObject* const name = PyUnicode_InternFromString("__torch_dispatch__");
  return _PyType_Lookup(type, name) != _PyType_Lookup(tensor_type, name) && thread_state.subclass_dispatch &&
         type != &tensor_base_type;
}

void copy_attributes(Tensor& to, Tensor& from) {
  static constinit Callback copy("copy_attributes");
  copy(&to, &from);
}

namespace {

// A geometry over a storage of no bytes, so every read of its values is refused.
Ref<> hollow(const Dims& sizes, const std::optional<Dims>& strides, int64_t offset, DType dtype,
             Device device) {
  TensorData data = TensorData::empty({0}, {1}, dtype, device);
  check_sizes(sizes);
  data.sizes = sizes;
  data.strides = strides ? *strides : contiguous_strides(sizes);
  data.offset = offset;
  data.bytes_needed();  // which checks the geometry
  data.storage->has_shrunk = true;
  return new_tensor(data);
}

const Bindings bindings{
    bind<hollow>("hollow"),
    bind<[](PyObject* value) { return is_tensor(value) && is_watched(as_tensor(value)); }>("is_watched"),
    bind<[](PyObject* value) { return is_tensor(value) && dispatches(as_tensor(value)); }>("dispatches"),
    bind<[](bool value) { return std::exchange(thread_state.subclass_dispatch, value); }>(
        "set_subclass_dispatch"),
};

}  // namespace
}  // namespace penlight
