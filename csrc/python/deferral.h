// Fusion in eager code. A large op checks its arguments and allocates its result, but leaves the work in a
// *window*. The elementwise ops that use that result join the window, and anything else that needs a value
// from it, or would change one of its inputs, runs it first. One window is open at a time.
// When the next head closes it, a worker starts on it while Python goes on.
//
// A storage may also *keep* its values in a kernel's own order, until someone else reads them.
#pragma once

#include "python/bind.h"
#include "runtime/recipe.h"

namespace penlight {

// A smaller result stays in the cache anyway, so a window would only cost time.
constexpr int64_t kLeastDeferredElements = 1 << 13;

inline bool is_fusing = true;

inline bool is_unsettled(const TensorData& tensor) { return tensor.storage->is_unsettled(); }

// Runs every window.
void finish_deferred_work();

// For a tensor that is being freed. An op whose result nobody used still runs, so that timing it is honest.
void note_last_use(const Buffer& buffer) noexcept;

// The values, in whichever order they are kept.
Array as_kept(const TensorData& tensor);

// The same in two steps: where they are or will be, which is all that a head needs, and then the wait.
Array as_deferred(const TensorData& tensor);
void await_values(const Array& array);

// A parameter for a kernel whose result does not follow its operand's layout.
struct AsKept : Array {};
inline AsKept from_python(PyObject* object, As<AsKept>) { return {as_kept(expect_tensor(object))}; }

// A tensor with these strides, whose storage keeps the order that `values` has.
Ref<Tensor> new_kept_tensor(const Array& values, const Dims& strides);

// The head writes a result in `order`, now or later. The tensor has `strides`.
Ref<Tensor> defer_head(runtime::Head head, const Geometry& order, DType dtype, const Dims& strides);

struct Elementwise {
  struct Operand {
    std::optional<TensorData> tensor;
    float constant = 0;  // if there is no tensor
  };

  const kernels::PointwiseKernel& kernel;
  std::array<double, 4> options;
  std::array<Operand, runtime::Step::kMostOperands> operands;
  Geometry geometry;  // of the result
  DType dtype;
};

// Whether an op on this tensor could gain from defer_step().
inline bool invites_deferral(const TensorData& tensor) {
  return is_unsettled(tensor) || tensor.numel() >= kLeastDeferredElements;
}

// These give null, or false, if the caller is to run the op itself. The second writes to the first operand.
Ref<Tensor> defer_step(const Elementwise& step);
bool defer_step_in_place(const Elementwise& step);

}  // namespace penlight
