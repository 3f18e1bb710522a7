#include "python/operators.h"

#include "python/number.h"
#include "python/views.h"

namespace penlight {
namespace {

constinit Callback foreign_operand("foreign_operand");
constinit Callback setitem("setitem");

template <size_t kSize>
struct Name {
  constexpr Name(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize];
};

template <Name kName>
constinit Callback op(kName.text);

Ref<> operand(PyObject* value) {
  return is_tensor(value) || is_number(value) ? hold(value) : foreign_operand(value);
}

PyObject* apply(Callback& function, PyObject* left, PyObject* right) {
  return guard([&] {
    const Ref<> a = operand(left), b = operand(right);
    return a == Py_NotImplemented || b == Py_NotImplemented ? hold(Py_NotImplemented) : function(a, b);
  });
}

template <Name kName>
PyObject* binary(PyObject* left, PyObject* right) {
  return apply(op<kName>, left, right);
}

template <Name kName>
PyObject* power(PyObject* left, PyObject* right, PyObject* modulus) {
  return modulus == Py_None ? binary<kName>(left, right) : Py_NewRef(Py_NotImplemented);
}

template <Name kName>
PyObject* unary(PyObject* self) {
  return guard([&] { return op<kName>(self); });
}

PyObject* compare(PyObject* left, PyObject* right, int relation) {
  static constexpr Callback* kByRelation[] = {&op<"lt">, &op<"le">, &op<"eq">,
                                              &op<"ne">, &op<"gt">, &op<"ge">};
  return apply(*kByRelation[relation], left, right);
}

Py_ssize_t length(PyObject* self) {
  if (is_traced(self)) return PyObject_Size(self);
  return guard([&]() -> Py_ssize_t {
    if (as_tensor(self).dim() == 0) fail<ErrorKind::Type>("a 0-d tensor has no len()");
    return as_tensor(self).sizes[0];
  });
}

int assign_subscript(PyObject* self, PyObject* index, PyObject* value) {
  return guard([&] {
    if (!value) fail<ErrorKind::Type>("elements cannot be deleted from a tensor");
    setitem(self, index, value);
    return 0;
  });
}

PyNumberMethods number_methods = {
    .nb_add = binary<"add">,
    .nb_subtract = binary<"sub">,
    .nb_multiply = binary<"mul">,
    .nb_remainder = binary<"remainder">,
    .nb_power = power<"pow">,
    .nb_negative = unary<"neg">,
    .nb_positive = unary<"positive">,
    .nb_absolute = unary<"abs">,
    .nb_invert = unary<"bitwise_not">,
    .nb_lshift = binary<"bitwise_left_shift">,
    .nb_rshift = binary<"bitwise_right_shift">,
    .nb_and = binary<"bitwise_and">,
    .nb_xor = binary<"bitwise_xor">,
    .nb_or = binary<"bitwise_or">,
    .nb_inplace_add = binary<"add_">,
    .nb_inplace_subtract = binary<"sub_">,
    .nb_inplace_multiply = binary<"mul_">,
    .nb_inplace_remainder = binary<"remainder_">,
    .nb_inplace_power = power<"pow_">,
    .nb_inplace_lshift = binary<"bitwise_left_shift_">,
    .nb_inplace_rshift = binary<"bitwise_right_shift_">,
    .nb_inplace_and = binary<"bitwise_and_">,
    .nb_inplace_xor = binary<"bitwise_xor_">,
    .nb_inplace_or = binary<"bitwise_or_">,
    .nb_floor_divide = binary<"floor_divide">,
    .nb_true_divide = binary<"true_divide">,
    .nb_inplace_floor_divide = binary<"floor_divide_">,
    .nb_inplace_true_divide = binary<"true_divide_">,
    .nb_matrix_multiply = binary<"matmul">,
};

PyMappingMethods mapping_methods = {
    length,
    [](PyObject* self, PyObject* index) { return guard([&] { return subscript(as_tensor(self), index); }); },
    assign_subscript,
};

}  // namespace

void add_operators(PyTypeObject& type) {
  type.tp_as_number = &number_methods;
  type.tp_as_mapping = &mapping_methods;
  type.tp_richcompare = compare;
  type.tp_hash = PyBaseObject_Type.tp_hash;
}

}  // namespace penlight
