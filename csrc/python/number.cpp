#include "python/number.h"

#include "core/convert.h"
#include "python/tensor.h"

namespace penlight {
namespace {

constinit Callback all_dtypes("DTYPES");

template <class T>
T element_as(const char* element, DType from, DType to) {
  T value;
  convert_one(to, &value, from, element);
  return value;
}

}  // namespace

Number::Number(PyObject* object) {
  auto set = [this](DType type, auto value) {
    dtype = type;
    std::memcpy(bytes, &value, sizeof value);
  };
  if (PyFloat_Check(object)) {
    set(DType::Float64, PyFloat_AS_DOUBLE(object));
  } else if (PyBool_Check(object)) {
    set(DType::Bool, object == Py_True);
  } else if (PyLong_Check(object)) {
    int overflow;
    set(DType::Int64, PyLong_AsLongLongAndOverflow(object, &overflow));
    if (overflow) set(DType::UInt64, PyLong_AsUnsignedLongLong(object));
    if (overflow && PyErr_Occurred()) throw PythonError{};
  } else if (PyComplex_Check(object)) {
    set(DType::Complex128, PyComplex_AsCComplex(object));
  } else {
    fail<ErrorKind::Type>("expected a number, but got ", type_name(object));
  }
}

DType Number::promotion_type() const {
  switch (category(dtype)) {
    case Category::Bool: return DType::Bool;
    case Category::Integer: return DType::Int64;
    case Category::Floating: return default_dtype;
    case Category::Complex: break;
  }
  return default_dtype == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

Number Number::converted(DType type) const {
  Number result = *this;
  result.dtype = type;
  convert_one(type, result.bytes, dtype, bytes);
  return result;
}

void add_operand(Promotion& promotion, PyObject* operand) {
  if (!is_tensor(operand)) return promotion.add(Promotion::Number, Number(operand).promotion_type());
  const Tensor& tensor = as_tensor(operand);
  promotion.add(tensor.dim() ? Promotion::Dimensioned : Promotion::ZeroDim, tensor.dtype);
}

Ref<> element_to_python(const char* element, DType dtype) {
  using enum DType;
  switch (category(dtype)) {
    case Category::Bool: return checked(PyBool_FromLong(*element != 0));
    case Category::Floating: return checked(PyFloat_FromDouble(element_as<double>(element, dtype, Float64)));
    case Category::Complex:
      return checked(PyComplex_FromCComplex(element_as<Py_complex>(element, dtype, Complex128)));
    case Category::Integer: break;
  }
  const int64_t value = element_as<int64_t>(element, dtype, Int64);
  return checked(dtype == UInt64 ? PyLong_FromUnsignedLongLong(value) : PyLong_FromLongLong(value));
}

Ref<> dtype_to_python(DType dtype) { return hold(items(all_dtypes.get())[static_cast<int>(dtype)]); }

DType dtype_from_python(PyObject* object) {
  for (int code = kDTypeCount - 1; code >= 0; --code) {
    if (items(all_dtypes.get())[code] == object) return static_cast<DType>(code);
  }
  if (Py_TYPE(object) == Py_TYPE(items(all_dtypes.get())[0])) {
    fail<ErrorKind::Type>("this op takes no float8, float4, complex32 or quantized dtype");
  }
  fail<ErrorKind::Type>("expected a dtype, but got ", type_name(object));
}

}  // namespace penlight
