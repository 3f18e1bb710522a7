// The one symbol that differs by name between the builds for each instruction set.
#include <Python.h>

namespace penlight {
PyObject* create_module(const char* instruction_set);
}

PyMODINIT_FUNC PENLIGHT_ENTRY() {
#if defined(__AVX512F__)
  return penlight::create_module("avx512");
#elif defined(__AVX2__)
  return penlight::create_module("avx2");
#elif defined(__aarch64__)
  return penlight::create_module("neon");
#else
  return penlight::create_module("baseline");
#endif
}
