// Binds the three convolution primitives. Half types are computed in float32 and rounded once.
#include "runtime/convolution.h"

#include <algorithm>

#include "python/deferral.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::conv::Direction;
using kernels::conv::Extents;
using kernels::conv::Rounding;
using kernels::conv::Shape;
using runtime::Convolution;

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

Array as_result(const Array& floats, DType dtype, bool channels_last) {
  if (!channels_last) return floats.converted(dtype);
  const Array result = Array::empty(floats.sizes, channels_last_strides(floats.sizes), dtype);
  copy(result, floats);
  return result;
}

// `size` is that of the result's pixels. With `is_inference` the layers that follow may well keep to
// channels-last.
template <Direction kDirection>
Maybe<Ref<Tensor>> convolve_any(const TensorData input, const Array& weight, const std::optional<Array>& bias,
                                const Dims& size, const Dims& stride, const Dims& padding,
                                const Dims& dilation, int64_t groups, bool channels_last, bool is_inference) {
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

  Convolution conv{*shape, rounding, as_deferred(input), weight, bias};
  if (kForward && conv.suits_channels_last() &&
      (channels_last || (is_inference && is_fusing) || conv.is_paired())) {
    const Geometry result{sizes, channels_last_strides(sizes)};
    // An image from NumPy is small beside its first layer's result, and a copy lets that layer wait.
    if (is_fusing && conv.input.buffer->is_exposed() && 2 * conv.input.numel() <= result.numel()) {
      const Array images = Array::empty(input.sizes, input.dtype);
      copy(images, conv.input);
      conv.input = images;
    }
    return defer_head(conv.channels_last_head(), result, input.dtype,
                      channels_last ? result.strides : contiguous_strides(sizes));
  }
  await_values(conv.input);
  Array result = Array::empty(sizes, DType::Float32);
  {
    const ReleaseGil unlocked(conv.multiply_adds());
    conv.run_on_planes(kDirection, result);
    result = as_result(result, input.dtype, channels_last);
  }
  return new_tensor(result);
}

template <Direction kDirection>
Maybe<Ref<Tensor>> convolve(Tensor* input, const Array& weight, const std::optional<Array>& bias,
                            const Dims& size, const Dims& stride, const Dims& padding, const Dims& dilation,
                            int64_t groups, bool channels_last) {
  return convolve_any<kDirection>(*input, weight, bias, size, stride, padding, dilation, groups,
                                  channels_last, false);
}

// The usual calls of conv2d that need no gradient.
Maybe<Ref<Tensor>> conv2d(Tensor* input, const Array& weight, const std::optional<Array>& bias, Dims stride,
                          PyObject* given_padding, Dims dilation, int64_t groups) {
  constexpr int64_t kLongRow = 16;  // the definition sums a kernel that spans such rows in another order
  const auto is_int = [](PyObject* item) { return PyLong_CheckExact(item); };
  if (!PyTuple_Check(given_padding) || !std::ranges::all_of(items(given_padding), is_int)) return kDeclined;
  Dims padding = from_python(given_padding, As<Dims>{}), size(2);
  if (input->dim() != 4 || weight.dim() != 4 || weight.size(3) >= kLongRow) return kDeclined;
  for (Dims* values : {&stride, &padding, &dilation}) {
    if (values->size() == 1) values->push_back((*values)[0]);
    if (values->size() != 2 || !all_within(*values, values == &padding ? 0 : 1, kStepLimit)) return kDeclined;
  }
  if (!all_within(input->sizes, 1, INT32_MAX) || !all_within(weight.sizes, 1, INT32_MAX)) return kDeclined;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t room =
        input->size(axis + 2) + 2 * padding[axis] - dilation[axis] * (weight.size(axis + 2) - 1) - 1;
    if (room < 0) return kDeclined;
    size[axis] = room / stride[axis] + 1;
  }
  const bool channels_last = input->is_in_channels_last_order() || weight.is_in_channels_last_order();
  return convolve_any<Direction::kForward>(*input, weight, bias, size, stride, padding, dilation, groups,
                                           channels_last, true);
}

Maybe<Array> weight_gradient(const Array& input, const Array& gradient, const Dims& size, const Dims& stride,
                             const Dims& padding, const Dims& dilation, int64_t groups, bool channels_last) {
  if (input.dim() < 3 || gradient.dim() < 3 || gradient.dtype != input.dtype || groups < 1) return kDeclined;
  const Dims sizes = joined(gradient.size(1), input.size(1) / groups, size);
  const std::optional<Shape> shape =
      shape_of(input.sizes, sizes, gradient.sizes, stride, padding, dilation, groups);
  if (!shape) return kDeclined;

  const Convolution conv{*shape, rounding, input};
  const ReleaseGil unlocked(conv.multiply_adds());
  const Array result = Array::empty(sizes, DType::Float32);
  conv.weight_gradient(gradient, result);
  return as_result(result, input.dtype, channels_last);
}

const Bindings bindings{
    bind_vouched<convolve<Direction::kForward>>("conv_forward"),
    bind_vouched<convolve<Direction::kTransposed>>("conv_transposed"),
    bind_vouched<conv2d>("conv2d"),
    bind<weight_gradient>("conv_weight_gradient"),
    bind<[](bool tiled) { rounding = tiled ? Rounding::kTiled : Rounding::kLocal; }>("allow_tiled_rounding"),
};

}  // namespace
}  // namespace penlight
