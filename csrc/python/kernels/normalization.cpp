// Normalisation layers. The forward kernels decline what is empty, wrong or too large for their sums. Those
// for training also return the moments: one tensor, with a row of means and a row of scales.
#include "kernels/normalization.h"

#include <cmath>
#include <limits>

#include "core/tiles.h"
#include "python/deferral.h"
#include "python/kernels/reducing.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::ChannelShape;
using Parameter = std::optional<Dense>;
using WithMoments = Maybe<std::tuple<Array, std::optional<Array>>>;
using Needs = std::vector<bool>;

bool fits(const Parameter& parameter, const Dims& sizes, DType dtype) {
  return !parameter || (parameter->sizes == sizes && parameter->dtype == dtype);
}

template <class T>
kernels::Affine<T> affine(const Parameter& weight, const Parameter& bias) {
  return {data_or_null<T>(weight), data_or_null<T>(bias)};
}

template <class T>
kernels::Moments<T> rows_of(const Array& moments) {
  return {moments.data<T>(), moments.data<T>() + moments.sizes[1]};
}

Maybe<Array> without_moments(const WithMoments& result) {
  if (!result.value) return kDeclined;
  return std::get<0>(*result.value);
}

// The gradients of the input, the weight and the bias, as far as they are needed.
class Gradients {
 public:
  Gradients(const Array& input, const Dims& parameter_sizes, const Needs& needs) : arrays_(needs.size()) {
    for (size_t at = 0; at < needs.size(); ++at) {
      if (!needs[at]) continue;
      arrays_[at] = at ? Array::empty(parameter_sizes, input.dtype)
                       : Array::empty(input.sizes, input.strides, input.dtype);
    }
  }
  template <class T>
  kernels::NormGradients<T> pointers() const {
    const auto pointer = [&](size_t at) {
      return at < arrays_.size() && arrays_[at] ? arrays_[at]->data<T>() : nullptr;
    };
    return {pointer(0), pointer(1), pointer(2)};
  }
  using Arrays = std::vector<std::optional<Array>>;
  const Arrays& arrays() const { return arrays_; }

 private:
  Arrays arrays_;
};

void require_match(bool matches) {
  if (!matches)
    fail("a normalisation's backward pass needs the operands and the moments of its forward pass");
}

bool ends_with(const Array& input, const Dims& shape) {
  return !shape.empty() && shape.size() <= input.dim() && input.numel() > 0 &&
         std::equal(shape.begin(), shape.end(), input.sizes.end() - shape.size());
}

// Widens a few rows at a time. The parameters may be float32.
WithMoments half_row_norm(const Dense& input, const Dims& shape, const Parameter& weight,
                          const Parameter& bias, double eps, bool centred) {
  constexpr int64_t kGrain = 1 << 12, kGrainsPerChunk = 4;
  const auto both_fit = [&](DType type) { return fits(weight, shape, type) && fits(bias, shape, type); };
  if (!ends_with(input, shape) || !(both_fit(input.dtype) || both_fit(DType::Float32))) return kDeclined;
  const int64_t length = product(shape), step = ceil_div(kGrain, length);
  const Array result = Array::empty(input.sizes, input.dtype);
  const Array scale = weight ? weight->converted(DType::Float32) : Array{},
              shift = bias ? bias->converted(DType::Float32) : Array{};
  ReleaseGil released(input.numel());
  parallel_for(input.numel() / length, step * kGrainsPerChunk, [&](int64_t begin, int64_t end) {
    const Scratch<float> floats(2 * step * length);
    float *const from = floats.data(), *const to = from + step * length;
    const auto wide = [](float* start) {
      return kernels::Patch{reinterpret_cast<char*>(start), DType::Float32, 0, sizeof(float)};
    };
    for (int64_t row = begin; row < end; row += step) {
      const int64_t rows = std::min(step, end - row);
      const auto narrow = [&](const Array& array) {
        return kernels::Patch{array.bytes + 2 * row * length, array.dtype, 0, 2};
      };
      kernels::copy_tile(wide(from), narrow(input), 1, rows * length);
      kernels::row_norm<float>({rows, length, centred}, from, {scale.data<float>(), shift.data<float>()}, eps,
                               to, {});
      kernels::copy_tile(narrow(result), wide(to), 1, rows * length);
    }
  });
  return std::tuple{result, std::optional<Array>{}};
}

