#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

// GELU's tanh form is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

template <class V>
PENLIGHT_INLINE V gelu_logit(V x) {
  return x * fma(x * x, constant<V>(kGeluCubic), constant<V>(kGeluLinear));
}

// tanh(softplus(x)), given e^x.
template <class V>
PENLIGHT_INLINE V mish_gate(V grown) {
  const V excess = grown * (grown + 2);
  return excess / (excess + 2);
}

// e^x, capped where Mish's gate has reached 1, so that its square is finite.
template <class V>
PENLIGHT_INLINE V mish_exp(V x) {
  return exp(at_most(x, constant<V>(30)));
}

// The product keeps a NaN, and the sum makes -0.0 positive.
template <class V>
PENLIGHT_INLINE V hard_shrink(V x, V width) {
  return x * truth<V>(absolute(x) > width) + 0;
}

template <class V>
PENLIGHT_INLINE V hard_gate(V x) {
  return at_most(at_least(x + 3, V{}), constant<V>(6));
}

[[gnu::constructor]] void define_rectifiers() {
  using enum Promote;
  define<kNumbers, 1>("relu", Common, []<class V>(V x) { return at_least(x, V{}); });
  define<kReals, 2>("_relu_backward", Common, []<class V>(V grad, V y) { return y <= 0 ? V{} : grad; });
  define<kReals, 4>("_hardtanh_backward", Common, []<class V>(V grad, V x, V low, V high) {
    return x > low ? (x < high ? grad : V{}) : V{};
  });
  define<kReals, 2>("_leaky_relu", Common, [](auto x, auto slope) { return x > 0 ? x : x * slope; });
  define<kReals, 3>("_leaky_relu_backward", Common,
                    [](auto grad, auto x, auto slope) { return x > 0 ? grad : grad * slope; });
  define<kReals, 2>("_slope_backward", Common, []<class V>(V grad, V x) { return x > 0 ? V{} : grad * x; });
  define<kReals, 1, 2>("threshold", Common,
                       [](auto x, auto limit, auto value) { return x <= limit ? value : x; });
  define<kReals, 1, 1>("hardshrink", Common, [](auto x, auto width) { return hard_shrink(x, width); });
  define<kReals, 1, 1>("softshrink", Common, [](auto x, auto width) {
    const auto kept = hard_shrink(x, width);
    return kept == 0 ? kept : kept - copy_sign(width, kept);
  });
  define<kReals, 1>("_hardsigmoid", Common, [](auto x) { return hard_gate(x) / 6; });
  define<kReals, 2>("_hardsigmoid_backward", Common,
                    []<class V>(V grad, V x) { return absolute(x) < 3 ? grad * constant<V>(1.0 / 6) : V{}; });
  define<kReals, 1>("_hardswish", Common, [](auto x) { return x * hard_gate(x) / 6; });
  define<kReals, 2>("_hardswish_backward", Common, []<class V>(V grad, V x) {
    return x <= -3 ? V{} : (x < 3 ? grad * fma(x, constant<V>(1.0 / 3), constant<V>(0.5)) : grad);
  });
}

[[gnu::constructor]] void define_smooth_activations() {
  using enum Promote;
  define<kReals, 1>("_gelu", Common, [](auto x) { return x * normal_cdf(x); });
  define<kReals, 2>("_gelu_backward", Common, []<class V>(V grad, V x) {
    return grad * fma(x * constant<V>(kNormalPeak), exp_nonpositive(-0.5f * x * x), normal_cdf(x));
  });
  define<kReals, 1>("_tanh_gelu", Common, [](auto x) { return x / (1 + exp(-gelu_logit(x))); });
  define<kReals, 2>("_tanh_gelu_backward", Common, []<class V>(V grad, V x) {
    const V gate = 1 / (1 + exp(-gelu_logit(x)));
    const V steepness = fma(x * x, constant<V>(3 * kGeluCubic), constant<V>(kGeluLinear));
    return grad * fma(gate * (1 - gate) * x, steepness, gate);
  });
  define<kReals, 1>("_silu", Common, [](auto x) { return x / (1 + exp(-x)); });
  define<kReals, 2>("_silu_backward", Common, [](auto grad, auto x) {
    const auto gate = 1 / (1 + exp(-x));
    return grad * fma(gate * (1 - gate), x, gate);
  });
  define<kReals, 2>("gated", Common, [](auto x, auto gate) { return x * sigmoid(gate); });
  define<kReals, 1>("_mish", Common, [](auto x) { return x * mish_gate(mish_exp(x)); });
  define<kReals, 2>("_mish_backward", Common, [](auto grad, auto x) {
    const auto grown = mish_exp(x), gate = mish_gate(grown);
    return grad * fma(x * (1 - gate * gate), grown / (1 + grown), gate);
  });
  define<kReals, 1, 3>("_elu", Common, [](auto x, auto depth, auto gain, auto rate) {
    return x <= 0 ? depth * expm1(x * rate) : x * gain;
  });
  define<kReals, 2, 3>("_elu_backward", Common, [](auto grad, auto x, auto depth, auto gain, auto rate) {
    return grad * (x <= 0 ? depth * rate * exp(x * rate) : gain);
  });
  define<kReals, 2, 3>("_elu_backward_from_result", Common,
                       [](auto grad, auto y, auto depth, auto gain, auto rate) {
                         return grad * (y <= 0 ? (y + depth) * rate : gain);
                       });
  define<kReals, 1, 2>("softplus", Common, [](auto x, auto beta, auto threshold) {
    return x * beta > threshold ? x : -log_sigmoid(-x * beta) / beta;
  });
  define<kReals, 2, 2>("_softplus_backward", Common, [](auto grad, auto x, auto beta, auto threshold) {
    return x * beta > threshold ? grad : grad * sigmoid(x * beta);
  });
  define<kReals, 1>("logsigmoid", Common, [](auto x) { return log_sigmoid(x); });
  define<kReals, 2>("_logsigmoid_backward", Common, [](auto grad, auto x) { return grad * sigmoid(-x); });
}

}  // namespace
}  // namespace penlight::kernels
