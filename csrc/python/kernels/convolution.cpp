// Binds the three convolution primitives. Half types are computed in float32 and rounded once.
#include <algorithm>
#include <cmath>

#include "core/prepared.h"
#include "kernels/conv/conv.h"
#include "python/bind.h"

namespace penlight {
namespace {

using kernels::conv::Direction;
using kernels::conv::Extents;
using kernels::conv::Plan;
using kernels::conv::Rounding;
using kernels::conv::Shape;
using kernels::conv::Weights;

// With strides, paddings and dilations below this, no offset in a kernel overflows.
constexpr int64_t kStepLimit = int64_t{1} << 24;

std::atomic<Rounding> rounding = Rounding::kLocal;

bool all_within(const Dims& values, int64_t least, int64_t limit = INT64_MAX) {
  return std::all_of(values.begin(), values.end(),
                     [&](int64_t value) { return least <= value && value < limit; });
}

// The last `rank` of `values`, after as many of `filler` as make three.
Extents last_axes(const Dims& values, int rank, int64_t filler) {
  Extents extents{filler, filler, filler};
  std::copy(values.end() - rank, values.end(), extents.end() - rank);
  return extents;
}

Dims joined(int64_t first, int64_t second, const Dims& rest) {
  Dims sizes{first, second};
  for (int64_t size : rest) sizes.push_back(size);
  return sizes;
}

// The convolution that has these sizes, if there is one and it is not empty.
std::optional<Shape> shape_of(const Dims& input, const Dims& weight, const Dims& output, const Dims& stride,
                              const Dims& padding, const Dims& dilation, int64_t groups) {
  const int rank = stride.size();
  if (rank < 1 || rank > 3 || padding.size() != rank || dilation.size() != rank) return std::nullopt;
  for (const Dims* sizes : {&input, &weight, &output}) {
    if (sizes->size() != rank + 2 || !all_within(*sizes, 1)) return std::nullopt;
    check_sizes(*sizes);
  }
  const bool steps_fit = all_within(stride, 1, kStepLimit) && all_within(padding, 0, kStepLimit) &&
                         all_within(dilation, 1, kStepLimit);
  const bool channels_fit = groups >= 1 && input[1] % groups == 0 && input[1] / groups == weight[1] &&
                            output[1] == weight[0] && weight[0] % groups == 0;
  if (!steps_fit || !channels_fit || input[0] != output[0]) return std::nullopt;
  return Shape{.batch = input[0],
               .groups = groups,
               .in_channels = weight[1],
               .out_channels = weight[0] / groups,
               .input = last_axes(input, rank, 1),
               .output = last_axes(output, rank, 1),
               .kernel = last_axes(weight, rank, 1),
               .stride = last_axes(stride, rank, 1),
               .padding = last_axes(padding, rank, 0),
               .dilation = last_axes(dilation, rank, 1)};
}

int64_t multiply_adds(const Shape& shape) {
  const double count = 1.0 * shape.batch * shape.groups * shape.in_channels * shape.out_channels *
                       kernels::conv::volume(shape.output) * kernels::conv::volume(shape.kernel);
  return std::min(count, 1e18);
}

Array dense_floats(const Array& array) { return array.converted(DType::Float32).contiguous(); }

Array as_result(const Array& floats, DType dtype, bool channels_last) {
  if (!channels_last) return floats.converted(dtype);
  Dims strides = floats.strides;
  int64_t step = floats.size(1);
  strides[1] = 1;
  for (int dim = floats.dim() - 1; dim >= 2; step *= floats.size(dim--)) strides[dim] = step;
  strides[0] = step;
  const Array result = Array::empty(floats.sizes, strides, dtype);
  copy(result, floats);
  return result;
}

// A weight, with the dense float32 copy that it may need made at most once.
class Weight {
 public:
  explicit Weight(const Array& stored) : stored_(stored) {}

  bool needs_direct_method(const Plan& plan) {
    return remembered(stored_, {"masked", {}}, [&] { return plan.needs_direct_method(plain()); });
  }

  bool run(const Plan& plan, const Array& source, const float* bias, const Array& result) {
    const Prepared ready = prepared_for(plan);
    const auto weights =
        ready ? Weights{.prepared = reinterpret_cast<const float*>(ready->data())} : Weights{plain()};
    return plan.run(source.data<float>(), weights, bias, result.data<float>());
  }

