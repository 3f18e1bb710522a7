// What CUDA gives a kernel, for the host's compiler. A block's threads take turns between barriers.
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static

struct Index {
  unsigned x, y, z;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

#define ONE(name)                                               \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define TWO(name)                                                           \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
namespace device_math {
ONE(exp) ONE(exp2) ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(sqrt) ONE(fabs) ONE(erf) ONE(erfc)
ONE(sin) ONE(cos) ONE(tan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asin) ONE(acos) ONE(atan) ONE(asinh) ONE(acosh)
ONE(atanh) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(lgamma)
TWO(pow) TWO(atan2) TWO(hypot) TWO(fmod) TWO(fmax) TWO(fmin) TWO(copysign) TWO(nextafter)
}  // namespace device_math
// clang-format on
using namespace device_math;

template <class T>
bool signbit(T x) {
  return __builtin_signbit(x);
}
template <class T>
T cospi(T x) {
  return cos(x * 3.14159265358979323846);
}
template <class T>
T normcdfinv(T share) {
  if (share > 0.5) return -normcdfinv(1 - share);
  double low = -40, high = 0;
  for (int step = 0; step < 200; ++step) {
    (erfc(-(low + high) / 2 / sqrt(2.0)) / 2 < share ? low : high) = (low + high) / 2;
  }
  return high;
}

template <class To, class From>
To same_bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

namespace simulation {

constexpr int kMostThreads = 1024, kStackBytes = 32 << 10;
static ucontext_t scheduler, contexts[kMostThreads];
static char stacks[kMostThreads][kStackBytes];
static bool is_done[kMostThreads];
static int current;
static void (*body)();
static void** arguments;

static void enter(int thread) {
  current = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
}

// True if the thread ran to its end without meeting a barrier.
static bool start(int thread) {
  getcontext(&contexts[thread]);
  contexts[thread].uc_stack = {stacks[thread], 0, kStackBytes};
  contexts[thread].uc_link = &scheduler;
  makecontext(&contexts[thread], [] { body(), is_done[current] = true; }, 0);
  is_done[thread] = false;
  enter(thread);
  swapcontext(&scheduler, &contexts[thread]);
  return is_done[thread];
}

static void run_block(int threads) {
  if (start(0)) {  // then no thread of the block meets one
    for (int thread = 1; thread < threads; ++thread) enter(thread), body();
    return;
  }
  for (int thread = 1; thread < threads; ++thread) start(thread);
  for (bool any = true; any;) {
    any = false;
    for (int thread = 0; thread < threads; ++thread) {
      if (is_done[thread]) continue;
      any = true;
      enter(thread);
      swapcontext(&scheduler, &contexts[thread]);
    }
  }
}

template <class T>
constexpr long kSize = __is_same(T, double) ? -8 : sizeof(T);

template <class... Parameters>
struct Call;
template <>
struct Call<> {
  static bool fits(const long* sizes) { return *sizes == 0; }
  template <class Kernel, class... Given>
  static void run(Kernel kernel, void**, Given... given) {
    kernel(given...);
  }
};
template <class First, class... Rest>
struct Call<First, Rest...> {
  static bool fits(const long* sizes) { return *sizes == kSize<First> && Call<Rest...>::fits(sizes + 1); }
  template <class Kernel, class... Given>
  static void run(Kernel kernel, void** values, Given... given) {
    Call<Rest...>::run(kernel, values + 1, given..., *static_cast<First*>(*values));
  }
};
template <class... Parameters>
Call<Parameters...> call_for(void (*)(Parameters...));

// `sizes` has the bytes of each argument, negative for a double, and ends with 0. False if they do not fit.
template <auto kKernel>
bool launch(const unsigned* shape, void** values, const long* sizes) {
  using Caller = decltype(call_for(kKernel));
  if (!Caller::fits(sizes)) return false;
  gridDim = {shape[0], shape[1], 1};
  blockDim = {shape[2], shape[3], 1};
  arguments = values;
  body = [] { Caller::run(kKernel, arguments); };
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(blockDim.x * blockDim.y);
  }
  return true;
}

}  // namespace simulation

inline void __syncthreads() {
  swapcontext(&simulation::contexts[simulation::current], &simulation::scheduler);
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  static T offered[simulation::kMostThreads];
  offered[simulation::current] = value;
  __syncthreads();
  value = offered[simulation::current ^ mask];
  __syncthreads();
  return value;
}
