// The base of nn.Module: the two things that a model does on every step, reading a member and calling a
// child. It has no state of its own. Everything lives in the instance's dict, where pickles and libraries
// expect it.
#include <array>

#include "python/deferral.h"

namespace penlight {
namespace {

// Made once and never freed, like the type.
std::array<PyObject*, 3> member_tables;
std::array<PyObject*, 4> hook_tables;
PyObject *forward_name, *call_with_hooks_name, *getattr_name, *getattribute_name;
PyObject* global_hook_tables;  // a tuple of dicts
PyTypeObject* module_base;
thread_local constinit int open_calls = 0;

Ref<> find(PyObject* dict, PyObject* key) {
  PyObject* value = PyDict_GetItemWithError(dict, key);
  if (!value && PyErr_Occurred()) throw PythonError{};
  return hold(value);
}

Ref<> attributes_of(PyObject* self) { return checked(PyObject_GenericGetDict(self, nullptr)); }

// The parameter, buffer or child called `name`, or null.
Ref<> find_member(PyObject* attributes, PyObject* name) {
  for (PyObject* table_name : member_tables) {
    const Ref<> table = find(attributes, table_name);
    if (!table) continue;
    if (PyDict_CheckExact(table)) {
      if (Ref<> member = find(table, name)) return member;
    } else if (const int found = PySequence_Contains(table, name)) {
      if (found < 0) throw PythonError{};
      return checked(PyObject_GetItem(table, name));
    }
  }
  return nullptr;
}

Ref<> expect_member(PyObject* self, PyObject* attributes, PyObject* name) {
  if (Ref<> member = find_member(attributes, name)) return member;
  PyErr_Format(PyExc_AttributeError, "'%s' object has no attribute '%S'", type_name(self), name);
  return nullptr;  // `hasattr` comes here, and a C++ exception takes microseconds
}

PyObject* get_member(PyObject* self, PyObject* name) {
  return guard([&] { return expect_member(self, attributes_of(self), name); });
}

// Ordinary look-up and then `__getattr__`, without the exception that Python raises between the two.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  return guard([&] {
    if (!_PyType_Lookup(Py_TYPE(self), name)) {
      const Ref<> attributes = attributes_of(self);
      const Ref<> own = find(attributes, name);
      return own ? own : expect_member(self, attributes, name);
    }
    if (PyObject* value = PyObject_GenericGetAttr(self, name)) return checked(value);
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) throw PythonError{};
    // A property failed. Unless a member has its name, its own error says more than ours would.
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    const Ref<> member = find_member(attributes_of(self), name);
    PyErr_Restore(kind, error, traceback);
    if (!member) throw PythonError{};
    PyErr_Clear();
    return member;
  });
}

bool has_entries(PyObject* table) { return table && (!PyDict_Check(table) || PyDict_GET_SIZE(table) > 0); }

bool has_hooks(PyObject* self) {
  if (global_hook_tables && std::ranges::any_of(items(global_hook_tables), has_entries)) return true;
  const Ref<> attributes = attributes_of(self);
  return std::ranges::any_of(hook_tables,
                             [&](PyObject* name) { return has_entries(find(attributes, name)); });
}

PyObject* call_module(PyObject* self, PyObject* args, PyObject* keywords) {
  return guard([&] {
    const Ref<> method =
        checked(PyObject_GetAttr(self, has_hooks(self) ? call_with_hooks_name : forward_name));
    const Scoped inside(open_calls, open_calls + 1);
    Ref<> result = checked(PyObject_Call(method, args, keywords));
    if (open_calls == 1) finish_deferred_work();  // a model's call takes the time that its work does
    return result;
  });
}

// Python gives any class that inherits a `__getattr__` the slow, general look-up. This puts ours back unless
// the class overrides either step. Python recomputes the slot if one of them is assigned later.
void use_native_lookup(PyObject* object) {
  auto* type = reinterpret_cast<PyTypeObject*>(object);
  if (!PyType_Check(object) || !PyType_IsSubtype(type, module_base)) {
    fail<ErrorKind::Type>("expected a subclass of Module, but got ", type_name(object));
  }
  for (PyObject* name : {getattr_name, getattribute_name}) {
    if (_PyType_Lookup(type, name) != _PyType_Lookup(module_base, name)) return;
  }
  type->tp_getattro = get_attribute;
  PyType_Modified(type);
}

void watch_global_hooks(PyObject* tables) {
  Py_XSETREF(global_hook_tables, checked(PySequence_Tuple(tables)).release());
}

PyObject* intern(const char* text) { return checked(PyUnicode_InternFromString(text)).release(); }

void add_module_base(PyObject* module) {
  member_tables = {intern("_parameters"), intern("_modules"), intern("_buffers")};
  hook_tables = {intern("_forward_pre_hooks"), intern("_forward_hooks"), intern("_backward_pre_hooks"),
                 intern("_backward_hooks")};
  forward_name = intern("forward");
  call_with_hooks_name = intern("_call_impl");
  getattr_name = intern("__getattr__");
  getattribute_name = intern("__getattribute__");

  static PyMethodDef methods[] = {{"__getattr__", get_member, METH_O, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_module)}, {Py_tp_methods, methods}, {}};
  // A heap type with no `__new__` of its own, so that every pickle protocol treats modules as plain objects.
  PyType_Spec spec{"penlight._C.ModuleBase", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                   slots};
  PyObject* type = checked(PyType_FromSpec(&spec)).release();
  module_base = reinterpret_cast<PyTypeObject*>(type);
  if (PyModule_AddObjectRef(module, "ModuleBase", type) < 0) throw PythonError{};
}

const Bindings bindings{{bind<use_native_lookup>("_use_native_module_lookup"),
                         bind<watch_global_hooks>("_watch_global_module_hooks")},
                        add_module_base};

}  // namespace
}  // namespace penlight
