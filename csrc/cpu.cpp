// The module penlight._cpu: which builds of the kernels this processor can run.
#include <Python.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

PyObject* supported(PyObject*, PyObject*) {
#if defined(__x86_64__)
  // __builtin_cpu_supports() would need a run-time library that not every toolchain has.
  constexpr unsigned kBasic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
  constexpr unsigned kWide = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
  constexpr unsigned kSavesAvx = 0x06,
                     kSavesAvx512 = 0xe6;  // the registers that the system keeps for a thread
  unsigned eax, ebx, ecx, edx, saved = 0, extended = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & kBasic) == kBasic) {
    asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    __get_cpuid_count(7, 0, &eax, &extended, &ecx, &edx);
  }
  const bool avx2 = (extended & bit_AVX2) && (saved & kSavesAvx) == kSavesAvx;
  const bool avx512 = (extended & kWide) == kWide && (saved & kSavesAvx512) == kSavesAvx512;
  if (avx2 && avx512) return Py_BuildValue("[sss]", "avx512", "avx2", "baseline");
  if (avx2) return Py_BuildValue("[ss]", "avx2", "baseline");
#endif
  return Py_BuildValue("[s]", "baseline");
}

PyMethodDef functions[] = {{"supported", supported, METH_NOARGS, "The instruction sets, best first."}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, -1, functions};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&definition); }