WithMoments row_norm(const Dense& input, const Dims& shape, const Parameter& weight, const Parameter& bias,
                     double eps, bool centred, bool keep_moments) {
  if (input.dtype != DType::Float32 && input.dtype != DType::Float64) {
    if (keep_moments || !is_single_or_half(input.dtype)) return kDeclined;
    return half_row_norm(input, shape, weight, bias, eps, centred);
  }
  if (!ends_with(input, shape) || !fits(weight, shape, input.dtype) || !fits(bias, shape, input.dtype))
    return kDeclined;
  const int64_t length = product(shape), rows = input.numel() / length;
  const Array result = Array::empty(input.sizes, input.dtype);
  std::optional<Array> moments;
  if (keep_moments) moments = Array::empty({2, rows}, input.dtype);
  ReleaseGil released(input.numel());
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::row_norm<T>({rows, length, centred}, input.data<T>(), affine<T>(weight, bias), eps,
                         result.data<T>(), moments ? rows_of<T>(*moments) : kernels::Moments<T>{});
  });
  return std::tuple{result, moments};
}

template <bool kKeep>
auto layer_norm(const Dense& input, const Dims& shape, const Parameter& weight, const Parameter& bias,
                double eps) {
  const WithMoments result = row_norm(input, shape, weight, bias, eps, true, kKeep);
  if constexpr (kKeep)
    return result;
  else
    return without_moments(result);
}

template <bool kKeep>
auto rms_norm(const Dense& input, const Dims& shape, const Parameter& weight, std::optional<double> eps) {
  const double precision = input.dtype == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                         : std::numeric_limits<float>::epsilon();
  const WithMoments result = row_norm(input, shape, weight, {}, eps.value_or(precision), false, kKeep);
  if constexpr (kKeep)
    return result;
  else
    return without_moments(result);
}

Gradients::Arrays row_norm_backward(const Dense& grad, const Dense& input, const Dims& shape,
                                    const Parameter& weight, const Dense& moments, bool centred,
                                    const Needs& needs) {
  require_match(ends_with(input, shape) && grad.sizes == input.sizes && fits(weight, shape, input.dtype));
  const int64_t length = product(shape), rows = input.numel() / length;
  require_match(moments.sizes == Dims{2, rows});
  const Gradients gradients(input, shape, needs);
  ReleaseGil released(input.numel());
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::row_norm_backward<T>({rows, length, centred}, grad.data<T>(), input.data<T>(),
                                  data_or_null<T>(weight), rows_of<const T>(moments),
                                  gradients.pointers<T>());
  });
  return gradients.arrays();
}

// An (N, C, ...) operand in one of the two layouts that the kernels take.
struct Images : Array {
  explicit Images(const Array& given) : Array(given) {
    shape = {sizes[0], sizes[1], numel() / (sizes[0] * sizes[1]), !is_contiguous() && is_channels_last()};
    if (!shape.channels_last) static_cast<Array&>(*this) = contiguous();
  }

  static bool can_be(const Array& input, const Parameter& weight, const Parameter& bias) {
    return input.dim() >= 2 && input.numel() > 0 && fits(weight, {input.sizes[1]}, input.dtype) &&
           fits(bias, {input.sizes[1]}, input.dtype);
  }

  Array new_like() const { return shape.channels_last ? empty(sizes, strides, dtype) : empty(sizes, dtype); }

  Array in_same_layout(const Array& other) const {
    if (other.same_layout(*this)) return other;
    const Array result = new_like();
    copy(result, other);
    return result;
  }

  ChannelShape shape;
};

// Whether the images' own statistics overflowed, or are so large that the backward pass would underflow.
bool is_too_large(const Images& images, const Array& moments) {
  bool result = false;
  with_real_type(images.dtype, [&]<class T>(T) {
    const T least = std::cbrt(std::numeric_limits<T>::min());
    const std::span scales(rows_of<const T>(moments).scale, moments.sizes[1]);
    if (std::ranges::all_of(scales, [&](T scale) { return scale >= least; })) return;
    result = std::ranges::any_of(scales, [&](T scale) { return scale < least; }) ||
             std::ranges::all_of(std::span(images.data<T>(), images.numel()),
                                 [](T x) { return std::isfinite(x); });
  });
  return result;
}

