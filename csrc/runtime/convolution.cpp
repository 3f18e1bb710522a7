#include "runtime/convolution.h"

#include <cmath>

#include "core/prepared.h"
#include "core/recorder.h"
#include "kernels/conv/channels_last.h"
#include "kernels/conv/pairs.h"
#include "kernels/extensions.h"

namespace penlight::runtime {
namespace {

using namespace kernels::conv;
using kernels::PixelRows;

constexpr int64_t kMostPlanarChannels = 4;  // so few planes are read where they lie
constexpr int64_t kLeastDepthwiseRows = 3;

// A bfloat16 array's rows, of which it has so many, joined in pairs.
Array in_pairs(const Array& array, int64_t rows) {
  const int64_t length = array.numel() / rows;
  const Array pairs = Array::empty({ceil_div(rows, 2), length}, DType::Float32);
  pair_rows(array.contiguous().data<BFloat16>(), rows, length, pairs.data<float>());
  return pairs;
}

// A weight, with the dense float32 copy that it may need made at most once.
class Weight {
 public:
  explicit Weight(const Array& stored, bool is_paired = false) : stored_(stored), is_paired_(is_paired) {}

  bool needs_direct_method(const Plan& plan) {
    return remembered(stored_, {"masked", {}}, [&] { return plan.needs_direct_method(plain()); });
  }

  template <class Result>
  bool run(const Plan& plan, const Array& source, const float* bias, const Result& result) {
    const Prepared ready = prepared_for(plan);
    const auto weights =
        ready ? Weights{.prepared = reinterpret_cast<const float*>(ready->data())} : Weights{plain()};
    return plan.run(source.data<float>(), weights, bias, result);
  }

  const float* plain() {
    if (!dense_) dense_ = is_paired_ ? in_pairs(stored_, stored_.size(0)) : dense_floats(stored_);
    return dense_->data<float>();
  }

 private:
  Prepared prepared_for(const Plan& plan) {
    if (plan.takes_plain_weights() && stored_.dtype == DType::Float32 && stored_.is_contiguous())
      return nullptr;
    Form form{"convolution", {}};
    for (int64_t value : plan.prepared_key()) form.options.push_back(value);
    return prepared(stored_, form, byte_count(plan.prepared_size(), DType::Float32),
                    [&](std::byte* to) { plan.prepare(plain(), reinterpret_cast<float*>(to)); });
  }

