// Optimizer steps. Each takes the parameters, their gradients, and then a list for each entry of their state.
// It returns False, with nothing changed, unless it can update all of them where they lie.
#include "kernels/optimizers.h"

#include <array>

#include "python/bind.h"

namespace penlight {
namespace {

using kernels::Update;

struct Extent {
  const char *begin, *end;
  bool written;
};

bool writes_overlap(std::vector<Extent>& extents) {
  std::ranges::sort(extents, {}, &Extent::begin);
  const char *used_to = nullptr, *written_to = nullptr;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.written ? used_to : written_to)) return true;
    used_to = std::max(used_to, extent.end);
    if (extent.written) written_to = std::max(written_to, extent.end);
  }
  return false;
}

// The memory of the tensors of one step, held while the GIL is released.
class Claims {
 public:
  explicit Claims(size_t count) {
    buffers_.reserve(count);
    extents_.reserve(count);
    written_.reserve(count);
  }

  // The tensor's elements; null if the kernel cannot use them alongside those of `like`.
  float* claim(Tensor& tensor, const Geometry& like, bool written) {
    if (tensor.dtype != DType::Float32 || !tensor.is_cpu() || tensor.lazy) return nullptr;
    if (tensor.sizes != like.sizes || !tensor.same_layout(like)) return nullptr;
    if (written) {
      tensor.prepare_write();
      written_.push_back(hold(&tensor));
    }
    Array array = tensor.raw();
    if (array.numel())
      extents_.push_back({array.bytes, array.bytes + array.numel() * sizeof(float), written});
    buffers_.push_back(std::move(array.buffer));
    return array.data<float>();
  }

  bool conflict() { return writes_overlap(extents_); }

  void mark_written() const {
    for (const Ref<Tensor>& tensor : written_) tensor->mark_written();
  }

 private:
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<Extent> extents_;
  std::vector<Ref<Tensor>> written_;
};

using Operands = std::vector<std::vector<Tensor*>>;
// Which of the kernel's buffers are in use. Their lists come in this order, after that of the step counts.
using Used = std::array<bool, kernels::kMostOptimizerBuffers>;

template <class Rule>
bool step(const Operands& operands, const kernels::Descent& descent, const Rule& rule, Used used) {
  constexpr bool kCountsSteps = !std::is_same_v<Rule, kernels::Sgd>;
  const size_t lists = 2 + kCountsSteps + std::ranges::count(used, true);
  if (operands.size() != lists) fail("expected ", lists, " lists of tensors, but got ", operands.size());
  const size_t count = operands[0].size();
  for (const auto& list : operands) {
    if (list.size() != count) fail("expected ", count, " tensors in every list, but one has ", list.size());
  }

  Claims claims(count * lists);
  std::vector<Update> updates(count);
  std::vector<float*> steps(kCountsSteps ? count : 0);
  int64_t elements = 0;
  for (size_t at = 0; at < count; ++at) {
    Tensor& parameter = *operands[0][at];
    Update& update = updates[at];
    if (!parameter.is_dense()) return false;
    if (!(update.parameter = claims.claim(parameter, parameter, true))) return false;
    if (!(update.gradient = claims.claim(*operands[1][at], parameter, false))) return false;
    size_t list = 2;
    if (kCountsSteps) {
      if (!(steps[at] = claims.claim(*operands[list++][at], Geometry{}, true))) return false;
      update.step = *steps[at] + 1;
    }
    for (size_t slot = 0; slot < used.size(); ++slot) {
      if (!used[slot]) continue;
      if (!(update.buffers[slot] = claims.claim(*operands[list++][at], parameter, true))) return false;
    }
    elements += update.count = parameter.numel();
  }
  if (claims.conflict()) return false;

  {
    ReleaseGil released(elements);
    kernels::optimizer_step<Rule>(updates, descent, rule);
  }
  for (float* step_count : steps) ++*step_count;
  claims.mark_written();
  return true;
}

// The operands come last: they are borrowed, and converting a number can run Python code.

bool sgd_step(double rate, double decay, bool maximize, double momentum, double dampening, bool nesterov,
              const Operands& operands) {
  return step(operands, {rate, decay, maximize}, kernels::Sgd{momentum, dampening, nesterov},
              {momentum != 0});
}

bool adam_step(double rate, double decay, bool maximize, double beta1, double beta2, double epsilon,
               bool decoupled, bool amsgrad, const Operands& operands) {
  const kernels::Adam rule{beta1, beta2, epsilon, decoupled};
  return step(operands, {rate, decay, maximize}, rule, {true, true, amsgrad});
}

bool rmsprop_step(double rate, double decay, bool maximize, double alpha, double epsilon, double momentum,
                  bool centered, const Operands& operands) {
  const kernels::RmsProp rule{alpha, epsilon, momentum};
  return step(operands, {rate, decay, maximize}, rule, {true, momentum > 0, centered});
}

bool adagrad_step(double rate, double decay, bool maximize, double rate_decay, double epsilon,
                  const Operands& operands) {
  return step(operands, {rate, decay, maximize}, kernels::Adagrad{rate_decay, epsilon}, {true});
}

bool adadelta_step(double rate, double decay, bool maximize, double rho, double epsilon,
                   const Operands& operands) {
  return step(operands, {rate, decay, maximize}, kernels::Adadelta{rho, epsilon}, {true, true});
}

const Bindings bindings{{
    bind<sgd_step>("sgd_step"),
    bind<adam_step>("adam_step"),
    bind<rmsprop_step>("rmsprop_step"),
    bind<adagrad_step>("adagrad_step"),
    bind<adadelta_step>("adadelta_step"),
}};

}  // namespace
}  // namespace penlight
