// Memory passed to and from other libraries by DLPack. The structs follow its ABI, version 1.
#include "python/bind.h"
#include "python/release.h"

namespace penlight {
namespace {

constinit Callback resolve_device("resolve_device");

constexpr int32_t kHostDevice = 1, kCudaDevice = 2;
constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnlyFlag = 1, kCopiedFlag = 2;

enum TypeCode : uint8_t { kSigned = 0, kUnsigned = 1, kIeee = 2, kBrain = 4, kComplexPair = 5, kTruth = 6 };
constexpr TypeCode kTypeCodes[kDTypeCount] = {kTruth,  kUnsigned, kSigned, kSigned,      kUnsigned,
                                              kSigned, kUnsigned, kSigned, kUnsigned,    kIeee,
                                              kBrain,  kIeee,     kIeee,   kComplexPair, kComplexPair};

struct Description {
  void* data;
  int32_t device_type, device_index, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t* sizes;
  int64_t* strides;  // null if contiguous
  uint64_t byte_offset;
};

// A consumer renames the capsule, and so takes on the duty to call `release`.
struct Legacy {
  static constexpr const char *kName = "dltensor", *kUsedName = "used_dltensor";
  Description tensor;
  void* context;
  void (*release)(Legacy*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsedName = "used_dltensor_versioned";
  uint32_t major, minor;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Description tensor;
};

// The export holds the buffer, so the memory outlives resize_() and share_memory_().
template <class Managed>
Ref<> make_capsule(Managed header, const Array& array, Device device) {
  struct Export {
    Managed managed;
    Array array;
  };
  auto owned = std::make_unique<Export>(Export{header, array});
  owned->managed.tensor = {.data = array.bytes,
                           .device_type = device == Device::Cuda ? kCudaDevice : kHostDevice,
                           .rank = static_cast<int32_t>(array.dim()),
                           .type_code = kTypeCodes[static_cast<int>(array.dtype)],
                           .bits = static_cast<uint8_t>(8 * item_size(array.dtype)),
                           .lanes = 1,
                           .sizes = owned->array.sizes.data(),
                           .strides = owned->array.strides.data()};
  owned->managed.context = owned.get();
  owned->managed.release = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  Ref<> capsule = checked(PyCapsule_New(&owned->managed, Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    managed->release(managed);
  }));
  owned.release();
  return capsule;
}

Ref<> to_dlpack(Tensor* tensor, bool versioned, bool copied) {
  if (tensor->lazy) fail("the tensor is a lazy conjugate or negation");
  if (!versioned)
    tensor->real_storage()->make_writable();  // the legacy form cannot say that memory is read-only
  if (!tensor->is_meta()) std::shared_ptr(tensor->real_storage())->expose();
  const Array array = tensor->located();
  if (!versioned) return make_capsule(Legacy{}, array, tensor->device());
  const uint64_t flags = (array.buffer->is_read_only() ? kReadOnlyFlag : 0) | (copied ? kCopiedFlag : 0);
  return make_capsule(Versioned{.major = kMajorVersion, .flags = flags}, array, tensor->device());
}

DType dtype_for(const Description& tensor) {
  for (int code = 0; code < kDTypeCount; ++code) {
    const DType type = static_cast<DType>(code);
    if (tensor.lanes == 1 && tensor.type_code == kTypeCodes[code] && tensor.bits == 8 * item_size(type))
      return type;
  }
  fail("DLPack elements of kind ", tensor.type_code, " with ", tensor.bits, " bits match no dtype");
}

Device device_for(const Description& tensor) {
  if (tensor.device_type == kHostDevice) return Device::Cpu;
  if (tensor.device_type != kCudaDevice)
    fail("the memory is on a device of DLPack type ", tensor.device_type, "; copy it to the CPU first");
  return device_from_python(resolve_device(checked(PyUnicode_FromFormat("cuda:%d", tensor.device_index))));
}

// Everything but the buffer.
Array describe_import(const Description& tensor) {
  Array array{{}, nullptr, static_cast<char*>(tensor.data) + tensor.byte_offset, dtype_for(tensor)};
  for (int dim = 0; dim < tensor.rank; ++dim) array.sizes.push_back(tensor.sizes[dim]);
  check_sizes(array.sizes);
  array.strides = contiguous_strides(array.sizes);
  for (int dim = 0; tensor.strides && dim < tensor.rank; ++dim) {
    if (tensor.strides[dim] >= 0) {
      array.strides[dim] = tensor.strides[dim];
    } else if (array.sizes[dim] > 1 && array.numel() > 0) {
      fail<ErrorKind::Value>("a tensor's strides are never negative, but the array has one of ",
                             tensor.strides[dim], "; copy the array first");
    }
  }
  return array;
}

// A capsule that is refused stays unused, and its own destructor releases the memory.
template <class Managed>
Ref<Tensor> consume(PyObject* capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != kMajorVersion) fail("DLPack version ", managed->major, " is not supported; 1 is");
    read_only = managed->flags & kReadOnlyFlag;
  }
  const Device device = device_for(managed->tensor);
  Array array = describe_import(managed->tensor);
  const int64_t bytes = byte_count(array.extent(), array.dtype);
  if (PyCapsule_SetName(capsule, Managed::kUsedName) < 0) throw PythonError{};
  const std::shared_ptr<Managed> owner(managed, [](Managed* done) {
    if (done->release && Py_IsInitialized()) release_in_turn([done] { done->release(done); });
  });
  if (array.numel() == 0) {  // its address may be null
    return new_tensor(TensorData::empty(array.sizes, contiguous_strides(array.sizes), array.dtype, device));
  }
  array.buffer = std::make_shared<Buffer>(array.bytes, bytes, owner, read_only);
  return new_tensor(array, device);
}

Ref<Tensor> from_dlpack(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Versioned::kName)) return consume<Versioned>(capsule);
  if (PyCapsule_IsValid(capsule, Legacy::kName)) return consume<Legacy>(capsule);
  fail("from_dlpack needs an object with __dlpack__, or a DLPack capsule that has not been used, but got ",
       type_name(capsule));
}

const Bindings bindings{bind<to_dlpack>("to_dlpack"), bind<from_dlpack>("from_dlpack")};

}  // namespace
}  // namespace penlight
