// TensorBase: the attributes and methods that only read or set a tensor's fields.
#include "python/autograd/history.h"
#include "python/bind.h"
#include "python/deferral.h"
#include "python/operators.h"

namespace penlight {

PyTypeObject tensor_base_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

namespace {

constinit Callback memory_formats("MEMORY_FORMATS");

void set_requires_grad(Tensor& tensor, PyObject* value) {
  if (!PyBool_Check(value)) fail("requires_grad must be True or False, but got ", type_name(value));
  const bool wanted = value == Py_True;
  if (current_grad_fn(tensor)) {
    if (!wanted)
      fail("requires_grad can be changed on leaves only; use detach() to get a tensor without history");
    return;
  }
  if (wanted && !is_differentiable(tensor.dtype)) {
    fail("only floating-point and complex tensors can require gradients, not one of ", tensor.dtype);
  }
  if (wanted && tensor.is_inference && !thread_state.inference) {
    fail("a tensor made under inference_mode cannot require gradients outside it; clone() it first");
  }
  if (wanted) tensor.base = nullptr;  // a leaf is the root of its own views
  tensor.requires_grad_flag = wanted;
}

void set_grad(Tensor& tensor, PyObject* value) {
  if (value == Py_None) {
    tensor.grad = nullptr;
    return;
  }
  Tensor& grad = expect_tensor(value);
  if (&grad == &tensor) fail("a tensor cannot be its own gradient");
  if (grad.sizes != tensor.sizes || grad.dtype != tensor.dtype || grad.device() != tensor.device()) {
    fail("a gradient must match its tensor in shape, dtype and device: expected ", tensor.sizes, " of ",
         tensor.dtype, " on ", tensor.device(), ", but got ", grad.sizes, " of ", grad.dtype, " on ",
         grad.device());
  }
  tensor.grad = hold(&grad);
}

void set_data(Tensor& tensor, PyObject* value) {
  Tensor& source = expect_tensor(value);
  if (&source == &tensor) return;
  if ((dispatches(tensor) || dispatches(source)) && !Py_IS_TYPE(&source, Py_TYPE(&tensor)))
    fail("a ", type_name(&tensor), " cannot take the data of a ", type_name(&source),
         ", which computes in another way");
  if (source.storage->innermost().parts && !tensor.storage->innermost().parts)
    fail("vmap: a tensor that is not mapped cannot take the data of one that is");
  if (needs_gradient(tensor) && !is_differentiable(source.dtype)) {
    fail("a tensor that requires gradients cannot take data of ", source.dtype);
  }
  if (source.sizes != tensor.sizes || source.dtype != tensor.dtype || source.device() != tensor.device()) {
    tensor.accumulator = nullptr;
  }
  const TensorData before = std::exchange<TensorData>(tensor, static_cast<const TensorData&>(source));
  if (dispatches(source)) copy_attributes(tensor, source);
  tensor.is_inference &= source.is_inference;
  tensor.base = nullptr;
}

Ref<> get_data(Tensor& tensor) {
  static constinit Callback detach("detach");
  if (dispatches(tensor)) return detach(&tensor);
  return tensor.has_parts() ? new_tensor(expect_tensor(detach(&tensor))) : new_tensor(tensor);
}

// The argument of a method that has one optional parameter, or null.
PyObject* optional_argument(PyObject* const* args, Py_ssize_t count, PyObject* keywords,
                            std::string_view name) {
  const Py_ssize_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  if (count + named > 1 || (named && to_text(items(keywords)[0]) != name)) {
    fail<ErrorKind::Type>("expected no argument but '", name, "'");
  }
  return count + named == 1 && args[0] != Py_None ? args[0] : nullptr;
}

template <Dims Geometry::* kField>
PyObject* size_or_stride(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return guard([&] {
    const Dims& values = as_tensor(self).*kField;
    PyObject* dim = optional_argument(args, count, keywords, "dim");
    if (!dim) return kField == &Geometry::sizes ? to_size(values) : to_python(values);
    const int64_t wanted = to_int64(dim);
    if (values.empty()) fail<ErrorKind::Index>("a 0-d tensor has no dimension ", wanted);
    return to_python(values[wrap_dim(wanted, values.size())]);
  });
}

PyObject* is_contiguous(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return guard([&] {
    const Tensor& tensor = as_tensor(self);
    PyObject* format = optional_argument(args, count, keywords, "memory_format");
    if (!format) return to_python(tensor.is_contiguous());
    const auto formats =
        items(memory_formats.get());  // contiguous, preserve, then channels-last for 4 and 5 dimensions
    const int at = std::ranges::find(formats, format) - formats.begin();
    if (at == std::ssize(formats))
      fail<ErrorKind::Type>("expected a memory format, but got ", type_name(format));
    return to_python(at < 2 ? tensor.is_contiguous() : tensor.dim() == at + 2 && tensor.is_channels_last());
  });
}

Ref<> item(Tensor& tensor) {
  if (tensor.numel() != 1) fail("item() needs a tensor of one element, but this one has ", tensor.numel());
  static constinit Callback show_item("show_item");
  if (is_watched(tensor) && !tensor.has_parts()) return show_item(&tensor);
  const Array array = tensor.on_host();
  return element_to_python(array.bytes, array.dtype);
}

Ref<> nested_list(const Array& array, const char* start, int dim) {
  if (dim == array.dim()) return element_to_python(start, array.dtype);
  Ref<> list = checked(PyList_New(array.sizes[dim]));
  const int64_t step = array.numel() ? array.strides[dim] * item_size(array.dtype) : 0;
  for (int64_t at = 0; at < array.sizes[dim]; ++at) {
    PyList_SET_ITEM(list.get(), at, nested_list(array, start + at * step, dim + 1).release());
  }
  return list;
}

Ref<> tolist(Tensor& tensor) {
  const Array array = tensor.on_host();
  return nested_list(array, array.bytes, 0);
}

int64_t data_ptr(Tensor& tensor) {
  if (tensor.is_meta() || tensor.numel() == 0 || tensor.storage->bytes == 0) return 0;
  std::shared_ptr(tensor.real_storage())->expose();
  return reinterpret_cast<intptr_t>(tensor.located().bytes);
}

template <auto kRead>
PyObject* read(PyObject* self, void*) {
  return guard([&] { return to_python(kRead(as_tensor(self))); });
}

template <auto kWrite>
int write(PyObject* self, PyObject* value, void*) {
  return guard([&] {
    kWrite(as_tensor(self), value ? value : Py_None);
    return 0;
  });
}

template <auto kRead>
PyMethodDef method(const char* name) {
  return {name, [](PyObject* self, PyObject*) { return read<kRead>(self, nullptr); }, METH_NOARGS};
}

template <size_t kLength>
struct Name {
  constexpr Name(const char (&given)[kLength]) { std::copy_n(given, kLength, text); }
  char text[kLength];
};

// These three are for what a traced tensor overrides.
template <Name kName, auto kRead>
PyGetSetDef traced_attribute() {
  return {kName.text, [](PyObject* self, void*) {
            return is_traced(self) ? PyObject_GetAttrString(self, kName.text) : read<kRead>(self, nullptr);
          }};
}

template <Name kName, auto kRead>
PyMethodDef traced_method() {
  const auto run = [](PyObject* self, PyObject*) {
    return is_traced(self) ? PyObject_CallMethod(self, kName.text, nullptr) : read<kRead>(self, nullptr);
  };
  return {kName.text, run, METH_NOARGS};
}

template <Name kName, auto kMethod>
PyMethodDef traced_method_with_arguments() {
  const auto run = [](PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
    if (!is_traced(self)) return kMethod(self, args, count, keywords);
    return guard([&] {
      return checked(
          PyObject_Vectorcall(checked(PyObject_GetAttrString(self, kName.text)), args, count, keywords));
    });
  };
  return {kName.text, as_c_function(+run), METH_FASTCALL | METH_KEYWORDS};
}

PyGetSetDef attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
    traced_attribute<"shape", [](Tensor& t) { return to_size(t.sizes); }>(),
    {"ndim", read<[](Tensor& t) { return t.dim(); }>},
    {"dtype", read<[](Tensor& t) { return t.dtype; }>},
    traced_attribute<"device", [](Tensor& t) { return t.device(); }>(),
    traced_attribute<"is_cpu", [](Tensor& t) { return t.is_cpu(); }>(),
    traced_attribute<"is_cuda", [](Tensor& t) { return t.device() == Device::Cuda; }>(),
    traced_attribute<"is_meta", [](Tensor& t) { return t.is_meta(); }>(),
    {"data", read<get_data>, write<set_data>},
    {"requires_grad", read<needs_gradient>, write<set_requires_grad>},
    {"grad", read<[](Tensor& t) { return t.grad; }>, write<set_grad>},
    {"grad_fn", read<[](Tensor& t) { return hold(current_grad_fn(t)); }>},
    {"is_leaf", read<[](Tensor& t) { return !current_grad_fn(t); }>},
    {"output_nr", read<[](Tensor& t) { return current_grad_fn(t) ? int64_t{t.output_index} : 0; }>},
    {"_version", read<[](Tensor& t) { return int64_t{t.version()}; }>},
    {"_base", read<[](Tensor& t) { return hold(live_base(t)); }>},
    {"_lazy", read<[](Tensor& t) { return int{t.lazy}; }>},
    {"_hooks", read<[](Tensor& t) { return t.hooks; }>,
     write<[](Tensor& t, PyObject* value) { t.hooks = hold(value == Py_None ? nullptr : value); }>},
    {},
};

PyMethodDef methods[] = {
    traced_method_with_arguments<"size", size_or_stride<&Geometry::sizes>>(),
    traced_method_with_arguments<"stride", size_or_stride<&Geometry::strides>>(),
    traced_method_with_arguments<"is_contiguous", is_contiguous>(),
    method<[](Tensor& t) { return t.dim(); }>("dim"),
    traced_method<"numel", [](Tensor& t) { return t.numel(); }>(),
    traced_method<"storage_offset", [](Tensor& t) { return t.offset; }>(),
    method<[](Tensor& t) { return item_size(t.dtype); }>("element_size"),
    method<[](Tensor& t) { return category(t.dtype) == Category::Floating; }>("is_floating_point"),
    method<[](Tensor& t) { return category(t.dtype) == Category::Complex; }>("is_complex"),
    traced_method<"is_conj", [](Tensor& t) { return (t.lazy & kConjugated) != 0; }>(),
    traced_method<"is_neg", [](Tensor& t) { return (t.lazy & kNegated) != 0; }>(),
    method<[](Tensor& t) { return t.is_inference; }>("is_inference"),
    method<[](Tensor& t) { return t.is_dense(); }>("_is_dense"),
    method<[](Tensor& t) { return t.overlaps_itself(); }>("_overlaps_itself"),
    traced_method<"data_ptr", data_ptr>(),
    traced_method<"item", item>(),
    traced_method<"tolist", tolist>(),
    {},
};

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Tensor& tensor = as_tensor(self);
  for (PyObject* held : {tensor.attributes, tensor.grad_fn.object(), tensor.base.object(),
                         tensor.grad.object(), tensor.hooks.object()}) {
    Py_VISIT(held);
  }
  return 0;
}

