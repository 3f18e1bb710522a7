#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

[[gnu::constructor]] void define_arithmetic() {
  using enum Promote;
  define<kNumbers, 2, 1>("add", Common, [](auto a, auto b, auto alpha) { return fma(b, alpha, a); });
  define<kNumbers, 2, 1>("sub", Common, [](auto a, auto b, auto alpha) { return fma(b, -alpha, a); });
  define<kAllTypes, 2>("mul", Common, [](auto a, auto b) { return a * b; });
  define<kReals, 2>("true_divide", Float, [](auto a, auto b) { return a / b; });
  define<kNumbers, 1>("neg", Common, [](auto x) { return -x; });
}

}  // namespace
}  // namespace penlight::kernels
