// StorageBase: a storage as Python sees it. One storage has at most one such object at a time.
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/leases.h"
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

// An empty file in memory. Some builds of Python have no os.memfd_create.
int64_t memory_file() {
#ifdef __linux__
  if (const long descriptor = syscall(SYS_memfd_create, "penlight", MFD_CLOEXEC); descriptor >= 0)
    return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw PythonError{};
#else
  fail("shared memory is supported on Linux only");
#endif
}

// Gets the pages of a new mapping with one call instead of a fault for each, where the system can.
void populate(const Array& mapping) {
#ifdef MADV_POPULATE_WRITE
  madvise(mapping.bytes, byte_count(mapping.extent(), mapping.dtype), MADV_POPULATE_WRITE);
#endif
}

// For memory that is about to be filled once. In a virtual machine the host has often taken free huge pages
// back, and a first write to them takes twice as long as to small ones.
void use_small_pages([[maybe_unused]] PyObject* storage) {
#ifdef MADV_NOHUGEPAGE
  if (const auto& buffer = storage_of(storage)->buffer; storage_of(storage)->device == Device::Cpu)
    madvise(buffer->data(), buffer->bytes(), MADV_NOHUGEPAGE);
#endif
}

// Maps bytes of an open file, which must have them, and points to the first. Unlike Python's mmap, it keeps
// no descriptor.
std::shared_ptr<void> mapped(int64_t descriptor, int64_t offset, int64_t bytes, bool shared) {
  struct stat status;
  if (fstat(descriptor, &status) < 0 || offset < 0 || bytes < 0 || bytes > status.st_size - offset)
    fail("the file has fewer than ", bytes, " bytes", offset ? " from there on" : "");
  if (bytes == 0) return nullptr;
  const int64_t lead = offset % sysconf(_SC_PAGESIZE), length = lead + bytes;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE, descriptor,
                     offset - lead);
  if (start == MAP_FAILED) fail("could not map ", bytes, " bytes of a file: ", std::strerror(errno));
  return {static_cast<char*>(start) + lead, [start, length](void*) { munmap(start, length); }};
}

Array bytes_of(const std::shared_ptr<Buffer>& buffer) {
  return {{{buffer->bytes()}, {1}}, buffer, buffer->data(), DType::UInt8};
}

// The first bytes of a file, as memory that is borrowed.
Array map_file(int64_t descriptor, int64_t bytes, bool shared) {
  const std::shared_ptr<void> mapping = mapped(descriptor, 0, bytes, shared);
  if (!mapping) return Array::empty({0}, DType::UInt8);
  return bytes_of(std::make_shared<Buffer>(mapping.get(), bytes, mapping, false));
}

// Bytes of a file as the library's own memory. The system copies a page when it is first written.
// A file that this process could write to is read at once, unless it can be guarded.
Array map_as_copy(int64_t descriptor, int64_t offset, int64_t bytes, bool is_writable) {
  const std::shared_ptr<void> mapping = mapped(descriptor, offset, bytes, false);
  if (!mapping) return Array::empty({0}, DType::UInt8);
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  struct Guarded {
    std::shared_ptr<void> mapping, guard;  // the guard goes first
  };
  const auto pages = std::make_shared<Guarded>(
      Guarded{mapping, guard_mapping(descriptor, static_cast<char*>(mapping.get()) - lead, lead + bytes)});
  const Array result = bytes_of(std::make_shared<Buffer>(mapping.get(), bytes, pages));
  if (pages->guard || !is_writable) return result;
  const Array own = Array::empty(result.sizes, result.dtype);
  copy(own, result);
  return own;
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
     bind<move_storage>("move_storage"), bind<storage_address>("storage_address"), bind<map_file>("map_file"),
     bind<storage_is_busy>("storage_is_busy"), bind<weak_storage>("weak_storage"),
     bind<strong_storage>("strong_storage"), bind<memory_file>("memory_file"), bind<populate>("populate"),
     bind<use_small_pages>("use_small_pages"), bind<map_as_copy>("map_as_copy"),
     bind<[](PyObject* storage, int64_t bytes) { storage_of(storage)->resize(bytes); }>("resize_storage"),
     bind<[](Tensor* a, Tensor* b) { return a->storage == b->storage; }>("same_storage")},
    add_storage_type};

}  // namespace
}  // namespace penlight
