#include "kernels/copy.h"

#include "core/convert.h"
#include "kernels/extensions.h"
#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

template <class T>
T* row_of(const Patch& patch, int64_t row) {
  return reinterpret_cast<T*>(patch.start + row * patch.row_step);
}

// `to` runs along its rows and `from` down its columns.
template <class T>
void transpose_tile(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  constexpr int kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    const int width = std::min<int64_t>(kSide, columns - column);
    for_each_vector<T>(rows, [&](auto down) {
      Vec<T> square[kSide];
#pragma GCC unroll 16
      for (int at = 0; at < kSide; ++at) {
        const char* source = from.start + (column + std::min(at, width - 1)) * from.column_step;
        square[at] = down.load(reinterpret_cast<const T*>(source));
      }
      transpose(square);
#pragma GCC unroll 16
      for (int at = 0; at < kSide; ++at) {
        if (at >= down.count) break;
        T* target = row_of<T>(to, down.index + at) + column;
        width == kSide ? store(target, square[at]) : store_first(target, square[at], width);
      }
    });
  }
}

// The same for 16 bits, where two neighbouring columns travel as one of floats.
void transpose_pairs(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  constexpr int kSide = kLanes<float>;
  for (int64_t column = 0; column < columns; column += 2 * kSide) {
    const int width = std::min<int64_t>(2 * kSide, columns - column);
    for_each_vector<float>(rows, [&](auto down) {
      const auto widened = [&](int at) {
        const char* source = from.start + (column + std::min(at, width - 1)) * from.column_step;
        return load_widened(reinterpret_cast<const BFloat16*>(source), down);
      };
      Floats square[kSide];
#pragma GCC unroll 16
      for (int at = 0; at < kSide; ++at) square[at] = as_pairs(widened(2 * at), widened(2 * at + 1));
      transpose(square);
#pragma GCC unroll 16
      for (int at = 0; at < kSide; ++at) {
        if (at >= down.count) break;
        uint16_t* target = row_of<uint16_t>(to, down.index + at) + column;
        const auto row = (Vec<uint16_t>)square[at];
        width == 2 * kSide ? store(target, row) : store_first(target, row, width);
      }
    });
  }
}

// glibc gives long runs to `rep movsb`, which Zen 3 runs five times slower between ends that are not aligned
// alike.
void copy_bytes(char* to, const char* from, int64_t count) {
  constexpr int64_t kLongRun = 2048;
  int64_t at = 0;
  if (count >= kLongRun && (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 32) {
#pragma GCC unroll 4
    for (; at + kVectorBytes <= count; at += kVectorBytes)
      store(reinterpret_cast<float*>(to + at), in_register(load(reinterpret_cast<const float*>(from + at))));
  }
  std::memcpy(to + at, from + at, count - at);
}

// Reads backwards from `last`.
template <class T>
void reverse_run(T* to, const T* last, int64_t count) {
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) {
    const Vec<T> vector = load(last - at - (kLanes<T> - 1));
    store(to + at, shuffle(vector, vector, [](int lane) { return kLanes<T> - 1 - lane; }));
  }
  for (; at < count; ++at) std::memcpy(to + at, last - at, sizeof(T));
}

// Takes every other element, and reads nothing past the last of them.
template <class T>
void thin_run(T* to, const T* from, int64_t count) {
  int64_t at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) {
    const Vec<T> low = load(from + 2 * at), high = load(from + 2 * at + kLanes<T> - 1);
    store(to + at, shuffle(low, high, [](int lane) { return 2 * lane + (2 * lane >= kLanes<T>); }));
  }
  for (; at < count; ++at) std::memcpy(to + at, from + 2 * at, sizeof(T));
}

