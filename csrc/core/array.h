// What a kernel sees of a tensor. It holds the memory, so it stays valid whatever happens to the tensor.
#pragma once

#include "core/buffer.h"
#include "core/dtype.h"
#include "core/geometry.h"

namespace penlight {

struct Array : Geometry {
  std::shared_ptr<Buffer> buffer;
  char* bytes = nullptr;
  DType dtype = DType::Float32;

  // Uninitialised and contiguous, or with the given strides.
  static Array empty(const Dims& sizes, DType dtype);
  static Array empty(const Dims& sizes, const Dims& strides, DType dtype);
  static Array zeros(const Dims& sizes, DType dtype);

  // The first element. Throws unless the elements are of type T.
  template <class T>
  T* data() const {
    if (dtype != dtype_of<std::remove_const_t<T>>()) {
      fail("expected a tensor of ", dtype_of<std::remove_const_t<T>>(), ", but got one of ", dtype);
    }
    return reinterpret_cast<T*>(bytes);
  }

  // Each gives this array itself if it will do, and a contiguous copy if not.
  Array contiguous() const;
  Array converted(DType type) const;

  // Whether the spans of memory that the two cover meet.
  bool may_overlap(const Array& other) const;
};

// The bytes that `elements` take up. Throws if the count overflows.
int64_t byte_count(int64_t elements, DType dtype);

// Broadcasts and converts. The two must not overlap.
void copy(const Array& to, const Array& from);

}  // namespace penlight