  const Array& stored_;
  const bool is_paired_;
  std::optional<Array> dense_;
};

void correlate(Plan plan, const Array& source, Weight weight, const float* bias, const Array& result) {
  if (!plan.is_direct() && weight.needs_direct_method(plan)) plan.use_direct_method();
  if (weight.run(plan, source, bias, result.data<float>())) return;
  // The finite results stay, so that not even their last bits depend on a pixel that they never read.
  plan.use_direct_method();
  const Array direct = Array::empty(result.sizes, DType::Float32);
  weight.run(plan, source, bias, direct.data<float>());
  float* values = result.data<float>();
  std::transform(values, values + result.numel(), direct.data<float>(), values,
                 [](float first, float second) { return std::isfinite(first) ? first : second; });
}

bool is_depthwise(const Shape& shape) { return shape.in_channels == 1 && shape.out_channels == 1; }

// The rows or columns of the padded input that the kernel reads.
int64_t reach(const Shape& shape, int axis) {
  return (shape.output[axis] - 1) * shape.stride[axis] + (shape.kernel[axis] - 1) * shape.dilation[axis] + 1;
}

Array narrowed(Array array, int dim, int64_t start, int64_t length) {
  array.bytes += start * array.strides[dim] * item_size(array.dtype);
  array.sizes[dim] = length;
  return array;
}

Array as_pixel_rows(const Array& images, DType dtype) {
  if (images.dtype == dtype && images.is_channels_last()) return images;
  const Array result = Array::empty(images.sizes, channels_last_strides(images.sizes), dtype);
  copy(result, images);
  return result;
}

// The images in `dtype`, with the padding written out, and for bfloat16 in pairs of channels.
Array with_padding(const Shape& shape, Array images, DType dtype) {
  const int64_t unit = sizeof(float) / item_size(dtype), channels = images.size(1);
  const Dims sizes{images.size(0), round_up(channels, unit), reach(shape, 1), reach(shape, 2)};
  const bool is_planar = unit == 1 && channels <= kMostPlanarChannels && images.stride(1) != 1;
  const bool is_covered =
      !shape.padding[1] && !shape.padding[2] && sizes[2] <= images.size(2) && sizes[3] <= images.size(3);
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(images.bytes) % sizeof(float) == 0 && sizes[1] == channels;
  if (is_covered && is_aligned && images.dtype == dtype && (is_planar || images.is_channels_last()))
    return images;

  Dims spaced = sizes;
  // The taps of one channel would all fall in one set of the cache.
  if (constexpr int64_t kLine = kAlignment / sizeof(float); sizes[1] % (8 * kLine * unit) == 0)
    spaced[1] += kLine * unit;
  const Array result =
      Array::empty(sizes, is_planar ? contiguous_strides(sizes) : channels_last_strides(spaced), dtype);
  Array inside = result;
  if (sizes[1] != channels) {
    std::memset(result.bytes, 0, result.buffer->bytes());
    inside = narrowed(inside, 1, 0, channels);
  }
  for (int dim : {2, 3}) {
    const int64_t before = std::min(shape.padding[dim - 1], sizes[dim]),
                  length = std::min(images.size(dim), sizes[dim] - before);
    float zero = 0;
    for (const Array& margin : {narrowed(inside, dim, 0, before),
                                narrowed(inside, dim, before + length, sizes[dim] - before - length)})
      copy(margin, {{}, nullptr, reinterpret_cast<char*>(&zero), dtype});
    inside = narrowed(inside, dim, before, length);
    images = narrowed(images, dim, 0, length);
  }
  copy(inside, images);
  return result;
}

void run_depthwise(const Convolution& conv, const Array& images, const float* bias, const PixelRows& out) {
  const int64_t taps = volume(conv.shape.kernel), channels = conv.shape.groups;
  const auto sort_by_tap = [&](std::byte* to) {
    Array filters = conv.weight.contiguous();
    static_cast<Geometry&>(filters) = {{taps, channels}, {1, taps}};
    copy({{filters.sizes, {channels, 1}}, nullptr, reinterpret_cast<char*>(to)}, filters);
  };
  const int64_t bytes = byte_count(taps * channels, DType::Float32);
  Prepared ready = prepared(conv.weight, {"depthwise taps", {}}, bytes, sort_by_tap);
  if (!ready) sort_by_tap((ready = std::make_shared<Scratch<std::byte>>(bytes))->data());
  correlate_depthwise(conv.shape, as_pixel_rows(images, images.dtype).bytes,
                      reinterpret_cast<const float*>(ready->data()), bias, out);
}

void run_direct(const Convolution& conv, bool is_paired, const Array& images, const float* bias,
                const PixelRows& out) {
  const DType dtype = is_paired ? DType::BFloat16 : DType::Float32;
  const Filters kind{nullptr, is_paired, is_paired && kernels::has_matrix_tiles()};
  Array dense;
  const auto filters = [&] {
    dense = conv.weight.converted(dtype).contiguous();
    const int64_t channels = dense.size(1);
    if (reinterpret_cast<uintptr_t>(dense.bytes) % sizeof(float) || (is_paired && channels % 2)) {
      Dims sizes = dense.sizes;
      sizes[1] = round_up(channels, is_paired ? 2 : 1);
      const Array whole = Array::zeros(sizes, dtype);
      copy(narrowed(whole, 1, 0, channels), dense);
      dense = whole;
    }
    return Filters{dense.bytes, kind.is_paired, kind.is_tiled};
  };
  const Prepared ready =
      prepared(conv.weight, {"filter panels", {conv.shape.groups, kind.is_paired, kind.is_tiled}},
               byte_count(packed_filters_size(conv.shape, kind), DType::Float32),
               [&](std::byte* to) { pack_filters(conv.shape, filters(), reinterpret_cast<float*>(to)); });
  const Array padded = with_padding(conv.shape, images, dtype);
  const int64_t unit = is_paired ? 2 : 1;
  const PaddedSource source{reinterpret_cast<const float*>(padded.bytes), padded.stride(0) / unit,
                            is_paired ? 1 : padded.stride(1), padded.stride(2) / unit,
                            padded.stride(3) / unit};
  correlate_pixels(conv.shape, source, ready ? kind : filters(),
                   ready ? reinterpret_cast<const float*>(ready->data()) : nullptr, bias, out);
}

bool run_channels_last(const Convolution& conv, bool is_paired, const Array& result,
                       const kernels::Finish* finish, const BlockVisitor* then) {
  if (!finish) {
    const Array planes = Array::empty(result.sizes, DType::Float32);
    conv.run_on_planes(Direction::kForward, planes);
    copy(result, planes);
    return true;
  }
  const PixelRows out{result.bytes, result.dtype == DType::BFloat16, result.size(1), *finish, then};
  const Array offsets = conv.bias ? dense_floats(*conv.bias) : Array{};
  Array images = conv.input;
  if (images.dim() == 3) {
    images.sizes.insert(2, 1);
    images.strides.insert(2, 0);
  }
  if (!is_paired && may_take_winograd(conv.shape)) {
    const Plan plan(conv.shape, Direction::kForward, conv.rounding);
    if (Weight weight(conv.weight); !plan.is_direct() && !weight.needs_direct_method(plan))
      return weight.run(plan, as_pixel_rows(images, DType::Float32), offsets.data<float>(), out);
  }
  is_depthwise(conv.shape) ? run_depthwise(conv, images, offsets.data<float>(), out)
                           : run_direct(conv, is_paired, images, offsets.data<float>(), out);
  return true;
}

Convolution of_inputs(const Shape& shape, Rounding rounding, std::span<const Array> inputs) {
  return {shape, rounding, inputs[0], inputs[1], inputs.size() > 2 ? std::optional(inputs[2]) : std::nullopt};
}

}  // namespace

std::vector<Array> Convolution::inputs() const {
  return bias ? std::vector{input, weight, *bias} : std::vector{input, weight};
}

Array dense_floats(const Array& array) { return array.converted(DType::Float32).contiguous(); }

int64_t Convolution::multiply_adds() const {
  const double count = 1.0 * shape.batch * shape.groups * shape.in_channels * shape.out_channels *
                       volume(shape.output) * volume(shape.kernel);
  return std::min(count, 1e18);
}

void Convolution::run_on_planes(Direction direction, const Array& result) const {
  std::vector<Array> operands = inputs();
  operands.insert(operands.begin(), result);
  const bool may_pair = direction == Direction::kTransposed && input.dtype == DType::BFloat16;
  const Shape counted = may_pair ? paired_for_transposed(shape, rounding).value_or(shape) : shape;
  perform(operands, [shape = counted, rounding = rounding, direction](std::span<const Array> arrays) {
    const Convolution conv = of_inputs(shape, rounding, arrays.subspan(1));
    const Array offsets = conv.bias ? dense_floats(*conv.bias) : Array{};
    const Array source = shape.is_paired ? in_pairs(conv.input, conv.input.size(0) * conv.input.size(1))
                                         : dense_floats(conv.input);
    correlate(Plan(shape, direction, rounding), source, Weight(conv.weight, shape.is_paired),
              offsets.data<float>(), arrays[0]);
  });
}

void Convolution::weight_gradient(const Array& gradient, const Array& result) const {
  const Shape counted =
      input.dtype == DType::BFloat16 ? paired_for_weight_gradient(shape, rounding).value_or(shape) : shape;
  const auto floats = [&](const Array& images) {
    return counted.is_paired ? in_pairs(images, shape.batch) : dense_floats(images);
  };
  kernels::conv::weight_gradient(counted, rounding, floats(input).data<float>(),
                                 floats(gradient).data<float>(), result.data<float>());
}

bool Convolution::suits_channels_last() const {
  if (input.dim() > 4 || (input.dtype != DType::Float32 && input.dtype != DType::BFloat16)) return false;
  if (is_depthwise(shape))
    return shape.groups >= kLeastLaneChannels && shape.output[1] >= kLeastDepthwiseRows;
  // The padding is written out, so there must not be much more of it than of the images.
  const auto is_moderate = [&](int axis) { return reach(shape, axis) <= 2 * shape.input[axis] + 16; };
  return shape.out_channels >= kLeastLaneChannels && is_moderate(1) && is_moderate(2);
}

bool Convolution::is_paired() const {
  return input.dtype == DType::BFloat16 && kernels::has_bfloat16_dots() && suits_channels_last() &&
         !is_depthwise(shape) && (shape.groups == 1 || shape.in_channels % 2 == 0);
}

Head Convolution::channels_last_head() const {
  Head head{inputs(), 1, multiply_adds(), true};
  head.run = [shape = shape, rounding = rounding, paired = is_paired()](
                 std::span<const Array> inputs, const Array& result, const kernels::Finish* finish,
                 const BlockVisitor* then) {
    return run_channels_last(of_inputs(shape, rounding, inputs), paired, result, finish, then);
  };
  return head;
}

}  // namespace penlight::runtime
