// Storages under vmap and forward mode. A view of one is plain geometry, which each of its parts repeats.
#include "python/bind.h"

namespace penlight {
namespace {

void require_plain(Tensor& tensor) {
  if (!dispatches(tensor)) return;
  PyErr_SetString(PyExc_NotImplementedError,
                  "vmap and forward mode do not take a subclass with __torch_dispatch__");
  throw PythonError{};
}

// An alias over a new storage with these parts. It stands for each slice of `tensor`, or else shows it.
Ref<> cover(Tensor* tensor, PyObject* parts, bool slices) {
  require_plain(*tensor);
  const Ref<Tensor> result = new_alias(*tensor);
  auto storage = std::make_shared<Storage>();
  if (slices) {
    if (result->dim() == 0) fail("a 0-d tensor has no slices");
    result->sizes.erase(0);
    result->strides.erase(0);
  } else {
    storage->shown = tensor->storage;
  }
  storage->bytes = slices ? result->bytes_needed() : tensor->storage->bytes;
  storage->device = tensor->device();
  storage->parts = hold(parts);
  result->storage = std::move(storage);
  return result;
}

// The geometry of `tensor` over the storage of `holder`, `shift` bytes on. With a count, it repeats along a
// new first dimension, every `shift` bytes.
Ref<> uncover(Tensor* tensor, Tensor* holder, int64_t shift, std::optional<int64_t> count) {
  if (shift % item_size(tensor->dtype))
    fail("the slices are not a whole number of ", tensor->dtype, " apart");
  const Ref<Tensor> result = new_alias(*holder);
  static_cast<TensorData&>(*result) = *tensor;
  result->storage = holder->storage;
  shift /= item_size(tensor->dtype);
  if (count) {
    result->sizes.insert(0, *count);
    result->strides.insert(0, shift);
  } else if (__builtin_add_overflow(result->offset, shift, &result->offset)) {
    fail("the shift is out of range");
  }
  result->check_bounds();
  return result;
}

// Gives a plain storage these parts, and so every tensor over it. Its bytes move to `former`.
void promote(Tensor* tensor, Tensor* former, PyObject* parts, bool slices) {
  require_plain(*tensor);
  std::shared_ptr(tensor->storage)->settle();
  Storage& storage = *tensor->storage;
  if (storage.parts) fail("the storage has parts already");
  auto moved = std::make_shared<Storage>(storage);
  moved->wrapper = nullptr;
  storage.buffer = nullptr;
  storage.source = nullptr;
  storage.parts = hold(parts);
  if (!slices) storage.shown = moved;
  static_cast<TensorData&>(*former) = {{{storage.bytes}, {1}}, std::move(moved), 0, DType::UInt8};
}

Ref<> parts_of(PyObject* value) { return is_tensor(value) ? as_tensor(value).storage->parts : nullptr; }

const Bindings bindings{
    bind<cover>("cover"),
    bind<uncover>("uncover"),
    bind<promote>("promote"),
    bind<parts_of>("parts_of"),
    bind<[]() { return ++epoch; }>("next_epoch"),
    bind<[](Tensor* tensor) { return tensor->storage->born; }>("epoch_of"),
};

}  // namespace
}  // namespace penlight
