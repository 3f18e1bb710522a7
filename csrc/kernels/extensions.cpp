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
  bool byte_dots = false, bfloat16_dots = false, matrix_tiles = false;
};

const Extensions present = []() -> Extensions {
#if defined(__AVX2__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  [[maybe_unused]] const bool wide_vnni = ecx >> 11 & 1;
  [[maybe_unused]] const bool amx = edx >> 22 & edx >> 24 & edx >> 25 & 1;
  if (eax == 0 || !__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx)) eax = 0;
#if defined(__AVX512F__)
  return {wide_vnni, bool(eax >> 5 & 1), amx && eax >> 5 & 1};
#else
  return {bool(eax >> 4 & 1), kEmulatesBfloat16};
#endif
#elif defined(__aarch64__)
  return {platform::has_arm_dot_products()};
#else
  return {};
#endif
}();

std::atomic<Allowed> in_use = Allowed::kTiles;

// The system is asked at the first use, since its yes raises the least size of a signal stack. Asking twice
// is harmless, and so needs no lock that a fork could inherit.
bool are_tiles_granted() {
  enum Answer { kUnknown, kYes, kNo };
  static std::atomic<Answer> answer = kUnknown;
  if (answer == kUnknown) answer = platform::request_matrix_tiles() ? kYes : kNo;
  return answer == kYes;
}

}  // namespace

bool has_byte_dots() { return present.byte_dots && in_use >= Allowed::kDots; }
bool has_bfloat16_dots() { return present.bfloat16_dots && in_use >= Allowed::kDots; }
bool has_matrix_tiles() { return present.matrix_tiles && in_use == Allowed::kTiles && are_tiles_granted(); }
Allowed allow_extensions(Allowed allowed) { return in_use.exchange(allowed); }

}  // namespace penlight::kernels
