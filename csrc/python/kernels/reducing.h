// What the bindings of reductions, softmax and normalisation share.
#pragma once

#include "kernels/reduce.h"
#include "python/bind.h"

namespace penlight {

// Half types are computed in float32, and integers and bools in int64.
constexpr DType computed_as(DType type) {
  if (category(type) < Category::Floating) return DType::Int64;
  return type == DType::Float16 || type == DType::BFloat16 ? DType::Float32 : type;
}

// Calls `body(T{})` with float or double. Any other type fails where the body asks an array for its data.
template <class Body>
void with_real_type(DType type, const Body& body) {
  type == DType::Float64 ? body(double{}) : body(float{});
}

// Calls `body(T{})` with int64_t, float or double.
template <class Body>
void with_computed_type(DType type, const Body& body) {
  type == DType::Int64 ? body(int64_t{}) : with_real_type(type, body);
}

// A contiguous tensor of these sizes, seen from `dim`. A 0-d tensor has one element along it.
inline kernels::Axis axis_of(const Dims& sizes, int dim) {
  kernels::Axis axis{1, 1, 1};
  for (int at = 0; at < sizes.size(); ++at)
    (at < dim ? axis.outer : at > dim ? axis.inner : axis.length) *= sizes[at];
  return axis;
}

// Complex numbers as real ones, with a last dimension for their two parts. Real numbers stay as they are.
inline Array as_real(Array array) {
  if (category(array.dtype) != Category::Complex) return array;
  for (int64_t& stride : array.strides) stride *= 2;
  array.sizes.push_back(2), array.strides.push_back(1);
  array.dtype = array.dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
  return array;
}

template <class T>
T* data_or_null(const std::optional<Dense>& array) {
  return array ? array->data<T>() : nullptr;
}

}  // namespace penlight
