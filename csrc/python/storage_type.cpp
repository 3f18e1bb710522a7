// StorageBase: a storage as Python sees it. One storage has at most one such object at a time.
#include "platform/memory.h"
#include "python/bind.h"

namespace penlight {
namespace {

constinit Callback untyped_storage_type("UntypedStorage");
constexpr const char* kWeakStorage = "penlight.weak_storage";

struct StorageObject : OpenObject {
  std::shared_ptr<Storage> storage;
};

PyTypeObject storage_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

const std::shared_ptr<Storage>& storage_of(PyObject* object) {
  if (!PyObject_TypeCheck(object, &storage_type))
    fail<ErrorKind::Type>("expected a storage, but got ", type_name(object));
  const std::shared_ptr<Storage>& storage = static_cast<StorageObject*>(object)->storage;
  if (storage->parts) fail("vmap or forward mode has written to this storage; ask the tensor for it again");
  return storage;
}

Ref<> wrapper_of(const std::shared_ptr<Storage> storage) {
  if (storage->wrapper && Py_REFCNT(storage->wrapper) > 0) return hold(storage->wrapper);
  auto* type = reinterpret_cast<PyTypeObject*>(untyped_storage_type.get());
  const Ref<StorageObject> wrapper = Ref<StorageObject>::steal(type->tp_alloc(type, 0));
  new (&wrapper->storage) std::shared_ptr<Storage>(storage);
  storage->wrapper = wrapper;
  return wrapper;
}

Ref<> untyped_storage(Tensor* tensor) { return wrapper_of(tensor->real_storage()); }

void deallocate(PyObject* self) {
  auto* wrapper = static_cast<StorageObject*>(self);
  if (wrapper->storage->wrapper == self) wrapper->storage->wrapper = nullptr;
  wrapper->close();
  wrapper->storage.~shared_ptr();
  Py_TYPE(self)->tp_free(self);
}

Ref<> tensor_over(PyObject* storage, DType dtype, int64_t offset, const Dims& sizes, const Dims& strides) {
  const TensorData data{{sizes, strides}, storage_of(storage), offset, dtype};
  data.check_bounds();
  return new_tensor(data);
}

// Copies the bytes to the memory of `home`, and points the storage and so every tensor over it there.
// `source` becomes its `_source`. The GIL is held throughout, so that no write can begin between the two
// steps.
void move_storage(PyObject* object, Tensor* home, PyObject* source) {
  Storage& storage = *storage_of(object);
  storage.settle();
  const std::shared_ptr<Buffer> before = storage.buffer, after = home->real_storage()->buffer;
  if (storage.device != Device::Cpu || !home->is_cpu() || after->is_read_only() ||
      home->storage->bytes != storage.bytes) {
    fail("a storage of ", storage.bytes, " bytes can move only to another of as many");
  }
  if (storage.bytes > 0 && after != before) std::memmove(after->data(), before->data(), storage.bytes);
  storage.buffer = after;
  storage.source = hold(source);
}

// Whether a kernel on another thread may be at work on the memory.
bool storage_is_busy(PyObject* object) {
  storage_of(object)->prepare_for_change();
  const std::shared_ptr<Buffer>& buffer = storage_of(object)->buffer;
  return buffer.use_count() > 1 && !buffer->is_exposed();
}

// The wrapper dies while tensors still use the storage, so Python's own weak references will not do.
Ref<> weak_storage(PyObject* object) {
  return checked(
      PyCapsule_New(new std::weak_ptr<Storage>(storage_of(object)), kWeakStorage, [](PyObject* done) {
        delete static_cast<std::weak_ptr<Storage>*>(PyCapsule_GetPointer(done, kWeakStorage));
      }));
}

// None if the storage is gone.
Ref<> strong_storage(PyObject* capsule) {
  const auto* weak = static_cast<std::weak_ptr<Storage>*>(PyCapsule_GetPointer(capsule, kWeakStorage));
  if (!weak) throw PythonError{};
  return weak->expired() ? nullptr : wrapper_of(weak->lock());
}

// For memory that is about to be filled once. In a virtual machine the host has often taken free huge pages
// back, and a first write to them takes twice as long as to small ones.
void use_small_pages(PyObject* storage) {
  if (const auto& buffer = storage_of(storage)->buffer; storage_of(storage)->device == Device::Cpu)
    platform::advise(buffer->data(), buffer->bytes(), platform::Advice::SmallPages);
}

int64_t storage_address(PyObject* object) {
  Storage& storage = *storage_of(object);
  if (!storage.buffer || storage.bytes == 0) return 0;
  storage.expose();
  return reinterpret_cast<intptr_t>(storage.buffer->data());
}

void add_storage_type(PyObject* module) {
  static PyGetSetDef attributes[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {"_bytes", [](PyObject* self, void*) { return PyLong_FromLongLong(storage_of(self)->bytes); }},
      {"_device",
       [](PyObject* self, void*) { return guard([&] { return to_python(storage_of(self)->device); }); }},
      {"_is_borrowed",
       [](PyObject* self, void*) { return PyBool_FromLong(storage_of(self)->is_borrowed()); }},
      {"_source", [](PyObject* self, void*) { return or_none(storage_of(self)->source).release(); }},
      {},
  };
  storage_type.tp_name = "penlight._C.StorageBase";
  storage_type.tp_basicsize = sizeof(StorageObject);
  storage_type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE;
  storage_type.tp_dealloc = deallocate;
  storage_type.tp_getset = attributes;
  OpenObject::describe_to(storage_type);
  add_type(module, "StorageBase", storage_type);
}

const Bindings bindings{
    {bind<untyped_storage>("untyped_storage"), bind<tensor_over>("tensor_over"),
     bind<move_storage>("move_storage"), bind<storage_address>("storage_address"),
     bind<storage_is_busy>("storage_is_busy"), bind<weak_storage>("weak_storage"),
     bind<strong_storage>("strong_storage"), bind<use_small_pages>("use_small_pages"),
     bind<[](PyObject* storage, int64_t bytes) { storage_of(storage)->resize(bytes); }>("resize_storage"),
     bind<[](Tensor* a, Tensor* b) { return a->storage == b->storage; }>("same_storage")},
    add_storage_type};

}  // namespace
}  // namespace penlight
