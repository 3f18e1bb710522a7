// Element types and PyTorch's rules for mixing them.
#pragma once

#include <complex>
#include <cstdint>
#include <string>

#include "core/half.h"

namespace penlight {

// The order matters: within a category, a later type can hold more.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  UInt16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};
constexpr int kDTypeCount = static_cast<int>(DType::Complex128) + 1;

enum class Category : uint8_t { Bool, Integer, Floating, Complex };

constexpr Category category(DType type) {
  return type == DType::Bool      ? Category::Bool
         : type <= DType::UInt64  ? Category::Integer
         : type <= DType::Float64 ? Category::Floating
                                  : Category::Complex;
}
constexpr bool is_single_or_half(DType type) {
  return category(type) == Category::Floating && type != DType::Float64;
}
constexpr bool is_differentiable(DType type) { return category(type) >= Category::Floating; }

constexpr int64_t item_size(DType type) {
  constexpr int8_t kSizes[kDTypeCount] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 8, 16};
  return kSizes[static_cast<int>(type)];
}

// Whether a result of type `from` may be written into a tensor of type `to`.
constexpr bool can_cast(DType from, DType to) { return category(from) <= category(to); }

const char* dtype_name(DType type);
std::string describe(DType type);
DType promote_types(DType a, DType b);

// Finds the common type of operands. Tensors with dimensions outrank 0-d tensors, which outrank Python
// numbers; a lower rank counts only where its category is higher.
class Promotion {
 public:
  enum Rank { Dimensioned, ZeroDim, Number };
  void add(Rank rank, DType type) {
    types_[rank] = seen_[rank] && types_[rank] != type ? promote_types(types_[rank], type) : type;
    seen_[rank] = true;
  }
  DType result() const;

 private:
  DType types_[3] = {};
  bool seen_[3] = {};
};

// Calls `function(T{})` with the C++ type that stores `type`.
template <class Function>
decltype(auto) visit_dtype(DType type, Function&& function) {
  switch (type) {
    case DType::Bool: return function(bool{});
    case DType::UInt8: return function(uint8_t{});
    case DType::Int8: return function(int8_t{});
    case DType::Int16: return function(int16_t{});
    case DType::UInt16: return function(uint16_t{});
    case DType::Int32: return function(int32_t{});
    case DType::UInt32: return function(uint32_t{});
    case DType::Int64: return function(int64_t{});
    case DType::UInt64: return function(uint64_t{});
    case DType::Float16: return function(Half{});
    case DType::BFloat16: return function(BFloat16{});
    case DType::Float32: return function(float{});
    case DType::Float64: return function(double{});
    case DType::Complex64: return function(std::complex<float>{});
    case DType::Complex128: break;
  }
  return function(std::complex<double>{});
}

template <class T>
constexpr DType dtype_of() {
  using std::is_same_v;
  if constexpr (is_same_v<T, bool>)
    return DType::Bool;
  else if constexpr (is_same_v<T, uint8_t>)
    return DType::UInt8;
  else if constexpr (is_same_v<T, int32_t>)
    return DType::Int32;
  else if constexpr (is_same_v<T, int64_t>)
    return DType::Int64;
  else if constexpr (is_same_v<T, Half>)
    return DType::Float16;
  else if constexpr (is_same_v<T, BFloat16>)
    return DType::BFloat16;
  else if constexpr (is_same_v<T, float>)
    return DType::Float32;
  else {
    static_assert(is_same_v<T, double>);
    return DType::Float64;
  }
}

}  // namespace penlight
