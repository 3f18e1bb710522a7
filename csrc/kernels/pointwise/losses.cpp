#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

// The same as in src/penlight/_ops/nn/binary_losses.py.
constexpr double kLeastLog = -100, kLeastVariance = 1e-12;

[[gnu::constructor]] void define_losses() {
  using enum Promote;
  define<kReals, 2>("_squared_error", Common,
                    [](auto x, auto target) { return (x - target) * (x - target); });
  define<kReals, 3>("_squared_error_backward", Common,
                    [](auto grad, auto x, auto target) { return 2 * (x - target) * grad; });
  define<kReals, 2, 2>("_huber_error", Common, [](auto x, auto target, auto delta, auto divisor) {
    const auto error = absolute(x - target), slope = at_most(error, delta);
    return slope * (error - 0.5f * slope) / divisor;
  });
  define<kReals, 3, 2>("_huber_error_backward", Common,
                       [](auto grad, auto x, auto target, auto delta, auto divisor) {
                         return grad * (at_most(at_least(x - target, -delta), delta) / divisor);
                       });
  define<kReals, 1>("_is_probability", Compare, []<class V>(V x) { return x >= 0 ? truth<V>(x <= 1) : V{}; });
  define<kReals, 2>("_log_loss", Common, []<class V>(V x, V target) {
    const V least = constant<V>(kLeastLog);
    return (target - 1) * at_least(log1p(-x), least) - target * at_least(log(x), least);
  });
  define<kReals, 3>("_log_loss_backward", Common, []<class V>(V grad, V x, V target) {
    return grad * (x - target) / at_least((1 - x) * x, constant<V>(kLeastVariance));
  });
  define<kReals, 3>("_logistic_loss", Common, [](auto x, auto target, auto pos_weight) {
    return (1 - target) * x - ((pos_weight - 1) * target + 1) * log_sigmoid(x);
  });
  define<kReals, 4>("_logistic_loss_backward", Common, [](auto grad, auto x, auto target, auto pos_weight) {
    return grad * (((pos_weight - 1) * target + 1) * sigmoid(x) - pos_weight * target);
  });
}

}  // namespace
}  // namespace penlight::kernels