Maybe<std::tuple<Array, Array>> channel_statistics(const Array& input) {
  if (!Images::can_be(input, {}, {})) return kDeclined;
  const Array mean = Array::empty({input.sizes[1]}, input.dtype),
              variance = Array::empty(mean.sizes, input.dtype);
  ReleaseGil released(input.numel());
  const Images images(input);
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::channel_statistics(images.shape, images.data<T>(), mean.data<T>(), variance.data<T>());
  });
  return std::tuple{mean, variance};
}

// The moments are a copy, so the running statistics may change before the backward pass.
WithMoments batch_norm_forward(const Array& input, const Parameter& mean, const Parameter& variance,
                               const Parameter& weight, const Parameter& bias, bool training, double eps) {
  if (!mean || !variance || !Images::can_be(input, weight, bias) || !Images::can_be(input, mean, variance)) {
    return kDeclined;
  }
  const Array moments = Array::empty({2, input.sizes[1]}, input.dtype);
  ReleaseGil released(input.numel());
  const Images images(input);
  const Array result = images.new_like();
  with_real_type(input.dtype, [&]<class T>(T) {
    const kernels::Moments<T> kept = rows_of<T>(moments);
    std::copy_n(mean->data<T>(), mean->numel(), kept.mean);
    kernels::batch_norm<T>(images.shape, images.data<T>(), kept.mean, variance->data<T>(),
                           affine<T>(weight, bias), eps, result.data<T>(), kept.scale);
  });
  if (training && is_too_large(images, moments)) return kDeclined;
  return std::tuple{result, std::optional{moments}};
}

// BatchNorm by given statistics, as an elementwise step after deferred work. Null if it is not deferred.
Ref<Tensor> defer_batch_norm(const TensorData& input, const std::array<Parameter, 4>& given, double eps) {
  static const kernels::PointwiseKernel& normalised = *kernels::find_pointwise("normalised");
  if (!is_single_or_half(input.dtype) || input.dim() < 2 || !given[0] || !given[1]) return nullptr;
  const int64_t channels = input.sizes[1];
  const DType type = given[0]->dtype;
  const auto suits = [&](const Parameter& parameter) { return fits(parameter, {channels}, type); };
  const bool channels_last = !input.is_contiguous();
  if ((type != input.dtype && type != DType::Float32) || !std::ranges::all_of(given, suits) ||
      (channels_last && (type != input.dtype || !input.is_channels_last()))) {
    return nullptr;
  }
  Array wide[4];
  for (int at = 0; at < 4; ++at) wide[at] = given[at] ? given[at]->converted(DType::Float32) : Array{};
  for (const Array& values : wide) Recorder::look_at(values);
  const TensorData table = TensorData::empty({3, channels}, {channels, 1}, DType::Float32, Device::Cpu);
  kernels::batch_norm_steps(channels, wide[0].data<float>(), wide[1].data<float>(),
                            {wide[2].data<float>(), wide[3].data<float>()}, eps, table.raw().data<float>());
  Elementwise step{.kernel = normalised,
                   .operands = {{{input}}},
                   .geometry = {input.sizes, channels_last ? input.strides : contiguous_strides(input.sizes)},
                   .dtype = input.dtype};
  for (int row = 0; row < 3; ++row) {
    TensorData& values = step.operands[row + 1].tensor.emplace(
        TensorData{{Dims(input.dim() - 1, 1), Dims(input.dim() - 1, 1)}, table.storage, row * channels});
    values.sizes[0] = channels;
  }
  return defer_step(step);
}

Maybe<Array> batch_norm_now(const Array& input, const Parameter& mean, const Parameter& variance,
                            const Parameter& weight, const Parameter& bias, double eps) {
  return without_moments(batch_norm_forward(input, mean, variance, weight, bias, false, eps));
}

