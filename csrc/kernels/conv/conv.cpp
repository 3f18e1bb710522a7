// Chooses a method, from the shape alone, so that equal values give equal bits.
#include "kernels/conv/conv.h"

#include <algorithm>

#include "kernels/conv/direct.h"
#include "kernels/conv/weight_gradient.h"
#include "kernels/conv/winograd.h"

namespace penlight::kernels::conv {
namespace {

// Gives the same convolution the longest rows that it can have: a last axis that the kernel does not move
// along is folded into the one before it, so that a 1x1 kernel sees each plane as one row.
Shape simplified(Shape shape) {
  for (int a = 0; a < 3; ++a) {
    if (shape.kernel[a] == 1) shape.dilation[a] = 1;
    if (shape.output[a] == 1) shape.stride[a] = 1;
  }
  for (int round = 0; round < 2; ++round) {
    const int64_t row = shape.input[2];
    const bool is_pointwise = shape.kernel[2] == 1 && shape.stride[2] == 1 && shape.padding[2] == 0;
    const bool stays_small = shape.padding[1] <= shape.input[1] && shape.dilation[1] <= shape.input[1];
    if (!is_pointwise || shape.output[2] != row || (row > 1 && (shape.stride[1] > 1 || !stays_small))) break;
    shape.input = {1, shape.input[0], shape.input[1] * row};
    shape.output = {1, shape.output[0], shape.output[1] * row};
    shape.kernel = {1, shape.kernel[0], shape.kernel[1]};
    shape.stride = {1, shape.stride[0], shape.stride[1]};
    shape.padding = {0, shape.padding[0], shape.padding[1] * row};
    shape.dilation = {1, shape.dilation[0], shape.dilation[1] * row};
  }
  return shape;
}

Method cheapest_method(const Shape& shape, Direction direction) {
  const Correlation correlation(shape, direction);
  Method best = Method::kPixelLanes;
  double least = pixel_lanes_cost(correlation);
  const auto consider = [&](Method method, double cost) {
    if (cost < least) best = method;
    least = std::min(least, cost);
  };
  consider(Method::kChannelLanes, channel_lanes_cost(correlation));
  if (suits_winograd(shape)) {
    consider(Method::kWinograd2, Winograd<2>::cost(correlation));
    consider(Method::kWinograd4, Winograd<4>::cost(correlation));
  }
  return best;
}

}  // namespace

Plan::Plan(const Shape& shape, Direction direction)
    : shape_(simplified(shape)), direction_(direction), method_(cheapest_method(shape_, direction)) {}

int64_t Plan::prepared_size() const {
  if (method_ == Method::kPixelLanes) return 0;
  const Correlation correlation(shape_, direction_);
  if (method_ == Method::kChannelLanes) return packed_size(correlation);
  return (method_ == Method::kWinograd2 ? Winograd<2>::prepared_size
                                        : Winograd<4>::prepared_size)(correlation);
}

std::array<int64_t, 12> Plan::prepared_key() const {
  std::array<int64_t, 12> key{static_cast<int64_t>(method_), static_cast<int64_t>(direction_), shape_.groups};
  if (direction_ == Direction::kTransposed) {  // these sort the taps into phases
    std::ranges::copy(shape_.stride, &key[3]);
    std::ranges::copy(shape_.padding, &key[6]);
    std::ranges::copy(shape_.dilation, &key[9]);
  }
  return key;
}

void Plan::prepare(const float* weight, float* prepared) const {
  const Correlation correlation(shape_, direction_);
  if (method_ == Method::kChannelLanes) pack_weights(correlation, weight, prepared);
  if (method_ == Method::kWinograd2) Winograd<2>::prepare(correlation, weight, prepared);
  if (method_ == Method::kWinograd4) Winograd<4>::prepare(correlation, weight, prepared);
}

void Plan::run(const float* source, const float* weight, const float* prepared, const float* bias,
               float* result) const {
  const Correlation correlation(shape_, direction_);
  if (method_ == Method::kChannelLanes)
    return correlate_channel_lanes(correlation, source, prepared, bias, result);
  if (method_ == Method::kWinograd2 && Winograd<2>::correlate(correlation, source, prepared, bias, result))
    return;
  if (method_ == Method::kWinograd4 && Winograd<4>::correlate(correlation, source, prepared, bias, result))
    return;
  correlate_pixel_lanes(correlation, source, weight, bias, result);
}

void weight_gradient(const Shape& given, const float* input, const float* gradient, float* result) {
  const Shape shape = simplified(given);
  const Correlation correlation(shape, Direction::kForward);
  if (suits_winograd(shape)) {
    const double small = Winograd<2>::weight_gradient_cost(correlation);
    const double large = Winograd<4>::weight_gradient_cost(correlation);
    const auto method = small < large ? Winograd<2>::weight_gradient : Winograd<4>::weight_gradient;
    const bool pays = std::min(small, large) < direct_weight_gradient_cost(correlation);
    if (pays && method(correlation, input, gradient, result)) return;
  }
  direct_weight_gradient(correlation, input, gradient, result);
}

}  // namespace penlight::kernels::conv
