// Makes plain C++ functions callable from Python. Their parameter types say what they accept:
//
//   Maybe<Array> scale(const Dense& input, double factor) { ... }
//   const Bindings bindings{bind<scale>("scale")};  // penlight._C.scale
//
// Parameters: int64_t, double, bool, std::string_view, DType, Device, Dims, PyObject*, Tensor*, Array, Dense,
// Mutable, and std::optional or std::vector of any of them. Results: void, the scalar types, DType, Device,
// Dims, Ref, Array (which becomes a new tensor), and std::optional, std::vector, std::tuple or Maybe of them.
//
// Any Python code can call a bound function, so it must check every size that it relies on.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "python/number.h"
#include "python/tensor.h"

namespace penlight {

// An operand that the kernel wants contiguous. Any other layout is copied on the way in.
struct Dense : Array {};

// A contiguous operand that the kernel writes to. Any other layout is copied in and back out. Once the
// function has returned without declining, the write is counted, so that autograd and caches see it.
struct Mutable : Array {
  Ref<Tensor> tensor;
  void finish() const;
};

// What a kernel returns to hand a call back to the op's definition; NotImplemented in Python. A kernel that
// is registered directly over an op declines bad input too, so that the definition alone words the errors.
constexpr struct Declined {
} kDeclined;

template <class T>
struct Maybe {
  Maybe(Declined) {}
  Maybe(T result) : value(std::move(result)) {}
  std::optional<T> value;
};

template <class T>
struct As {};

inline PyObject* from_python(PyObject* object, As<PyObject*>) { return object; }
inline Tensor* from_python(PyObject* object, As<Tensor*>) { return &expect_tensor(object); }
inline int64_t from_python(PyObject* object, As<int64_t>) { return to_int64(object); }
inline std::string_view from_python(PyObject* object, As<std::string_view>) { return to_text(object); }
inline DType from_python(PyObject* object, As<DType>) { return dtype_from_python(object); }
inline Device from_python(PyObject* object, As<Device>) { return device_from_python(object); }
inline Array from_python(PyObject* object, As<Array>) { return expect_tensor(object).array(); }
double from_python(PyObject* object, As<double>);
bool from_python(PyObject* object, As<bool>);
Dims from_python(PyObject* object, As<Dims>);  // from a sequence of integers, or from one
Dense from_python(PyObject* object, As<Dense>);
Mutable from_python(PyObject* object, As<Mutable>);

template <class T>
std::optional<T> from_python(PyObject* object, As<std::optional<T>>) {
  if (object == Py_None) return std::nullopt;
  return from_python(object, As<T>{});
}

template <class T>
std::vector<T> from_python(PyObject* object, As<std::vector<T>>) {
  if (!is_list_or_tuple(object))
    fail<ErrorKind::Type>("expected a list or a tuple, but got ", type_name(object));
  std::vector<T> values;
  values.reserve(Py_SIZE(object));
  for (Py_ssize_t at = 0; at < Py_SIZE(object); ++at) {
    values.push_back(from_python(hold(PySequence_Fast_GET_ITEM(object, at)), As<T>{}));
  }
  return values;
}

template <class T>
Ref<> to_python(Ref<T> object) {
  return object ? Ref<>(std::move(object)) : hold(Py_None);
}
inline Ref<> to_python(bool value) { return hold(value ? Py_True : Py_False); }
inline Ref<> to_python(int64_t value) { return checked(PyLong_FromLongLong(value)); }
inline Ref<> to_python(int value) { return to_python(int64_t{value}); }
inline Ref<> to_python(double value) { return checked(PyFloat_FromDouble(value)); }
inline Ref<> to_python(DType dtype) { return dtype_to_python(dtype); }
inline Ref<> to_python(Device device) { return device_to_python(device); }
inline Ref<> to_python(const Array& array) { return new_tensor(array); }
Ref<> to_python(const Dims& dims);
Ref<> to_size(const Dims& dims);  // a penlight.Size

template <class T>
Ref<> to_python(const std::optional<T>& value);
template <class T>
Ref<> to_python(const std::vector<T>& values);
template <class... Ts>
Ref<> to_python(const std::tuple<Ts...>& values);

template <class T>
Ref<> to_python(const std::optional<T>& value) {
  return value ? to_python(*value) : hold(Py_None);
}
template <class T>
Ref<> to_python(const std::vector<T>& values) {
  return make_tuple(values.size(), [&](int64_t at) { return to_python(values[at]); });
}
template <class... Ts>
Ref<> to_python(const std::tuple<Ts...>& values) {
  return std::apply(
      [](const auto&... value) { return checked(PyTuple_Pack(sizeof...(Ts), to_python(value).get()...)); },
      values);
}
template <class T>
Ref<> to_python(const Maybe<T>& result) {
  return result.value ? to_python(*result.value) : hold(Py_NotImplemented);
}

template <class T>
void finish_write(const T& argument) {
  if constexpr (std::is_same_v<T, Mutable>) {
    argument.finish();
  } else if constexpr (std::is_same_v<T, std::optional<Mutable>>) {
    if (argument) argument->finish();
  } else if constexpr (requires {
                         requires !std::is_arithmetic_v<typename T::value_type>;
                         argument.capacity();
                       }) {
    for (const auto& element : argument) finish_write(element);
  }
}

template <class Result, class... Params, size_t... at>
Ref<> call_bound(Result (*function)(Params...), PyObject* const* args, Py_ssize_t count,
                 std::index_sequence<at...>) {
  if (count != sizeof...(Params))
    fail<ErrorKind::Type>("expected ", sizeof...(Params), " arguments, but got ", count);
  [[maybe_unused]] std::tuple<std::decay_t<Params>...> values{
      from_python(args[at], As<std::decay_t<Params>>{})...};
  Ref<> result;
  if constexpr (std::is_void_v<Result>) {
    function(std::get<at>(values)...);
    result = hold(Py_None);
  } else {
    result = to_python(function(std::get<at>(values)...));
  }
  if (result != Py_NotImplemented) (finish_write(std::get<at>(values)), ...);
  return result;
}

template <class Result, class... Params>
std::index_sequence_for<Params...> parameter_indices(Result (*)(Params...));

template <class Function>
PyCFunction as_c_function(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

template <auto kFunction>
PyMethodDef bind(const char* name) {
  auto* entry = +[](PyObject*, PyObject* const* args, Py_ssize_t count) {
    return guard(
        [&] { return call_bound(+kFunction, args, count, decltype(parameter_indices(+kFunction)){}); });
  };
  return {name, as_c_function(entry), METH_FASTCALL, nullptr};
}

// One of these at file scope adds its functions to the module, and `add_types` whatever else it likes.
struct Bindings {
  Bindings(std::initializer_list<PyMethodDef> functions, void (*add_types)(PyObject* module) = nullptr);
};

}  // namespace penlight
