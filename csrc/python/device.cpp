#include "python/device.h"

#include "python/bind.h"
#include "python/release.h"

namespace penlight {
namespace {

constinit Callback allocate_on_device("allocate_on_device");

constexpr int64_t kBlockBytes = 512;  // what the pool rounds up to

std::array<PyObject*, kDeviceCount> device_objects;
int64_t live_bytes = 0, peak_bytes = 0;  // of storages on the accelerator; the GIL guards them

// Not a callback, because ops name their devices while the library is still being imported.
void set_devices(PyObject* cpu, PyObject* meta, PyObject* cuda) {
  device_objects = {Py_NewRef(cpu), Py_NewRef(meta), Py_NewRef(cuda)};
}

// The last holder may be another library, on a thread without the GIL.
std::shared_ptr<void> kept_alive(PyObject* owner, int64_t counted_bytes = 0) {
  peak_bytes = std::max(peak_bytes, live_bytes += counted_bytes);
  return {Py_NewRef(owner), [counted_bytes](void* done) {
            if (!Py_IsInitialized()) return;
            release_in_turn([done, counted_bytes] {
              const PyGILState_STATE state = PyGILState_Ensure();
              live_bytes -= counted_bytes;
              Py_DECREF(static_cast<PyObject*>(done));
              PyGILState_Release(state);
            });
          }};
}

// For the back end's kernels. Unlike data_ptr(), it does not count as handing the memory out.
int64_t device_address(Tensor* tensor) {
  if (tensor->device() != Device::Cuda)
    fail("expected a tensor on cuda:0, but got one on ", tensor->device());
  return reinterpret_cast<intptr_t>(tensor->located().bytes);
}

// A contiguous tensor over device memory that `owner` keeps alive.
Ref<> borrow_device_memory(int64_t address, const Dims& sizes, DType dtype, PyObject* owner) {
  check_sizes(sizes);
  auto* start = reinterpret_cast<char*>(address);
  auto buffer = std::make_shared<Buffer>(start, byte_count(product(sizes), dtype), kept_alive(owner), false);
  return new_tensor(Array{{sizes, contiguous_strides(sizes)}, std::move(buffer), start, dtype}, Device::Cuda);
}

const Bindings bindings{bind<[] { return std::tuple(live_bytes, peak_bytes); }>("device_memory"),
                        bind<[] { peak_bytes = live_bytes; }>("reset_device_peak"),
                        bind<set_devices>("set_devices"),
                        bind<device_address>("device_address"),
                        bind<refuse_devices>("refuse_devices"),
                        bind<borrow_device_memory>("borrow_device_memory")};

}  // namespace

std::string describe(Device device) {
  return std::string(to_text(checked(PyObject_Str(device_to_python(device)))));
}

Ref<> device_to_python(Device device) { return hold(device_objects[static_cast<int>(device)]); }

Device device_from_python(PyObject* object) {
  for (int code = 0; code < kDeviceCount; ++code) {
    if (device_objects[code] == object) return static_cast<Device>(code);
  }
  fail<ErrorKind::Type>("expected the device of a tensor, but got ", type_name(object));
}

void refuse_devices(std::string_view op, Device first, Device second) {
  fail(op, ": the tensors must be on the same device, but some are on ", first, " and some on ", second,
       "; move them with to()");
}

std::shared_ptr<Buffer> new_buffer(int64_t bytes, Device device) {
  if (device == Device::Cpu) return std::make_shared<Buffer>(bytes);
  if (device == Device::Meta) return nullptr;
  static PyObject* const address_name = PyUnicode_InternFromString("ptr");
  const Ref<> block = allocate_on_device(to_python(bytes));
  const int64_t rounded = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  const int64_t address = to_int64(checked(PyObject_GetAttr(block, address_name)));
  return std::make_shared<Buffer>(reinterpret_cast<void*>(address), bytes, kept_alive(block, rounded));
}

}  // namespace penlight
