// Single values on their way between Python and memory.
#pragma once

#include "core/array.h"
#include "python/object.h"

namespace penlight {

inline bool is_number(PyObject* object) {
  return PyFloat_Check(object) || PyLong_Check(object) || PyComplex_Check(object);
}

// A Python bool, int, float or complex, in the widest element type of its kind.
struct Number {
  explicit Number(PyObject* object);

  // The type that it counts as beside tensors.
  DType promotion_type() const;
  Number converted(DType type) const;
  // A 0-d array that is valid while this number is.
  Array array() { return {{}, nullptr, bytes, dtype}; }

  DType dtype;
  alignas(8) char bytes[16];
};

// `operand` is a tensor or a number.
void add_operand(Promotion& promotion, PyObject* operand);

Ref<> element_to_python(const char* element, DType dtype);

Ref<> dtype_to_python(DType dtype);
DType dtype_from_python(PyObject* object);

}  // namespace penlight
