#include "python/tensor.h"

#include "python/number.h"
#include "python/taping.h"

namespace penlight {
namespace {

constinit Callback copy_on_device("copy_on_device");
constinit Callback refuse_read("refuse_read");
constinit Callback agreed_values("agreed_values");

TensorData first_bytes(const std::shared_ptr<Buffer>& buffer, int64_t count, Device device) {
  return TensorData::over({{{count}, {1}}, buffer, buffer->data(), DType::UInt8}, device);
}

}  // namespace

void Storage::move_to_own_memory(int64_t new_bytes) {
  Recorder::look_at({{}, buffer});
  auto fresh = new_buffer(new_bytes, device);
  const int64_t kept = std::min(bytes, new_bytes);
  if (device != Device::Cpu) {
    store_values(first_bytes(fresh, kept, device), first_bytes(buffer, kept, device));
  } else if (kept) {
    std::memcpy(fresh->data(), buffer->data(), kept);
  }
  buffer = std::move(fresh);
  source = nullptr;
}

void Storage::expose() {
  while (is_unsettled() || buffer->pending_reads) {
    settle();
    finish_readers();
  }
  buffer->expose();
}

void Storage::resize(int64_t new_bytes) {
  settle();
  if (new_bytes < 0) fail("a storage cannot have ", new_bytes, " bytes");
  if (new_bytes == bytes) return;
  if (is_borrowed()) {
    fail("cannot resize a storage of ", bytes, " bytes to ", new_bytes,
         ": its memory is shared or belongs to another object; clone() the tensor first");
  }
  if (buffer) move_to_own_memory(new_bytes);
  has_shrunk |= new_bytes < bytes;
  bytes = new_bytes;
}

TensorData TensorData::empty(const Dims& sizes, const Dims& strides, DType dtype, Device device) {
  TensorData data{{sizes, strides}, std::make_shared<Storage>(), 0, dtype};
  data.storage->bytes = data.bytes_needed();
  data.storage->device = device;
  data.storage->buffer = new_buffer(data.storage->bytes, device);
  return data;
}

TensorData TensorData::over(const Array& array, Device device) {
  auto storage = std::make_shared<Storage>();
  storage->buffer = array.buffer;
  storage->bytes = array.buffer->bytes();
  storage->device = device;
  const int64_t start = array.bytes - array.buffer->data();
  return {array, std::move(storage), start ? start / item_size(array.dtype) : 0, array.dtype};
}

int64_t TensorData::bytes_needed() const {
  check_sizes(sizes);
  if (strides.size() != sizes.size())
    fail("shape ", sizes, " needs ", sizes.size(), " strides, but got ", strides);
  for (int64_t stride : strides) {
    if (stride < 0) fail("strides cannot be negative, but got ", strides);
  }
  int64_t end;
  if (offset < 0 || __builtin_add_overflow(offset, extent(), &end))
    fail("storage offset ", offset, " is out of range");
  return end == offset ? 0 : byte_count(end, dtype);
}

void TensorData::check_bounds() const {
  if (const int64_t needed = bytes_needed(); needed > storage->bytes) {
    fail("shape ", sizes, " with strides ", strides, " at offset ", offset, " needs ", needed,
         " bytes of storage, but the storage has ", storage->bytes);
  }
}

const std::shared_ptr<Storage>& TensorData::real_storage() const {
  const std::shared_ptr<Storage>* found = &storage;
  while ((*found)->shown) found = &(*found)->shown;
  if ((*found)->parts) {
    refuse_read();
    fail("the values cannot be read");
  }
  return *found;
}

Array TensorData::located() const {
  if (has_parts()) {
    TensorData real = *this;
    real.storage = real_storage();
    real.check_bounds();
    return real.located();
  }
  if (is_meta()) {
    PyErr_SetString(PyExc_NotImplementedError,
                    "a tensor on the meta device has a shape but no values to read");
    throw PythonError{};
  }
  if (!storage->is_unsettled()) {
    Array array = unchecked_array();
    note_access(array);
    return array;
  }
  const TensorData snapshot = *this;  // another thread may change the tensor meanwhile
  snapshot.storage->settle();
  return snapshot.located();
}

Array TensorData::unchecked_array() const {
  if (storage->has_shrunk) check_bounds();
  const int64_t start =
      std::min(offset * item_size(dtype), storage->bytes);  // an empty view may lie past the end
  return {*this, storage->buffer, storage->buffer->data() + std::max<int64_t>(start, 0), dtype};
}

Array TensorData::raw() const {
  if (device() == Device::Cuda)
    fail("this needs a tensor on the CPU, not on ", device(), "; call cpu() first");
  return located();
}

Array TensorData::on_host() const {
  if (storage->innermost().parts) return expect_tensor(agreed_values(new_tensor(*this))).on_host();
  if (device() != Device::Cuda) return array();
  const TensorData fetched = empty(sizes, contiguous_strides(sizes), dtype, Device::Cpu);
  store_values(fetched, *this);
  return fetched.raw();
}

Array TensorData::with_signs(const Array& array, uint8_t lazy) {
  Recorder::look_at(array);
  const Geometry* layout[] = {&array};
  const Array result = Array::empty(array.sizes, strides_like(array.sizes, layout), array.dtype);
  copy(result, array);
  const bool is_complex = category(array.dtype) == Category::Complex;
  const int64_t size = item_size(array.dtype), part = is_complex ? size / 2 : size;
  const bool flip_real = lazy & kNegated,
             flip_imaginary = is_complex && flip_real != bool(lazy & kConjugated);
  for (int64_t at = 0; at < result.buffer->bytes();
       at += size) {  // the sign is a number's last bit in memory
    if (flip_real) result.bytes[at + part - 1] ^= 0x80;
    if (flip_imaginary) result.bytes[at + size - 1] ^= 0x80;
  }
  return result;
}

void Tensor::prepare_write() {
  if (is_inference && !thread_state.inference) {
    fail("a tensor made under inference_mode cannot be written to outside it; clone() it first");
  }
  if (overlaps_itself()) {
    fail("cannot write to a tensor of shape ", sizes, " and strides ", strides,
         ", where several indices share one element; clone() it first");
  }
  if (Recorder* recorder = Recorder::current) recorder->is_spoilt |= storage->born < recorder->epoch;
  const std::shared_ptr<Storage> held = storage;
  held->innermost().make_writable();
  held->innermost().prepare_for_change();
}

Tensor& expect_tensor(PyObject* object) {
  if (!is_tensor(object)) fail<ErrorKind::Type>("expected a Tensor, but got ", type_name(object));
  return as_tensor(object);
}

Ref<Tensor> new_tensor(const TensorData& data, PyTypeObject* type) {
  const TensorData snapshot = data;  // allocating can run a collection, and with it any Python code
  Ref<Tensor> tensor = Ref<Tensor>::steal(type->tp_alloc(type, 0));
  new (static_cast<TensorState*>(tensor.get())) TensorState{snapshot};
  tensor->is_inference = thread_state.inference;
  return tensor;
}

Ref<Tensor> new_tensor(const Array& array, Device device) {
  return new_tensor(TensorData::over(array, device));
}

Ref<Tensor> new_alias(Tensor& source, PyTypeObject* type) {
  const bool keeps_class = !type && dispatches(source);
  Ref<Tensor> alias = new_tensor(source, keeps_class ? Py_TYPE(&source) : type ? type : tensor_type);
  if (keeps_class) copy_attributes(*alias, source);
  alias->version_counter = source.shared_version();
  alias->is_inference = source.is_inference;
  return alias;
}

void store_values(const TensorData& to, const Array& from) {
  if (!to.is_cpu()) return store_values(to, TensorData::over(from));
  const Array target = to.raw();
  std::shared_ptr(to.real_storage())->prepare_for_change();
  const Array source = to.lazy ? TensorData::with_signs(from.converted(to.dtype), to.lazy) : from;
  ReleaseGil released(target.numel());
  copy(target, source);
}

void store_values(const TensorData& to, const TensorData& from) {
  if (to.is_meta()) return;
  if (from.is_meta() || (to.is_cpu() && from.is_cpu())) {
    const Array values = from.array();  // which a meta tensor refuses
    return store_values(to, values);
  }
  copy_on_device(new_tensor(to), new_tensor(from));
}

void store_number(const TensorData& to, PyObject* number) {
  Number value = Number(number).converted(to.dtype);
  if (to.is_cpu()) return store_values(to, value.array());
  if (!to.is_meta()) copy_on_device(new_tensor(to), element_to_python(value.array().bytes, to.dtype));
}

}  // namespace penlight
