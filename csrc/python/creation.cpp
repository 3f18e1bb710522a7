// New tensors, and the copy that every write comes down to.
#include "core/convert.h"
#include "python/deferral.h"
#include "python/taping.h"

namespace penlight {
namespace {

constinit Callback write_parts("write_parts");

Ref<> empty(const Dims& sizes, const std::optional<Dims>& strides, DType dtype, Device device) {
  return new_tensor(TensorData::empty(sizes, strides ? *strides : contiguous_strides(sizes), dtype, device));
}

Dims dense_strides_like(const Dims& shape, const std::vector<Tensor*>& operands) {
  check_sizes(shape);
  std::vector<const Geometry*> layouts;
  for (const Tensor* operand : operands) {
    if (operand->dim() <= shape.size()) layouts.push_back(operand);
  }
  return strides_like(shape, layouts);
}

// Writes a tensor or a number. The dispatcher has dealt with overlap and counts the write.
void assign(Tensor* target, PyObject*, PyObject* source) {
  target->prepare_write();
  if (!is_tensor(source)) {
    return target->has_parts() ? void(write_parts(target, source)) : store_number(*target, source);
  }
  const Tensor& values = as_tensor(source);
  if (broadcast_shapes(target->sizes, values.sizes) != target->sizes) {
    fail("values of shape ", values.sizes, " cannot be broadcast to fill a tensor of shape ", target->sizes);
  }
  if (target->has_parts() || values.has_parts()) return void(write_parts(target, source));
  store_values(*target, values);
}

Ref<> full(const Dims& sizes, PyObject* value, DType dtype, Device device) {
  Ref<> result = empty(sizes, std::nullopt, dtype, device);
  assign(&as_tensor(result), nullptr, value);
  return result;
}

// A dense copy, with the given strides or in the order of the input's dimensions.
Ref<> copy_as(Tensor* input, DType dtype, const std::optional<Dims>& strides, Device device) {
  const Geometry* layout[] = {input};
  const Dims chosen = strides             ? *strides
                      : input->is_dense() ? input->strides
                                          : strides_like(input->sizes, layout);
  if (!strides && device == Device::Cpu && dtype != input->dtype && is_unsettled(*input) &&
      is_single_or_half(dtype) && is_single_or_half(input->dtype)) {
    static const kernels::PointwiseKernel& unchanged = *kernels::find_pointwise("unchanged");
    if (Ref<> deferred = defer_step({unchanged, {}, {{{*input}}}, {input->sizes, chosen}, dtype}))
      return deferred;
  }
  Ref<> result = empty(input->sizes, chosen, dtype, device);
  assign(&as_tensor(result), nullptr, input);
  return result;
}

// The numbers of nested lists in row-major order. False if there is anything else in them.
bool gather_numbers(PyObject* data, const Dims& shape, int dim, std::vector<PyObject*>& numbers) {
  const bool nested = is_list_or_tuple(data);
  if (!nested && !(PyFloat_CheckExact(data) || PyLong_Check(data) || PyComplex_CheckExact(data)))
    return false;
  if (nested != (dim < shape.size())) fail<ErrorKind::Type>("numbers and sequences are mixed at depth ", dim);
  if (!nested) {
    numbers.push_back(data);
    return true;
  }
  if (Py_SIZE(data) != shape[dim]) {
    fail<ErrorKind::Value>("the sequences at depth ", dim, " differ in length: ", shape[dim], " and ",
                           Py_SIZE(data));
  }
  for (Py_ssize_t at = 0; at < shape[dim]; ++at) {
    if (!gather_numbers(PySequence_Fast_GET_ITEM(data, at), shape, dim + 1, numbers)) return false;
  }
  return true;
}

// Whether the number is within the range of an integer type. A negative one may wrap into an unsigned type.
bool fits(const Number& number, DType dtype) {
  if (category(dtype) != Category::Integer || number.dtype == DType::Bool) return true;
  if (number.dtype == DType::Int64 && item_size(dtype) == 8) return true;
  double value;
  convert_one(DType::Float64, &value, number.dtype, number.bytes);
  const bool is_unsigned =
      dtype == DType::UInt8 || dtype == DType::UInt16 || dtype == DType::UInt32 || dtype == DType::UInt64;
  const double limit = std::ldexp(1.0, 8 * item_size(dtype) - !is_unsigned);
  if (number.dtype == DType::UInt64) return dtype == DType::UInt64;
  return value < limit && (is_unsigned ? value > -limit : value >= -limit);
}

bool loses_imaginary_part(PyObject* value, DType dtype) {
  const bool is_real = category(dtype) == Category::Integer || category(dtype) == Category::Floating;
  return is_real && PyComplex_Check(value) && PyComplex_ImagAsDouble(value) != 0;
}

void check_fits(PyObject* value, DType dtype) {
  if (!fits(Number(value), dtype) || loses_imaginary_part(value, dtype))
    fail("the value ", to_text(checked(PyObject_Repr(value))), " is out of range for ", dtype);
}

Maybe<Array> from_numbers(PyObject* data, std::optional<DType> dtype) {
  Dims shape;
  for (PyObject* level = data; is_list_or_tuple(level); level = PySequence_Fast_GET_ITEM(level, 0)) {
    if (shape.size() == kMostDims)
      fail<ErrorKind::Value>("the sequences nest deeper than ", kMostDims, " levels");
    shape.push_back(Py_SIZE(level));
    if (Py_SIZE(level) == 0) break;
  }
  std::vector<PyObject*> numbers;
  if (!gather_numbers(data, shape, 0, numbers)) return kDeclined;
  if (!dtype) {
    dtype = numbers.empty() ? default_dtype : DType::Bool;
    for (PyObject* number : numbers) dtype = std::max(*dtype, Number(number).promotion_type());
  }
  const Array result = Array::empty(shape, *dtype);
  for (size_t at = 0; at < numbers.size(); ++at) {
    const Number number(numbers[at]);
    if (category(number.dtype) == Category::Complex && category(*dtype) != Category::Complex) {
      fail<ErrorKind::Type>("a complex number cannot be stored as ", *dtype);
    }
    check_fits(numbers[at], *dtype);
    convert_one(*dtype, result.bytes + at * item_size(*dtype), number.dtype, number.bytes);
  }
  return result;
}

const Bindings bindings{
    bind<empty>("empty"),
    bind_vouched<full>("full"),
    bind_vouched<assign>("assign"),
    bind_vouched<copy_as>("copy_as"),
    bind<check_fits>("check_fits"),
    bind<from_numbers>("from_numbers"),
    bind<dense_strides_like>("strides_like"),
};

}  // namespace
}  // namespace penlight