 private:
  const float* plain() {
    if (!dense_) dense_ = dense_floats(stored_);
    return dense_->data<float>();
  }

  Prepared prepared_for(const Plan& plan) {
    if (plan.takes_plain_weights() && stored_.dtype == DType::Float32 && stored_.is_contiguous())
      return nullptr;
    Form form{"convolution", {}};
    for (int64_t value : plan.prepared_key()) form.options.push_back(value);
    return prepared(stored_, form, byte_count(plan.prepared_size(), DType::Float32),
                    [&](std::byte* to) { plan.prepare(plain(), reinterpret_cast<float*>(to)); });
  }

  const Array& stored_;
  std::optional<Array> dense_;
};

void correlate(Plan plan, const Array& source, Weight weight, const float* bias, const Array& result) {
  if (!plan.is_direct() && weight.needs_direct_method(plan)) plan.use_direct_method();
  if (weight.run(plan, source, bias, result)) return;
  // The finite results stay, so that not even their last bits depend on a pixel that they never read.
  plan.use_direct_method();
  const Array direct = Array::empty(result.sizes, DType::Float32);
  weight.run(plan, source, bias, direct);
  float* values = result.data<float>();
  std::transform(values, values + result.numel(), direct.data<float>(), values,
                 [](float first, float second) { return std::isfinite(first) ? first : second; });
}

template <Direction kDirection>
Maybe<Array> convolve(const Array& input, const Array& weight, const std::optional<Array>& bias,
                      const Dims& size, const Dims& stride, const Dims& padding, const Dims& dilation,
                      int64_t groups, bool channels_last) {
  constexpr bool kForward = kDirection == Direction::kForward;
  if (input.dim() < 3 || weight.dim() < 3 || weight.dtype != input.dtype) return kDeclined;
  int64_t channels = weight.size(0);
  if (!kForward && __builtin_mul_overflow(weight.size(1), groups, &channels)) return kDeclined;
  if (bias && (bias->dtype != input.dtype || bias->sizes != Dims{channels})) return kDeclined;
  const Dims sizes = joined(input.size(0), channels, size);
  const std::optional<Shape> shape =
      shape_of(kForward ? input.sizes : sizes, weight.sizes, kForward ? sizes : input.sizes, stride, padding,
               dilation, groups);
  if (!shape) return kDeclined;

  const ReleaseGil unlocked(multiply_adds(*shape));
  const Array result = Array::empty(sizes, DType::Float32), source = dense_floats(input);
  const Array offsets = bias ? dense_floats(*bias) : Array{};
  correlate(Plan(*shape, kDirection, rounding), source, Weight(weight), offsets.data<float>(), result);
  return as_result(result, input.dtype, channels_last);
}

Maybe<Array> weight_gradient(const Array& input, const Array& gradient, const Dims& size, const Dims& stride,
                             const Dims& padding, const Dims& dilation, int64_t groups, bool channels_last) {
  if (input.dim() < 3 || gradient.dim() < 3 || gradient.dtype != input.dtype || groups < 1) return kDeclined;
  const Dims sizes = joined(gradient.size(1), input.size(1) / groups, size);
  const std::optional<Shape> shape =
      shape_of(input.sizes, sizes, gradient.sizes, stride, padding, dilation, groups);
  if (!shape) return kDeclined;

  const ReleaseGil unlocked(multiply_adds(*shape));
  const Array result = Array::empty(sizes, DType::Float32);
  kernels::conv::weight_gradient(*shape, rounding, dense_floats(input).data<float>(),
                                 dense_floats(gradient).data<float>(), result.data<float>());
  return as_result(result, input.dtype, channels_last);
}

const Bindings bindings{
    bind<convolve<Direction::kForward>>("conv_forward"),
    bind<convolve<Direction::kTransposed>>("conv_transposed"),
    bind<weight_gradient>("conv_weight_gradient"),
    bind<[](bool tiled) { rounding = tiled ? Rounding::kTiled : Rounding::kLocal; }>("allow_tiled_rounding"),
};

}  // namespace
}  // namespace penlight