// Moves bits, so T stands for every element type of its size. False if there is no quick way.
template <class T>
bool move_tile(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  if (from.column_step == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      T value;
      std::memcpy(&value, row_of<T>(from, row), sizeof value);
      for_each_vector<T>(columns, [&](auto at) { at.store(row_of<T>(to, row), splat(value)); });
    }
    return true;
  }
  if (from.column_step == -int64_t{sizeof(T)}) {
    for (int64_t row = 0; row < rows; ++row) reverse_run(row_of<T>(to, row), row_of<T>(from, row), columns);
    return true;
  }
  if constexpr (sizeof(T) >= 2) {
    if (from.column_step == 2 * sizeof(T)) {
      for (int64_t row = 0; row < rows; ++row) thin_run(row_of<T>(to, row), row_of<T>(from, row), columns);
      return true;
    }
    if (from.row_step == sizeof(T) && rows > 1 && columns > 2) {
      if constexpr (sizeof(T) == 2) {
        transpose_pairs(to, from, rows, columns);
      } else {
        transpose_tile<T>(to, from, rows, columns);
      }
      return true;
    }
  }
  return false;
}

// The types that the compiler converts in vectors. Wide unsigned integers have rules of their own.
template <class T>
constexpr bool kIsPlain = std::is_arithmetic_v<T> && (std::is_signed_v<T> || sizeof(T) == 1);

// A bool is read as a byte, because a view of bytes as bool can hold any value.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// Gives what `convert_loop` does, out of range too.
template <class To, class From>
PENLIGHT_INLINE Stored<To> converted(Stored<From> value) {
  if constexpr (std::is_same_v<To, bool> || std::is_same_v<From, bool>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, uint8_t>) {
    return low_byte(value);
  } else if constexpr (std::is_floating_point_v<From> && sizeof(To) < sizeof(int32_t)) {
    return static_cast<To>(static_cast<int32_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_run(Stored<To>* __restrict to, const Stored<From>* __restrict from, int64_t count) {
#pragma omp simd
  for (int64_t at = 0; at < count; ++at) to[at] = converted<To, From>(from[at]);
}

template <class Part, class From>
void complex_run(Part* __restrict to, const Stored<From>* __restrict from, int64_t count) {
#pragma omp simd
  for (int64_t at = 0; at < count; ++at) {
    to[2 * at] = converted<Part, From>(from[at]);
    to[2 * at + 1] = 0;
  }
}

template <class From>
void widen_run(float* to, const From* from, int64_t count) {
  int64_t at = 0;
  for (; at + kLanes<float> <= count; at += kLanes<float>) store(to + at, load_as_floats(from + at));
  for (; at < count; ++at) to[at] = static_cast<float>(from[at]);
}

template <bool kHasInstruction>
void narrow_to_bfloat16(uint16_t* to, const float* from, int64_t count) {
  using Halves = Vec<uint16_t>;
  int64_t at = 0;
  for (; at + kLanes<uint16_t> <= count; at += kLanes<uint16_t>) {
    const Floats first = load(from + at), second = load(from + at + kLanes<float>);
#if defined(__AVX512F__)
    // The instruction takes subnormal numbers for zero, and keeps a NaN's sign.
    constexpr int kNanOrSubnormal = 0x01 | 0x80 | 0x20;
    if (kHasInstruction && _kortestz_mask16_u8(_mm512_fpclass_ps_mask(first, kNanOrSubnormal),
                                               _mm512_fpclass_ps_mask(second, kNanOrSubnormal))) {
      Halves narrow;
      asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(narrow) : "v"(first), "v"(second));
      store(to + at, narrow);
      continue;
    }
#endif
    store(to + at, shuffle((Halves)to_bfloat16(first), (Halves)to_bfloat16(second),
                           [](int lane) { return 2 * lane + 1; }));
  }
  for_each_vector<float>(count - at, [&](auto place) {
    const auto narrow =
        __builtin_convertvector((Ints)to_bfloat16(place.load(from + at)) >> 16, Vec<int16_t, kLanes<float>>);
    std::memcpy(to + at + place.index, &narrow, place.count * sizeof(uint16_t));
  });
}

void narrow_to_half(Half* to, const float* from, int64_t count) {
  int64_t at = 0;
#if defined(__F16C__)
  for (; at + 8 <= count; at += 8) {
    const __m128i narrow = _mm256_cvtps_ph(_mm256_loadu_ps(from + at), _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(static_cast<void*>(to + at), &narrow, sizeof narrow);
  }
#elif defined(__aarch64__)
  for (; at + 4 <= count; at += 4)
    vst1_u16(&to[at].bits, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + at))));
#endif
  for (; at < count; ++at) to[at] = Half(from[at]);
}

