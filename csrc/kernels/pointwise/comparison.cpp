#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

[[gnu::constructor]] void define_comparisons() {
  using enum Promote;
  define<kAllTypes, 2>("eq", Compare, []<class V>(V a, V b) { return truth<V>(a == b); });
  define<kAllTypes, 2>("ne", Compare, []<class V>(V a, V b) { return truth<V>(a != b); });
  define<kAllTypes, 2>("lt", Compare, []<class V>(V a, V b) { return truth<V>(a < b); });
  define<kAllTypes, 2>("le", Compare, []<class V>(V a, V b) { return truth<V>(a <= b); });
  define<kAllTypes, 2>("gt", Compare, []<class V>(V a, V b) { return truth<V>(a > b); });
  define<kAllTypes, 2>("ge", Compare, []<class V>(V a, V b) { return truth<V>(a >= b); });
  define<kAllTypes, 3>("_where", Common,
                       [](auto condition, auto a, auto b) { return condition != 0 ? a : b; });
  define<kReals, 1>("isnan", Compare, []<class V>(V x) { return truth<V>(x != x); });
  define<kReals, 1>("isinf", Compare, []<class V>(V x) { return truth<V>(absolute(x) == INFINITY); });
  define<kReals, 1>("isposinf", Compare, []<class V>(V x) { return truth<V>(x == INFINITY); });
  define<kReals, 1>("isneginf", Compare, []<class V>(V x) { return truth<V>(x == -INFINITY); });
  define<kReals, 1>("isfinite", Compare, []<class V>(V x) { return truth<V>(absolute(x) < INFINITY); });
}

[[gnu::constructor]] void define_bounds() {
  using enum Promote;
  define<kNumbers, 2>("maximum", Common, [](auto a, auto b) { return maximum(a, b); });
  define<kNumbers, 2>("minimum", Common, [](auto a, auto b) { return minimum(a, b); });
  define<kReals, 3>("_share_of_larger", Common,
                    []<class V>(V grad, V a, V b) { return a < b ? V{} : (a == b ? grad * 0.5f : grad); });
  // Narrow integers are left to the definitions, which refuse a bound that would wrap.
  define<kWideNumbers, 2>("clamp_min", Wide, [](auto x, auto low) { return maximum(x, low); });
  define<kWideNumbers, 2>("clamp_max", Wide, [](auto x, auto high) { return minimum(x, high); });
  define<kWideNumbers, 3>("_clamp", Wide,
                          [](auto x, auto low, auto high) { return minimum(maximum(x, low), high); });
  define<kReals, 1, 3>("_nan_to_num", Common, [](auto x, auto nan, auto high, auto low) {
    return x != x ? nan : (x == INFINITY ? high : (x == -INFINITY ? low : x));
  });
  define<kReals, 3>("_where_ordered", Common,
                    []<class V>(V grad, V low, V high) { return low <= high ? grad : V{}; });
  define<kReals, 4>("_clamp_backward", Common, []<class V>(V grad, V x, V low, V high) {
    return x >= low ? (x <= high ? grad : V{}) : V{};
  });
}

[[gnu::constructor]] void define_logic() {
  using enum Promote;
  constexpr int kBits = kInt64 | kNarrow | kBool;
  define<kBits, 1>("logical_not", Compare, []<class V>(V x) { return truth<V>(x == 0); });
  define<kBits, 2>("logical_and", Compare,
                   []<class V>(V a, V b) { return truth<V>(a != 0) & truth<V>(b != 0); });
  define<kBits, 2>("logical_or", Compare, []<class V>(V a, V b) { return truth<V>((a | b) != 0); });
  define<kBits, 2>("logical_xor", Compare,
                   []<class V>(V a, V b) { return truth<V>(a != 0) ^ truth<V>(b != 0); });
  define<kInt64 | kBool, 1>("bitwise_not", Common,
                            []<class V>(V x) { return sizeof(ElementOf<V>) == 1 ? x ^ 1 : ~x; });
  define<kBits, 2>("bitwise_and", Common, [](auto a, auto b) { return a & b; });
  define<kBits, 2>("bitwise_or", Common, [](auto a, auto b) { return a | b; });
  define<kBits, 2>("bitwise_xor", Common, [](auto a, auto b) { return a ^ b; });
  define<kInt64 | kNarrow, 2>("bitwise_left_shift", Common, []<class V>(V x, V count) {
    const V within = count & splat<ElementOf<V>>(8 * sizeof(x[0]) - 1);
    return within == count ? x << within : V{};
  });
  define<kInt64 | kNarrow, 2>("bitwise_right_shift", Common, []<class V>(V x, V count) {
    const V within = count & splat<ElementOf<V>>(8 * sizeof(x[0]) - 1);
    return within == count ? x >> within : (V)(x < 0);
  });
}

}  // namespace
}  // namespace penlight::kernels
