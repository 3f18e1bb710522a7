#include "core/dtype.h"

#include <utility>

#include "core/errors.h"

namespace penlight {
namespace {

bool is_wide_unsigned(DType type) {
  return type == DType::UInt16 || type == DType::UInt32 || type == DType::UInt64;
}

DType combine_ranks(DType higher, DType lower) {
  if (category(lower) <= category(higher)) return higher;
  if (category(higher) != Category::Floating) return lower;
  return higher == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

}  // namespace

const char* dtype_name(DType type) {
  constexpr const char* kNames[kDTypeCount] = {"bool",     "uint8",   "int8",    "int16",     "uint16",
                                               "int32",    "uint32",  "int64",   "uint64",    "float16",
                                               "bfloat16", "float32", "float64", "complex64", "complex128"};
  return kNames[static_cast<int>(type)];
}

std::string describe(DType type) { return std::string("torch.") + dtype_name(type); }

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == b) return a;
  if ((is_wide_unsigned(a) || is_wide_unsigned(b)) && category(b) != Category::Floating) {
    fail(a, " and ", b, " have no common type; convert one of them with to()");
  }
  if (a == DType::UInt8 && b == DType::Int8) return DType::Int16;
  if (a == DType::Float16 && b == DType::BFloat16) return DType::Float32;
  if (a == DType::Float64 && b == DType::Complex64) return DType::Complex128;
  return b;
}

DType Promotion::result() const {
  DType result = DType::Bool;
  for (int rank = Number; rank >= Dimensioned; --rank) {
    if (seen_[rank]) result = combine_ranks(types_[rank], result);
  }
  return result;
}

}  // namespace penlight