// Takes the arguments of nn.functional.batch_norm.
Maybe<Ref<>> batch_norm_inference(Tensor* tensor, const Parameter& mean, const Parameter& variance,
                                  const Parameter& weight, const Parameter& bias, bool training,
                                  PyObject* /*momentum*/, double eps) {
  if (training || eps < 0) return kDeclined;
  if (is_unsettled(*tensor)) {
    if (Ref<> deferred = defer_batch_norm(TensorData(*tensor), {mean, variance, weight, bias}, eps))
      return deferred;
  }
  if (tensor->dtype != DType::Float32 && tensor->dtype != DType::Float64) return kDeclined;
  return to_python(taping::Whole<batch_norm_now>::call(tensor->array(), mean, variance, weight, bias, eps));
}

Gradients::Arrays batch_norm_backward(const Array& grad, const Array& input, const Parameter& weight,
                                      const Dense& moments, bool training, const Needs& needs) {
  require_match(Images::can_be(input, weight, {}) && grad.sizes == input.sizes &&
                moments.sizes == Dims{2, input.sizes[1]});
  ReleaseGil released(input.numel());
  const Images images(input);
  const Array upstream = images.in_same_layout(grad);
  const Gradients gradients(images, {input.sizes[1]}, needs);
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::batch_norm_backward<T>(images.shape, training, upstream.data<T>(), images.data<T>(),
                                    data_or_null<T>(weight), rows_of<const T>(moments),
                                    gradients.pointers<T>());
  });
  return gradients.arrays();
}

bool divides_into(const Array& input, int64_t groups) {
  return groups > 0 && input.sizes[1] % groups == 0 && input.numel() > groups;
}

WithMoments group_norm_forward(const Array& input, int64_t groups, const Parameter& weight,
                               const Parameter& bias, double eps) {
  if (!Images::can_be(input, weight, bias) || !divides_into(input, groups)) return kDeclined;
  const Array moments = Array::empty({2, input.sizes[0] * groups}, input.dtype);
  ReleaseGil released(input.numel());
  const Images images(input);
  const Array result = images.new_like();
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::group_norm<T>(images.shape, groups, images.data<T>(), affine<T>(weight, bias), eps,
                           result.data<T>(), rows_of<T>(moments));
  });
  if (is_too_large(images, moments)) return kDeclined;
  return std::tuple{result, std::optional{moments}};
}

Maybe<Array> group_norm(const Array& input, int64_t groups, const Parameter& weight, const Parameter& bias,
                        double eps) {
  return without_moments(group_norm_forward(input, groups, weight, bias, eps));
}

Gradients::Arrays group_norm_backward(const Array& grad, const Array& input, int64_t groups,
                                      const Parameter& weight, const Dense& moments, const Needs& needs) {
  require_match(Images::can_be(input, weight, {}) && divides_into(input, groups) &&
                grad.sizes == input.sizes && moments.sizes == Dims{2, input.sizes[0] * groups});
  ReleaseGil released(input.numel());
  const Images images(input);
  const Array upstream = images.in_same_layout(grad);
  const Gradients gradients(images, {input.sizes[1]}, needs);
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::group_norm_backward<T>(images.shape, groups, upstream.data<T>(), images.data<T>(),
                                    data_or_null<T>(weight), rows_of<const T>(moments),
                                    gradients.pointers<T>());
  });
  return gradients.arrays();
}

const Bindings bindings{
    bind_taped<layer_norm<false>>("layer_norm"),
    bind<layer_norm<true>>("layer_norm_forward"),
    bind_taped<rms_norm<false>>("rms_norm"),
    bind<rms_norm<true>>("rms_norm_forward"),
    bind<row_norm_backward>("row_norm_backward"),
    bind<channel_statistics>("channel_statistics"),
    bind_vouched<batch_norm_inference>("batch_norm_inference"),
    bind_taped<batch_norm_forward>("batch_norm_forward"),
    bind<batch_norm_backward>("batch_norm_backward"),
    bind_taped<group_norm>("group_norm"),
    bind<group_norm_forward>("group_norm_forward"),
    bind<group_norm_backward>("group_norm_backward"),
};

}  // namespace
}  // namespace penlight
