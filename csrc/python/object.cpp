#include "python/object.h"

#include <chrono>
#include <cstring>
#include <new>
#include <system_error>
#include <thread>

namespace penlight {
namespace {

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Index: return PyExc_IndexError;
    case ErrorKind::Type: return PyExc_TypeError;
    case ErrorKind::Value: return PyExc_ValueError;
    case ErrorKind::Runtime: break;
  }
  return PyExc_RuntimeError;
}

// At exit Python ends daemon threads by unwinding their stacks, and frames here cannot be unwound without
// the GIL. Such a thread sleeps until the process goes.
[[noreturn]] void sleep_forever() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace

void set_python_error() noexcept {
  try {
    throw;
  } catch (const PythonError&) {
  } catch (const Error& error) {
    // The system's part of a message is in the user's language, and need not be UTF-8.
    PyObject* message = PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "replace");
    if (message) PyErr_SetObject(exception_type(error.kind), message);
    Py_XDECREF(message);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::system_error& error) {
    const std::error_code code = error.code();
    PyObject* arguments = Py_BuildValue("(iN)", code.default_error_condition().value(),
                                        PyUnicode_DecodeLocale(code.message().c_str(), "surrogateescape"));
    if (arguments) PyErr_SetObject(PyExc_OSError, arguments);
    Py_XDECREF(arguments);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  } catch (...) {
    sleep_forever();
  }
}

ReleaseGil::~ReleaseGil() {
  try {
    if (state_) PyEval_RestoreThread(state_);
  } catch (...) {
    sleep_forever();
  }
}

PyObject* Callback::find() {
  const Ref<> module = checked(PyImport_ImportModule("penlight._callbacks"));
  return object_ = checked(PyObject_GetAttrString(module, name_)).release();
}

int64_t to_int64(PyObject* object) {
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) fail("an integer argument does not fit in 64 bits");
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

std::string_view to_text(PyObject* object) {
  Py_ssize_t size;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  if (!text) throw PythonError{};
  return {text, static_cast<size_t>(size)};
}

void add_type(PyObject* module, const char* name, PyTypeObject& type) {
  if (PyType_Ready(&type) < 0 ||
      PyModule_AddObjectRef(module, name, reinterpret_cast<PyObject*>(&type)) < 0) {
    throw PythonError{};
  }
}

}  // namespace penlight
