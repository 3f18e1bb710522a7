// The element types and helpers of every kernel. It includes nothing, which keeps NVRTC quick.
#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

using uint8 = unsigned char;
using int8 = signed char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
using boolean = bool;

struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};
template <class T>
struct Complex {
  T real, imaginary;
};
using complex64 = Complex<float>;
using complex128 = Complex<double>;

constexpr int kThreads = 256, kWarp = 32;

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }

// The value that arithmetic sees: half types are computed in float32.
template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE float widen(bfloat16 x) { return __uint_as_float(uint32{x.bits} << 16); }
DEVICE float widen(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
template <class T>
using Wide = decltype(widen(T{}));

template <class To>
struct Convert {
  template <class From>
  static DEVICE To from(From x) {
    // A fraction reaches a narrow integer through int64, so that it wraps as on the CPU.
    if constexpr (sizeof(To) < 8 && To(0.5) == To(0)) return static_cast<To>(static_cast<int64>(x));
    return static_cast<To>(x);
  }
  template <class Part>
  static DEVICE To from(Complex<Part> x) {
    return from(x.real);
  }
};
template <>
struct Convert<bool> {
  template <class From>
  static DEVICE bool from(From x) {
    return x != From(0);
  }
  template <class Part>
  static DEVICE bool from(Complex<Part> x) {
    return x.real != 0 || x.imaginary != 0;
  }
};
template <>
struct Convert<float16> {
  template <class From>
  static DEVICE float16 from(From x) {
    const float wide = Convert<float>::from(x);
    float16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(wide));
    return narrow;
  }
};
template <>
struct Convert<bfloat16> {
  template <class From>
  static DEVICE bfloat16 from(From x) {
    const float wide = Convert<float>::from(x);
    const uint32 bits = __float_as_uint(wide);
    return {static_cast<uint16>(wide != wide ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  }
};
template <class T>
struct Convert<Complex<T>> {
  template <class From>
  static DEVICE Complex<T> from(From x) {
    return {static_cast<T>(x), 0};
  }
  template <class Part>
  static DEVICE Complex<T> from(Complex<Part> x) {
    return {static_cast<T>(x.real), static_cast<T>(x.imaginary)};
  }
};
template <class To, class From>
DEVICE To convert(From x) {
  return Convert<To>::from(widen(x));
}

// Both pass a NaN on.
template <class T>
DEVICE T maximum(T a, T b) {
  return a != a || a > b ? a : b;
}
template <class T>
DEVICE T minimum(T a, T b) {
  return a != a || a < b ? a : b;
}

DEVICE int64 thread_number() { return int64{blockIdx.x} * blockDim.x + threadIdx.x; }

// Takes the last digit off `index` in base `size`. A 32-bit division is several times quicker.
DEVICE int64 take_digit(int64& index, int64 size) {
  const int64 rest = (index | size) >> 32 ? index / size : uint32(index) / uint32(size);
  const int64 digit = index - rest * size;
  index = rest;
  return digit;
}
