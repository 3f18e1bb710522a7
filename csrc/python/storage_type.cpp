// StorageBase: a storage as Python sees it. One storage has at most one such object at a time.
#include <sys/mman.h>
#include <sys/stat.h>

#include "python/bind.h"

namespace penlight {
namespace {

constinit Callback untyped_storage_type("UntypedStorage");

struct StorageObject : OpenObject {
  std::shared_ptr<Storage> storage;
};

PyTypeObject storage_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

const std::shared_ptr<Storage>& storage_of(PyObject* object) {
  if (!PyObject_TypeCheck(object, &storage_type))
    fail<ErrorKind::Type>("expected a storage, but got ", type_name(object));
  return static_cast<StorageObject*>(object)->storage;
}

Ref<> untyped_storage(Tensor* tensor) {
  const std::shared_ptr<Storage> storage = tensor->storage;
  if (storage->wrapper && Py_REFCNT(storage->wrapper) > 0) return hold(storage->wrapper);
  auto* type = reinterpret_cast<PyTypeObject*>(untyped_storage_type.get());
  const Ref<StorageObject> wrapper = Ref<StorageObject>::steal(type->tp_alloc(type, 0));
  new (&wrapper->storage) std::shared_ptr<Storage>(storage);
  storage->wrapper = wrapper;
  return wrapper;
}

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

// Points the storage, and so every tensor over it, at the memory of `home`. `source` becomes its `_source`.
void move_storage(PyObject* object, Tensor* home, PyObject* source) {
  Storage& storage = *storage_of(object);
  if (storage.is_meta() || home->is_meta() || home->storage->bytes != storage.bytes) {
    fail("a storage of ", storage.bytes, " bytes can move only to another of as many");
  }
  const std::shared_ptr<Buffer> before = std::exchange(storage.buffer, home->storage->buffer);
  storage.source = hold(source);
}

// The first bytes of an open file, which must have that many. Unlike Python's mmap, it keeps no descriptor.
Array map_file(int64_t descriptor, int64_t bytes, bool shared) {
  struct stat status;
  if (fstat(descriptor, &status) < 0 || bytes < 0 || bytes > status.st_size)
    fail("the file has fewer than ", bytes, " bytes");
  if (bytes == 0) return Array::empty({0}, DType::UInt8);
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) fail("could not map ", bytes, " bytes of a file: ", std::strerror(errno));
  const std::shared_ptr<void> mapping(start, [bytes](void* done) { munmap(done, bytes); });
  return {{{bytes}, {1}},
          std::make_shared<Buffer>(start, bytes, mapping, false),
          static_cast<char*>(start),
          DType::UInt8};
}

int64_t storage_address(PyObject* object) {
  const Storage& storage = *storage_of(object);
  if (storage.is_meta() || storage.bytes == 0) return 0;
  storage.buffer->expose();
  return reinterpret_cast<intptr_t>(storage.buffer->data());
}

void add_storage_type(PyObject* module) {
  static PyGetSetDef attributes[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {"_bytes", [](PyObject* self, void*) { return PyLong_FromLongLong(storage_of(self)->bytes); }},
      {"_is_meta", [](PyObject* self, void*) { return PyBool_FromLong(storage_of(self)->is_meta()); }},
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
     bind<move_storage>("move_storage"), bind<storage_address>("storage_address"), bind<map_file>("map_file"),
     bind<[](PyObject* storage, int64_t bytes) { storage_of(storage)->resize(bytes); }>("resize_storage"),
     bind<[](Tensor* a, Tensor* b) { return a->storage == b->storage; }>("same_storage")},
    add_storage_type};

}  // namespace
}  // namespace penlight
