// Where a storage's bytes are. The core never touches an accelerator's memory: its back end in Python does.
#pragma once

#include "core/buffer.h"
#include "python/object.h"

namespace penlight {

enum class Device : uint8_t { Cpu, Meta, Cuda };
constexpr int kDeviceCount = 3;

std::string describe(Device device);
Ref<> device_to_python(Device device);
// Takes only the objects that a tensor's `device` gives.
Device device_from_python(PyObject* object);

[[noreturn]] void refuse_devices(std::string_view op, Device first, Device second);

// Uninitialised. Null on the meta device.
std::shared_ptr<Buffer> new_buffer(int64_t bytes, Device device);

}  // namespace penlight
