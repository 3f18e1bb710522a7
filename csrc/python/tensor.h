// The Tensor object: a geometry over a storage, and its place in autograd's graph.
#pragma once

#include "core/array.h"
#include "python/device.h"
#include "python/dispatch/layers.h"

namespace penlight {

// Advances when a transform begins, so that it can tell its own tensors from older ones.
inline int64_t epoch = 0;

// Values that lie in another order than their tensor says. See deferral.h.
struct KeptOrder {
  Geometry shown;
  Dims strides;
  DType dtype;
};

// What tensors that alias each other share. Resizing or sharing it swaps the buffer for all of them.
struct Storage {
  std::shared_ptr<Buffer> buffer;  // null on the meta device
  int64_t bytes = 0;
  Device device = Device::Cpu;
  bool has_shrunk = false;      // if so, a tensor made earlier may reach past the end
  Ref<> source;                 // what Python knows of borrowed memory, such as its shared segment
  PyObject* wrapper = nullptr;  // its UntypedStorage, while there is one

  // Under vmap or forward mode a storage has no buffer, and its parts say where the values are
  // (penlight/_dispatch/levels.py). One with tangents reads as the storage that it shows.
  Ref<> parts;
  std::shared_ptr<Storage> shown;
  int64_t born = epoch;

  std::shared_ptr<const KeptOrder> kept;

  // Whether settle() must come before a read of the buffer. That lets other threads run.
  bool is_unsettled() const { return kept || (buffer && buffer->is_pending); }
  void settle();
  // Comes before a write, for the sake of deferred work that reads the old values.
  void prepare_for_change() {
    if (buffer && buffer->pending_reads) finish_readers();
  }
  // Comes before the address goes to code that could write at any time.
  void expose();
  void replace_buffer(std::shared_ptr<Buffer> fresh) {
    fresh->continue_count(*buffer);
    buffer = std::move(fresh);
  }

  Storage& innermost() { return shown ? shown->innermost() : *this; }
  bool is_borrowed() const { return buffer && buffer->is_borrowed() && bytes > 0; }
  void resize(int64_t new_bytes);
  // Swaps borrowed memory that cannot be written for a copy.
  void make_writable() {
    if (buffer && buffer->is_read_only()) move_to_own_memory(bytes);
  }

 private:
  void finish_readers();
  void move_to_own_memory(int64_t new_bytes);
};

// The lazy signs of a view: conj() and the imaginary part of its result change no memory.
enum Lazy : uint8_t { kConjugated = 1, kNegated = 2 };

// Everything that says which values a tensor shows.
struct TensorData : Geometry {
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  // in elements
  DType dtype = DType::Float32;
  uint8_t lazy = 0;

  // Uninitialised, over a storage of its own.
  static TensorData empty(const Dims& sizes, const Dims& strides, DType dtype, Device device);
  // With a storage of its own over the array's buffer.
  static TensorData over(const Array& array, Device device = Device::Cpu);

  Device device() const { return storage->device; }
  bool is_cpu() const { return device() == Device::Cpu; }
  bool is_meta() const { return device() == Device::Meta; }
  bool has_parts() const { return storage->parts != nullptr; }
  // The storage that has the buffer. Throws under vmap.
  const std::shared_ptr<Storage>& real_storage() const;
  // The bytes that a storage must have to hold this geometry. Throws if it is no valid geometry.
  int64_t bytes_needed() const;
  void check_bounds() const;
  // Where the stored elements are, in memory that the host may not be able to read. Throws on meta.
  Array located() const;
  // The same for a plain storage with a buffer, whether or not the values are there yet.
  Array unchecked_array() const;
  // The stored elements, without the lazy signs. Throws off the CPU.
  Array raw() const;
  // The values: a copy if there are lazy signs to apply.
  Array array() const { return lazy ? with_signs(raw(), lazy) : raw(); }
  // The same, fetched from an accelerator if need be.
  Array on_host() const;

