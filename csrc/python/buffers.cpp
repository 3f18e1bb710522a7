// Memory exchange through Python's buffer protocol, which is how NumPy is reached without linking to it.
#include "python/bind.h"
#include "python/release.h"

namespace penlight {
namespace {

// NumPy's int64 is a long where that has 64 bits, which on Windows it has not.
constexpr const char *kInt64 = sizeof(long) == 8 ? "l" : "q", *kUInt64 = sizeof(long) == 8 ? "L" : "Q";

// bfloat16 has no code, and goes out as the 16-bit integers that hold its bits.
constexpr const char* kFormats[kDTypeCount] = {"?",     "B", "b", "h", "H", "i",  "I", kInt64,
                                               kUInt64, "e", "H", "f", "d", "Zf", "Zd"};

DType dtype_for(const Py_buffer& view) {
  std::string_view format = view.format ? view.format : "B";
  if (format.starts_with('>') || format.starts_with('!')) {
    fail<ErrorKind::Value>("the array's byte order is not this machine's; convert it with astype() first");
  }
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  if (format == "l" || format == "q") format = view.itemsize == 4 ? "i" : kInt64;
  if (format == "L" || format == "Q") format = view.itemsize == 4 ? "I" : kUInt64;
  for (int code = 0; code < kDTypeCount; ++code) {
    if (format == kFormats[code] && view.itemsize == item_size(static_cast<DType>(code)))
      return static_cast<DType>(code);
  }
  fail<ErrorKind::Type>("elements of the format '", format, "' match no dtype; only numbers and bool do");
}

// Holds the memory, not the storage, so that what it has handed out outlives resize_() and share_memory_().
struct Export : PyObject {
  Array array;  // strides in bytes
  bool writable;
};

PyTypeObject export_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

int describe_export(PyObject* self, Py_buffer* view, int flags) {
  Array& array = static_cast<Export*>(self)->array;
  const bool writable = static_cast<Export*>(self)->writable;
  *view = {array.bytes,
           nullptr,
           array.numel() * item_size(array.dtype),
           item_size(array.dtype),
           !writable,
           array.dim(),
           const_cast<char*>(kFormats[static_cast<int>(array.dtype)]),
           reinterpret_cast<Py_ssize_t*>(array.sizes.data()),
           reinterpret_cast<Py_ssize_t*>(array.strides.data())};
  const bool takes_strides =
      (flags & PyBUF_STRIDES) == PyBUF_STRIDES && !(flags & PyBUF_C_CONTIGUOUS & ~PyBUF_STRIDES);
  if ((flags & PyBUF_WRITABLE && !writable) || (!takes_strides && !PyBuffer_IsContiguous(view, 'C'))) {
    PyErr_SetString(PyExc_BufferError, "the tensor's memory is read-only or not contiguous");
    return -1;
  }
  view->obj = Py_NewRef(self);
  return 0;
}

// `access` is "read" or "write" for the library's own brief use, and "share" for memory that a user gets.
Ref<> export_memory(Tensor* tensor, std::string_view access) {
  if (access == "write") tensor->prepare_write();
  if (access != "read" && tensor->lazy)
    fail("the tensor is a lazy conjugate or negation; call resolve_conj() and resolve_neg() first");
  if (access == "share" && tensor->is_cpu()) std::shared_ptr(tensor->real_storage())->expose();
  Array array = tensor->array();
  if (access == "write") array.buffer->count_write();
  for (int64_t& stride : array.strides) stride *= item_size(array.dtype);
  const Ref<Export> result = Ref<Export>::steal(export_type.tp_alloc(&export_type, 0));
  new (&result->array) Array(array);
  result->writable = access != "read" && !array.buffer->is_read_only();
  array.buffer->lent_for_writing += result->writable;
  return result;
}

// An array over the memory of `source`, which it keeps alive.
Array borrow_memory(PyObject* source) {
  auto filled = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(source, filled.get(), PyBUF_RECORDS_RO) < 0) throw PythonError{};
  const std::shared_ptr<Py_buffer> view(filled.release(), [](Py_buffer* done) {
    if (!Py_IsInitialized()) return;
    release_in_turn([done] {
      // The last holder may be a kernel or another library.
      const PyGILState_STATE state = PyGILState_Ensure();
      PyBuffer_Release(done);
      PyGILState_Release(state);
      delete done;
    });
  });
  Array array{{}, nullptr, static_cast<char*>(view->buf), dtype_for(*view)};
  for (int dim = 0; dim < view->ndim; ++dim) array.sizes.push_back(view->shape[dim]);
  array.strides = contiguous_strides(array.sizes);
  for (int dim = 0; view->strides && dim < view->ndim; ++dim) {
    const int64_t step = view->strides[dim];
    if (step >= 0 && step % view->itemsize == 0) {
      array.strides[dim] = step / view->itemsize;
    } else if (array.sizes[dim] > 1) {
      fail<ErrorKind::Value>(
          "a tensor's strides are whole elements and never negative, but the array has one of ", step,
          " bytes; copy() the array first");
    }
  }
  array.buffer =
      std::make_shared<Buffer>(view->buf, byte_count(array.extent(), array.dtype), view, view->readonly);
  return array;
}

void add_export_type(PyObject* module) {
  static PyBufferProcs procedures = {describe_export, nullptr};
  export_type.tp_name = "penlight._C.Export";
  export_type.tp_basicsize = sizeof(Export);
  export_type.tp_as_buffer = &procedures;
  export_type.tp_dealloc = [](PyObject* self) {
    Export& done = *static_cast<Export*>(self);
    done.array.buffer->lent_for_writing -= done.writable;
    done.array.~Array();
    Py_TYPE(self)->tp_free(self);
  };
  add_type(module, "Export", export_type);
}

const Bindings bindings{{bind<export_memory>("export_memory"), bind<borrow_memory>("borrow_memory")},
                        add_export_type};

}  // namespace
}  // namespace penlight
