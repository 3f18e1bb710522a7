// Conversion between any two element types, one element at a time. kernels/copy.h has the quick paths.
#pragma once

#include "core/dtype.h"

namespace penlight {

// The low byte of the whole part. It is zero for every float that int32 cannot hold.
inline uint8_t low_byte(float value) {
  return static_cast<int32_t>(value > -0x1p31f && value < 0x1p31f ? value : 0.f);
}

// Steps are in bytes.
using ConvertLoop = void (*)(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count);

ConvertLoop convert_loop(DType to, DType from);

inline void convert_one(DType to_type, void* to, DType from_type, const void* from) {
  convert_loop(to_type, from_type)(static_cast<char*>(to), 0, static_cast<const char*>(from), 0, 1);
}

}  // namespace penlight