  static Array with_signs(const Array& array, uint8_t lazy);
};

struct Node;
struct Tensor;

enum class ViewKind : uint8_t {
  Tracked,    // its history follows the base's
  Untracked,  // cut off from a base that needs gradients, as under no_grad
  Sealed,     // an input that a custom Function returned: a write would bypass the Function's backward
};

struct TensorState : TensorData {
  bool requires_grad_flag = false;  // set on leaves only
  bool is_inference = false;
  ViewKind view_kind = ViewKind::Tracked;
  uint32_t output_index = 0;
  // Counts changes of grad_fn by writes. A view holds the count of its base at which its own grad_fn was
  // made.
  uint32_t history = 0;
  uint32_t expected_version = 0;              // for saved and sealed tensors
  std::shared_ptr<uint32_t> version_counter;  // made when first shared or advanced
  Ref<Node> grad_fn;
  Ref<Tensor> base, grad;
  Ref<> hooks;
  Node* accumulator = nullptr;  // not owned: the node owns the leaf
};

struct Tensor : OpenObject, TensorState {
  uint32_t version() const { return version_counter ? *version_counter : 0; }
  const std::shared_ptr<uint32_t>& shared_version() {
    if (!version_counter) version_counter = std::make_shared<uint32_t>(0);
    return version_counter;
  }
  // Throws if the tensor cannot be written to. Every write comes between this and mark_written().
  void prepare_write();
  void mark_written() {
    ++*shared_version();
    if (const auto& buffer = storage->innermost().buffer) buffer->count_write();
  }
};

// The settings that each thread has for itself.
struct ThreadState {
  uint32_t layers = 0;  // of the interpreter stack
  bool grad_enabled = true;
  bool inference = false;
  bool subclass_overrides = true;  // whether __torch_function__ of arguments is honoured
  bool subclass_dispatch = true;   // whether __torch_dispatch__ of arguments is honoured
};
inline thread_local constinit ThreadState thread_state;
inline uint32_t active_layers() { return thread_state.layers | process_layers; }

inline DType default_dtype = DType::Float32;

extern PyTypeObject tensor_base_type;
inline PyTypeObject* tensor_type = &tensor_base_type;  // penlight.Tensor, once it is defined
// The class of a capture's tensors. Their fields mean nothing, so a native method that was taken from the
// class, as in `Tensor.size(x)`, asks the tensor's own method.
inline PyTypeObject* traced_type = nullptr;
inline bool is_traced(PyObject* object) { return Py_IS_TYPE(object, traced_type); }

inline bool is_tensor(PyObject* object) {
  return Py_TYPE(object) == tensor_type || PyObject_TypeCheck(object, &tensor_base_type);
}
inline Tensor& as_tensor(PyObject* object) { return *static_cast<Tensor*>(object); }
// The same, for an object that may be anything.
Tensor& expect_tensor(PyObject* object);

// Whether the tensor's class has a __torch_dispatch__ that must be called.
bool class_dispatches(PyTypeObject* type);
inline bool dispatches(Tensor& tensor) {
  return !Py_IS_TYPE(&tensor, tensor_type) && class_dispatches(Py_TYPE(&tensor));
}
// Whether a dispatch mode or the tensor's class must see what is done with it.
inline bool is_watched(Tensor& tensor) {
  return (thread_state.layers & kDispatchModes) || dispatches(tensor);
}
void copy_attributes(Tensor& to, Tensor& from);

Ref<Tensor> new_tensor(const TensorData& data, PyTypeObject* type = tensor_type);
// A tensor with a storage of its own over the array's buffer.
Ref<Tensor> new_tensor(const Array& array, Device device = Device::Cpu);
// Another tensor over the same values that counts writes together with `source`, and has no history.
// Without a type it is plain, unless `source` dispatches: then it has the same class and attributes.
Ref<Tensor> new_alias(Tensor& source, PyTypeObject* type = nullptr);

// These write to a tensor of any layout, lazy signs and device, converting and broadcasting. Autograd is not
// told.
void store_values(const TensorData& to, const Array& from);
void store_values(const TensorData& to, const TensorData& from);
void store_number(const TensorData& to, PyObject* number);

}  // namespace penlight
