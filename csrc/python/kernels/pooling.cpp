// Each function takes the shape of its result, and the six numbers of a PoolAxis for rows and for columns.
#include "kernels/pooling.h"

#include "python/bind.h"
#include "python/deferral.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::kPoolLimit;
using kernels::PoolAxis;
using kernels::Pooling;

std::optional<PoolAxis> to_axis(const Dims& numbers) {
  const auto in_range = [](int64_t number) { return number >= 0 && number < kPoolLimit; };
  if (numbers.size() != 6 || !std::ranges::all_of(numbers, in_range)) return std::nullopt;
  const PoolAxis axis{numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
  const int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation;
  if (std::min({axis.input, axis.output, axis.kernel, axis.stride, axis.dilation}) == 0 ||
      reach >= kPoolLimit) {
    return std::nullopt;
  }
  return axis;
}

// Nothing unless the kernels can pool `inputs` elements into `outputs` with these axes.
std::optional<Pooling> to_pooling(int64_t inputs, int64_t outputs, const Dims& row_axis,
                                  const Dims& column_axis) {
  const std::optional<PoolAxis> rows = to_axis(row_axis), columns = to_axis(column_axis);
  if (!rows || !columns) return std::nullopt;
  const int64_t from = rows->input * columns->input, to = rows->output * columns->output;
  if (from >= kPoolLimit || inputs % from || outputs % to || inputs / from != outputs / to)
    return std::nullopt;
  return Pooling{inputs / from, *rows, *columns};
}

bool is_undilated(const std::optional<Pooling>& pooling) {
  return pooling && pooling->rows.dilation == 1 && pooling->columns.dilation == 1;
}

Maybe<std::tuple<Array, std::optional<Array>>> max_pool(const Dense& input, const Dims& shape,
                                                        const Dims& rows, const Dims& columns,
                                                        bool with_positions) {
  const Array output = Array::empty(shape, DType::Float32);
  const std::optional<Pooling> pooling = to_pooling(input.numel(), output.numel(), rows, columns);
  if (!pooling) return kDeclined;
  std::optional<Array> positions;
  if (with_positions) positions = Array::empty(shape, DType::Int32);
  const ReleaseGil unlocked(input.numel());
  kernels::max_pool(*pooling, input.data<float>(), output.data<float>(),
                    positions ? positions->data<int32_t>() : nullptr);
  return std::tuple{output, positions};
}

// Declines an input whose values are not kept channels-last.
Maybe<Ref<Tensor>> max_pool_pixels(Tensor* tensor, const Dims& shape, const Dims& rows, const Dims& columns) {
  if (tensor->dim() != 4 || shape.size() != 4 || !is_unsettled(*tensor)) return kDeclined;
  const Array input = as_kept(*tensor);
  check_sizes(shape);
  std::optional<Pooling> pooling = to_pooling(input.numel(), product(shape), rows, columns);
  if (!pooling || !input.is_channels_last() || input.sizes != Dims{shape[0], shape[1], rows[0], columns[0]})
    return kDeclined;
  pooling->planes = shape[0];
  const Array output = Array::empty(shape, channels_last_strides(shape), DType::Float32);
  {
    const ReleaseGil unlocked(input.numel());
    perform({{output, input}}, [pooling = *pooling](std::span<const Array> arrays) {
      kernels::max_pool_pixels(pooling, arrays[0].size(1), arrays[1].data<float>(), arrays[0].data<float>());
    });
  }
  return new_kept_tensor(output, contiguous_strides(shape));
}

Array max_pool_backward(const Dense& grad, const Dense& positions, const Dims& shape, const Dims& rows,
                        const Dims& columns) {
  const Array result = Array::empty(shape, DType::Float32);
  const std::optional<Pooling> pooling = to_pooling(result.numel(), grad.numel(), rows, columns);
  if (!pooling || positions.numel() != grad.numel())
    fail("max_pool_backward: the shapes do not fit together");
  const ReleaseGil unlocked(result.numel());
  kernels::max_pool_backward(*pooling, grad.data<float>(), positions.data<int32_t>(), result.data<float>());
  return result;
}

Maybe<Array> average_pool(const AsKept& given, const Dims& shape, const Dims& rows, const Dims& columns,
                          int64_t divisor, bool counts_padding) {
  const Array output = Array::empty(shape, DType::Float32);
  const std::optional<Pooling> pooling = to_pooling(given.numel(), output.numel(), rows, columns);
  if (!is_undilated(pooling)) return kDeclined;
  const ReleaseGil unlocked(given.numel());
  const Array input = given.contiguous();
  kernels::average_pool(*pooling, {divisor, counts_padding}, input.data<float>(), output.data<float>());
  return output;
}

Array average_pool_backward(const Dense& grad, const Dims& shape, const Dims& rows, const Dims& columns,
                            int64_t divisor, bool counts_padding) {
  const Array result = Array::empty(shape, DType::Float32);
  const std::optional<Pooling> pooling = to_pooling(result.numel(), grad.numel(), rows, columns);
  if (!is_undilated(pooling)) fail("average_pool_backward: the shapes do not fit together");
  const ReleaseGil unlocked(result.numel());
  kernels::average_pool_backward(*pooling, {divisor, counts_padding}, grad.data<float>(),
                                 result.data<float>());
  return result;
}

const Bindings bindings{bind_taped<max_pool>("max_pool"), bind_vouched<max_pool_pixels>("max_pool_pixels"),
                        bind<max_pool_backward>("max_pool_backward"),
                        bind_taped<average_pool>("average_pool"),
                        bind<average_pool_backward>("average_pool_backward")};

}  // namespace
}  // namespace penlight
