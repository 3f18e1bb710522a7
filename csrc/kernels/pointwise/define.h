// Turns a formula on vectors into an entry of the table of elementwise loops.
#pragma once

#include "kernels/pointwise.h"
#include "kernels/pointwise/formulas.h"

namespace penlight::kernels {

// The element types that a formula serves. With kBool it must give 0 or 1 for operands that are 0 or 1.
enum Types {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt64 = 4,
  kBool = 8,
  kNarrow = 16,  // int32 and uint8
  kReals = kFloat32 | kFloat64,
  kWideNumbers = kReals | kInt64,
  kNumbers = kWideNumbers | kNarrow,
  kAllTypes = kNumbers | kBool,
};

template <class T, bool kTruths, class Formula, int... operand, int... option>
PENLIGHT_INLINE void run_formula(int64_t count, T* out, const void* const* in, const double* options,
                                 std::integer_sequence<int, operand...>,
                                 std::integer_sequence<int, option...>) {
  const T* const rows[] = {static_cast<const T*>(in[operand])...};
  using Exact = std::conditional_t<std::is_integral_v<T>, int64_t, T>;  // from which narrow integers wrap
  [[maybe_unused]] const Vec<T> constants[] = {splat<T>(static_cast<Exact>(options[option]))..., Vec<T>{}};
  // Memory from NumPy, from a file or viewed as bool can hold any byte but 0 for true.
  const auto clean = [](Vec<T> x) {
    if constexpr (kTruths) return x > 1 ? splat<T>(1) : x;
    return x;
  };
  for_each_vector<T>(count, [&](auto at) {
    at.store(out, Formula{}(clean(at.load(rows[operand]))..., constants[option]...));
  });
}

template <bool kWanted, class T, class Formula, int kOperands, int kOptions, bool kTruths = false>
constexpr PointwiseLoop loop_for() {
  if constexpr (kWanted) {
    return [](int64_t count, void* out, const void* const* in, const double* options) {
      run_formula<T, kTruths, Formula>(count, static_cast<T*>(out), in, options,
                                       std::make_integer_sequence<int, kOperands>{},
                                       std::make_integer_sequence<int, kOptions>{});
    };
  }
  return nullptr;
}

// `formula` takes a vector for each operand, then one for each option.
template <int kTypes, int kOperands, int kOptions = 0, class Formula>
void define(std::string_view name, Promote promote, Formula) {
  add_pointwise({name, promote, kOperands, kOptions,
                 loop_for<(kTypes & kFloat32) != 0, float, Formula, kOperands, kOptions>(),
                 loop_for<(kTypes & kFloat64) != 0, double, Formula, kOperands, kOptions>(),
                 loop_for<(kTypes & kInt64) != 0, int64_t, Formula, kOperands, kOptions>(),
                 loop_for<(kTypes & kBool) != 0, uint8_t, Formula, kOperands, kOptions, true>(),
                 loop_for<(kTypes & kNarrow) != 0, int32_t, Formula, kOperands, kOptions>(),
                 loop_for<(kTypes & kNarrow) != 0, uint8_t, Formula, kOperands, kOptions>()});
}

template <class T, class Formula, int kOperands>
void run_by_element(int64_t count, void* out, const void* const* in, const double*) {
  const T* const first = static_cast<const T*>(in[0]);
  [[maybe_unused]] const T* const last = static_cast<const T*>(in[kOperands - 1]);
  for (int64_t at = 0; at < count; ++at) {
    if constexpr (kOperands == 1) {
      static_cast<T*>(out)[at] = Formula{}(first[at]);
    } else {
      static_cast<T*>(out)[at] = Formula{}(first[at], last[at]);
    }
  }
}

// For a function whose vector form, on doubles, is exact enough for float32 only.
template <int kOperands, class Rough, class Formula>
void define_widened(std::string_view name, Promote promote, Rough, Formula) {
  const auto widened = [](auto... x) { return in_doubles(Rough{}, x...); };
  add_pointwise({name, promote, kOperands, 0, loop_for<true, float, decltype(widened), kOperands, 0>(),
                 run_by_element<double, Formula, kOperands>});
}

}  // namespace penlight::kernels
