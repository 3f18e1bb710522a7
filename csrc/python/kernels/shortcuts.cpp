// The usual calls of ops that do next to nothing, where a frame of Python would be most of the cost. A model
// that writes one token at a time makes hundreds of them for each.
#include "python/autograd/history.h"
#include "python/bind.h"
#include "python/views.h"

namespace penlight {
namespace {

constinit Callback memory_formats("MEMORY_FORMATS");

// A kernel runs under no_grad, which would cut a view of such a tensor off.
Maybe<Ref<Tensor>> reshaped_view(Tensor* input, PyObject* shape) {
  const auto is_int = [](PyObject* item) { return PyLong_CheckExact(item); };
  if (needs_gradient(*input) || !PyTuple_Check(shape) || !std::ranges::all_of(items(shape), is_int))
    return kDeclined;
  const Dims sizes = from_python(shape, As<Dims>{});
  if (!can_view(input, sizes)) return kDeclined;
  Ref<Tensor> result = view(input, sizes);
  mark_as_view(*result, *input);
  return result;
}

Maybe<Ref<Tensor>> view_by_shape(Tensor* input, PyObject* shape, PyObject* dtype) {
  return dtype == Py_None ? reshaped_view(input, shape) : kDeclined;
}

Maybe<Ref<Tensor>> already_contiguous(Tensor* input, PyObject* format) {
  if (format != items(memory_formats.get())[0] || !input->is_contiguous()) return kDeclined;
  return hold(input);
}

Maybe<Ref<Tensor>> idle_dropout(Tensor* input, double probability, PyObject* training,
                                PyObject* /*inplace*/) {
  if (training != Py_False || !(probability >= 0 && probability <= 1)) return kDeclined;
  return hold(input);
}

// A slice of a Size is a Size.
PyObject* size_subscript(PyObject* self, PyObject* index) {
  return guard([&] {
    Ref<> part = checked(PyTuple_Type.tp_as_mapping->mp_subscript(self, index));
    if (!PySlice_Check(index)) return part;
    return checked(PyTuple_Type.tp_new(Py_TYPE(self), checked(PyTuple_Pack(1, part.get())), nullptr));
  });
}

void add_size_base(PyObject* module) {
  PyType_Slot slots[] = {{Py_mp_subscript, reinterpret_cast<void*>(size_subscript)}, {}};
  PyType_Spec spec{"penlight._C.SizeBase", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  const Ref<> type = checked(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(&PyTuple_Type)));
  if (PyModule_AddObjectRef(module, "SizeBase", type) < 0) throw PythonError{};
}

const Bindings bindings{{bind<reshaped_view>("reshaped_view"), bind<view_by_shape>("view_by_shape"),
                         bind<already_contiguous>("already_contiguous"), bind<idle_dropout>("idle_dropout")},
                        add_size_base};

}  // namespace
}  // namespace penlight