template <class To, class From>
bool each_row(void (*run)(To*, const From*, int64_t), const Patch& to, const Patch& from, int64_t rows,
              int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) run(row_of<To>(to, row), row_of<From>(from, row), columns);
  return true;
}

constexpr int pair(DType to, DType from) {
  return static_cast<int>(to) * kDTypeCount + static_cast<int>(from);
}

// The common conversions, between rows without gaps. False for the others.
bool convert_rows(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  auto with = [&](auto run) { return each_row(run, to, from, rows, columns); };
  using enum DType;
  switch (pair(to.dtype, from.dtype)) {
    case pair(Float32, Float16): return with(widen_run<Half>);
    case pair(Float32, BFloat16): return with(widen_run<penlight::BFloat16>);
    case pair(Float16, Float32): return with(narrow_to_half);
    case pair(BFloat16, Float32):
      return with(has_bfloat16_dots() ? narrow_to_bfloat16<kVectorBytes == 64> : narrow_to_bfloat16<false>);
    case pair(UInt8, Float64): return false;  // it goes through 64-bit integers
    default: break;
  }
  return visit_dtype(from.dtype, [&]<class From>(From) {
    return visit_dtype(to.dtype, [&]<class To>(To) {
      if constexpr (kIsPlain<From> && kIsPlain<To>) {
        return with(convert_run<To, From>);
      } else if constexpr (kIsPlain<From> && requires(To number) { number.imag(); }) {
        return with(complex_run<typename To::value_type, From>);
      } else {
        return false;
      }
    });
  });
}

// Changes the type along the source's runs, and then the order, a square at a time.
void convert_transposed(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 32;
  double memory[kSide * kSide];
  const int64_t size = to.column_step;
  const Patch square{reinterpret_cast<char*>(memory), to.dtype, size, kSide * size};
  const auto part = [](const Patch& patch, int64_t row, int64_t column) {
    return Patch{row_of<char>(patch, row) + column * patch.column_step, patch.dtype, patch.row_step,
                 patch.column_step};
  };
  const auto turned = [](const Patch& patch) {
    return Patch{patch.start, patch.dtype, patch.column_step, patch.row_step};
  };
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t height = std::min(kSide, rows - row), width = std::min(kSide, columns - column);
      copy_tile(turned(square), turned(part(from, row, column)), width, height);
      copy_tile(part(to, row, column), square, height, width);
    }
  }
}

bool copy_quickly(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  const int64_t size = item_size(to.dtype);
  if (to.column_step != size) return false;
  if (from.column_step == item_size(from.dtype)) {
    if (to.dtype != from.dtype) return convert_rows(to, from, rows, columns);
    for (int64_t row = 0; row < rows; ++row)
      copy_bytes(row_of<char>(to, row), row_of<char>(from, row), columns * size);
    return true;
  }
  if (to.dtype != from.dtype) {
    if (size < 2 || size > 8 || from.row_step != item_size(from.dtype) || rows < kLanes<float>) return false;
    convert_transposed(to, from, rows, columns);
    return true;
  }
  switch (size) {
    case 1: return move_tile<uint8_t>(to, from, rows, columns);
    case 2: return move_tile<uint16_t>(to, from, rows, columns);
    case 4: return move_tile<uint32_t>(to, from, rows, columns);
    case 8: return move_tile<uint64_t>(to, from, rows, columns);
    default: return false;
  }
}

}  // namespace

void round_to_bfloat16(float* values, int64_t count) {
  for_each_vector<float>(count, [&](auto at) { at.store(values, to_bfloat16(at.load(values))); });
}

void copy_tile(const Patch& to, const Patch& from, int64_t rows, int64_t columns) {
  constexpr int64_t kShortRow = 4;
  if (columns >= kShortRow && copy_quickly(to, from, rows, columns)) return;
  const ConvertLoop loop = convert_loop(to.dtype, from.dtype);
  if (columns >= kShortRow || rows < columns) {
    for (int64_t row = 0; row < rows; ++row) {
      loop(row_of<char>(to, row), to.column_step, row_of<char>(from, row), from.column_step, columns);
    }
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      loop(to.start + column * to.column_step, to.row_step, from.start + column * from.column_step,
           from.row_step, rows);
    }
  }
}

}  // namespace penlight::kernels
