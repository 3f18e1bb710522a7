// The few pieces that make Python's C API safe to use from C++.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <span>
#include <utility>

#include "core/dims.h"

namespace penlight {

// Thrown when a Python exception is already set.
struct PythonError {};

// An owned reference. T is PyObject, or a struct that begins with one.
template <class T = PyObject>
class Ref {
 public:
  Ref() = default;
  Ref(std::nullptr_t) {}
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  template <class Other>
    requires std::is_same_v<T, PyObject>
  Ref(Ref<Other> other) : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  // Takes over the new reference that an API call returned, and throws if the call failed.
  static Ref steal(PyObject* object) {
    if (!object) throw PythonError{};
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref borrow(PyObject* object) { return object ? steal(Py_NewRef(object)) : Ref(); }

  T* get() const { return reinterpret_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  operator T*() const { return get(); }
  PyObject* object() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

template <class T>
Ref<T> hold(T* object) {
  return Ref<T>::borrow(object);
}
inline Ref<> checked(PyObject* object) { return Ref<>::steal(object); }
inline Ref<> or_none(PyObject* object) { return hold(object ? object : Py_None); }

// The start of an object that takes attributes and weak references.
struct OpenObject : PyObject {
  PyObject* attributes;
  PyObject* weak_references;

  static void describe_to(PyTypeObject& type) {
    type.tp_dictoffset = sizeof(PyObject);
    type.tp_weaklistoffset = sizeof(PyObject) + sizeof(PyObject*);
  }
  // The first step of deallocation.
  void close() {
    if (weak_references) PyObject_ClearWeakRefs(this);
    Py_CLEAR(attributes);
  }
};

// Turns the exception in flight into a Python exception.
void set_python_error() noexcept;

// Runs `body` at the border with Python, where no C++ exception may pass.
template <class Body>
auto guard(const Body& body) noexcept {
  constexpr bool kGivesStatus = std::is_integral_v<decltype(body())>;
  try {
    if constexpr (kGivesStatus) {
      return body();
    } else {
      return body().release();
    }
  } catch (...) {
    set_python_error();
    if constexpr (kGivesStatus) {
      return decltype(body()){-1};
    } else {
      return static_cast<PyObject*>(nullptr);
    }
  }
}

template <class... Args>
Ref<> call(PyObject* function, const Args&... args) {
  PyObject* const list[] = {static_cast<PyObject*>(args)..., nullptr};
  return checked(PyObject_Vectorcall(function, list, sizeof...(args), nullptr));
}

template <class... Args>
Ref<> call_method(PyObject* object, const char* name, const Args&... args) {
  return call(checked(PyObject_GetAttrString(object, name)), args...);
}

// Something in penlight._callbacks, found on first use. That module lists all the Python that the core calls.
class Callback {
 public:
  constexpr explicit Callback(const char* name) : name_(name) {}
  PyObject* get() { return object_ ? object_ : find(); }
  template <class... Args>
  Ref<> operator()(const Args&... args) {
    return call(get(), args...);
  }

 private:
  PyObject* find();
  const char* name_;
  PyObject* object_ = nullptr;
};

inline bool is_list_or_tuple(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

// The elements of a tuple.
inline std::span<PyObject* const> items(PyObject* tuple) {
  return {PySequence_Fast_ITEMS(tuple), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

// A tuple of `make(0)`, `make(1)` and so on.
template <class Make>
Ref<> make_tuple(int64_t count, const Make& make) {
  Ref<> tuple = checked(PyTuple_New(count));
  for (int64_t at = 0; at < count; ++at) PyTuple_SET_ITEM(tuple.get(), at, make(at).release());
  return tuple;
}

inline Ref<> to_tuple(std::span<PyObject* const> objects) {
  return make_tuple(objects.size(), [&](int64_t at) { return or_none(objects[at]); });
}

int64_t to_int64(PyObject* object);
std::string_view to_text(PyObject* object);
inline const char* type_name(PyObject* object) { return Py_TYPE(object)->tp_name; }

// Readies `type` and puts it in the module.
void add_type(PyObject* module, const char* name, PyTypeObject& type);

// Lets other Python threads run for the length of a scope, if there is enough `work` (elements or
// multiply-adds) to pay for it. No Python object may be touched meanwhile.
class ReleaseGil {
 public:
  explicit ReleaseGil(int64_t work)
      : state_(work >= kLeastWork && !forbidden ? PyEval_SaveThread() : nullptr) {}
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil();

  static inline thread_local bool forbidden = false;  // for a write that other threads must see whole

 private:
  static constexpr int64_t kLeastWork = 1 << 17;
  PyThreadState* state_;
};

// Sets a variable for the length of a scope.
template <class T>
class Scoped {
 public:
  Scoped(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace penlight