int clear(PyObject* self) {
  Tensor& tensor = as_tensor(self);
  tensor.grad_fn = nullptr;
  tensor.base = tensor.grad = nullptr;
  tensor.hooks = nullptr;
  Py_CLEAR(tensor.attributes);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  as_tensor(self).close();
  if (const auto& storage = as_tensor(self).storage;
      storage.use_count() == 1 && storage->buffer && storage->buffer->is_pending)
    note_last_use(*storage->buffer);
  static_cast<TensorState&>(as_tensor(self)).~TensorState();
  Py_TYPE(self)->tp_free(self);
}

PyTypeObject* as_tensor_class(PyObject* type) {
  if (!PyType_Check(type) || !PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type), &tensor_base_type)) {
    fail<ErrorKind::Type>("expected a subclass of Tensor");
  }
  return reinterpret_cast<PyTypeObject*>(type);
}

void set_tensor_class(PyObject* type) { tensor_type = as_tensor_class(Py_NewRef(type)); }

void set_traced_class(PyObject* type) { traced_type = as_tensor_class(Py_NewRef(type)); }

// An alias of another class, with no history.
Ref<> alias_as(Tensor* source, PyObject* type) { return new_alias(*source, as_tensor_class(type)); }

// An alias of another class that takes the place of `source` in the graph.
Ref<> stand_in_as(Tensor* source, PyObject* type) {
  if (is_traced(source)) return call_method(source, "as_subclass", type);
  const Ref<Tensor> alias = new_alias(*source, as_tensor_class(type));
  mark_as_view(*alias, *source);
  if (const Edge edge = thread_state.grad_enabled ? gradient_edge(*source) : Edge{}; edge.node) {
    set_history(*alias, edge.node, edge.index);
  }
  return alias;
}

void add_tensor_type(PyObject* module) {
  PyTypeObject& type = tensor_base_type;
  type.tp_name = "penlight._C.TensorBase";
  type.tp_basicsize = sizeof(Tensor);
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC;
  type.tp_new = [](PyTypeObject* subtype, PyObject*, PyObject*) {
    return guard([&] { return new_alias(*new_tensor(Array::empty({0}, default_dtype)), subtype); });
  };
  type.tp_traverse = traverse;
  type.tp_clear = clear;
  type.tp_dealloc = deallocate;
  type.tp_getset = attributes;
  type.tp_methods = methods;
  OpenObject::describe_to(type);
  add_operators(type);
  add_type(module, "TensorBase", type);
}

const Bindings bindings{
    {bind<set_tensor_class>("set_tensor_class"), bind<set_traced_class>("set_traced_class"),
     bind<alias_as>("alias_as"), bind<stand_in_as>("stand_in_as")},
    add_tensor_type};

}  // namespace
}  // namespace penlight
