// Basic indexing: integers, slices, None and the ellipsis. All else is in _ops/indexing/subscript.py.
#include "python/autograd/history.h"
#include "python/bind.h"
#include "python/views.h"

namespace penlight {
namespace {

constinit Callback getitem("getitem");

bool is_basic(PyObject* item) {
  if (PyLong_CheckExact(item) || item == Py_None || item == Py_Ellipsis) return true;
  if (!PySlice_Check(item)) return false;
  const auto* slice = reinterpret_cast<PySliceObject*>(item);
  return std::ranges::all_of(std::array{slice->start, slice->stop, slice->step},
                             [](PyObject* bound) { return bound == Py_None || PyLong_CheckExact(bound); });
}

std::span<PyObject* const> parts_of(PyObject* const& index) {
  return PyTuple_CheckExact(index) ? items(index) : std::span(&index, 1);
}

bool is_basic_index(PyObject* index) { return std::ranges::all_of(parts_of(index), is_basic); }

Ref<Tensor> basic_index(Tensor* input, PyObject* index) {
  if (!is_basic_index(index)) fail<ErrorKind::Type>("expected integers, slices, None or an ellipsis");
  Ref<Tensor> result = new_alias(*input);
  const auto parts = parts_of(index);
  const int ellipses = std::ranges::count(parts, Py_Ellipsis);
  const int consumed = parts.size() - ellipses - std::ranges::count(parts, Py_None),
            skipped = result->dim() - consumed;
  if (ellipses > 1) fail<ErrorKind::Index>("an index can have only one ellipsis");
  if (skipped < 0)
    fail<ErrorKind::Index>("got ", consumed, " indices for a tensor of ", result->dim(), " dimensions");
  int dim = 0;
  for (PyObject* part : parts) {
    if (part == Py_Ellipsis) {
      dim += skipped;
    } else if (part == Py_None) {
      insert_unit_dim(*result, dim++);
    } else if (PySlice_Check(part)) {
      Py_ssize_t start, stop, step;
      if (PySlice_Unpack(part, &start, &stop, &step) < 0) throw PythonError{};
      slice_in_place(*result, dim++, start, stop, step);
    } else {
      const Py_ssize_t position = PyNumber_AsSsize_t(part, PyExc_IndexError);
      if (position == -1 && PyErr_Occurred()) throw PythonError{};
      select_in_place(*result, dim, position);
    }
  }
  return result;
}

const Bindings bindings{bind<is_basic_index>("is_basic_index"), bind<basic_index>("basic_index")};

}  // namespace

Ref<> subscript(Tensor& tensor, PyObject* index) {
  const bool is_plain = Py_IS_TYPE(&tensor, tensor_type) && !(active_layers() & ~kAutocast) &&
                        !(thread_state.grad_enabled && needs_gradient(tensor));
  if (!is_plain || !is_basic_index(index)) return getitem(&tensor, index);
  Ref<Tensor> view = basic_index(&tensor, index);
  mark_as_view(*view, tensor);
  return view;
}

}  // namespace penlight
