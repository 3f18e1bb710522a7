#include "kernels/extensions.h"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "platform/threads.h"

namespace penlight::kernels {
namespace {

#ifdef PENLIGHT_EMULATES_BF16
constexpr bool kEmulatesBfloat16 = true;
#else
[[maybe_unused]] constexpr bool kEmulatesBfloat16 = false;
#endif

struct Extensions {
  bool byte_dots = false, bfloat16_dots = false;
};

const Extensions present = []() -> Extensions {
#if defined(__AVX2__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  [[maybe_unused]] const bool wide_vnni = ecx >> 11 & 1;
  if (eax == 0 || !__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx)) eax = 0;
#if defined(__AVX512F__)
  return {wide_vnni, bool(eax >> 5 & 1)};
#else
  return {bool(eax >> 4 & 1), kEmulatesBfloat16};
#endif
#elif defined(__aarch64__)
  return {platform::has_arm_dot_products()};
#else
  return {};
#endif
}();

std::atomic<bool> are_allowed = true;

}  // namespace

bool has_byte_dots() { return present.byte_dots && are_allowed; }
bool has_bfloat16_dots() { return present.bfloat16_dots && are_allowed; }
bool allow_extensions(bool allowed) { return are_allowed.exchange(allowed); }

}  // namespace penlight::kernels
