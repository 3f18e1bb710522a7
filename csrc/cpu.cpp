// The module penlight._cpu: which builds of the kernels this processor can run.
#include <Python.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

PyObject* supported(PyObject*, PyObject*) {
#if defined(__x86_64__)
  unsigned eax, ebx, ecx, edx;  // not every compiler's __builtin_cpu_supports() knows F16C
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (avx2 && avx512) return Py_BuildValue("[sss]", "avx512", "avx2", "baseline");
  if (avx2) return Py_BuildValue("[ss]", "avx2", "baseline");
#endif
  return Py_BuildValue("[s]", "baseline");
}

PyMethodDef functions[] = {{"supported", supported, METH_NOARGS, "The instruction sets, best first."}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, -1, functions};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }
