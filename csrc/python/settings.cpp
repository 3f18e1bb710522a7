// The switches that Python flips, and small facts that it asks of the core.
#include "core/system.h"
#include "core/thread_pool.h"
#include "platform/name.h"
#include "python/bind.h"

namespace penlight {
namespace {

template <bool ThreadState::* kFlag>
bool get() {
  return thread_state.*kFlag;
}

// Returns the value from before.
template <bool ThreadState::* kFlag>
bool set(bool value) {
  return std::exchange(thread_state.*kFlag, value);
}

DType result_type(const std::vector<PyObject*>& operands) {
  Promotion promotion;
  for (PyObject* operand : operands) add_operand(promotion, operand);
  return promotion.result();
}

Dims broadcast(const std::vector<Dims>& shapes) {
  Dims shape;
  for (const Dims& next : shapes) {
    const std::optional<Dims> joint = broadcast_shapes(shape, next);
    if (!joint)
      fail("shapes ", shape, " and ", next, " do not broadcast: from the right, sizes must be equal or 1");
    shape = *joint;
  }
  check_sizes(shape);
  return shape;
}

const Bindings bindings{
    bind<get<&ThreadState::grad_enabled>>("is_grad_enabled"),
    bind<set<&ThreadState::grad_enabled>>("set_grad_enabled"),
    bind<get<&ThreadState::inference>>("is_inference_mode_enabled"),
    bind<set<&ThreadState::inference>>("set_inference_mode"),
    bind<set<&ThreadState::subclass_overrides>>("set_subclass_overrides"),
    bind<[] { return default_dtype; }>("get_default_dtype"),
    bind<[](DType dtype) { default_dtype = dtype; }>("set_default_dtype"),
    bind<thread_count>("get_num_threads"),
    bind<[](int64_t count) { set_thread_count(std::clamp<int64_t>(count, 1, INT_MAX)); }>("set_num_threads"),
    bind<[] { return checked(PyUnicode_FromString(platform::name())); }>("platform_name"),
    bind<set_quotas>("set_quotas"),
    bind<empty_cache>("empty_cache"),
    bind<result_type>("result_type"),
    bind<promote_types>("promote_types"),
    bind<broadcast>("broadcast_shapes"),
    bind<[](int64_t dim, int64_t rank) { return wrap_dim(dim, rank); }>("wrap_dim"),
};

}  // namespace
}  // namespace penlight
