// Chooses a method, never by the layout or the threads, so that equal values give equal bits.
#include "kernels/conv/conv.h"

#include <algorithm>
#include <cmath>

#include "kernels/conv/channels_last.h"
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

struct Choice {
  Plan::Method method;
  double cost;
};

Choice cheapest(std::initializer_list<Choice> choices) {
  return std::min(choices, [](const Choice& a, const Choice& b) { return a.cost < b.cost; });
}

Choice cheapest_direct(const Correlation& correlation) {
  if (correlation.is_paired) return {Plan::Method::kChannelLanes, channel_lanes_cost(correlation)};
  // Where the channels-last methods can run too, only those that sum in their order will do.
  const bool is_wide = correlation.result_channels >= kLeastLaneChannels;
  return cheapest({{Plan::Method::kPixelLanes, pixel_lanes_cost(correlation)},
                   {Plan::Method::kColumns, is_wide ? INFINITY : columns_cost(correlation)},
                   {Plan::Method::kChannelLanes,
                    correlation.is_depthwise() ? INFINITY : channel_lanes_cost(correlation)}});
}

}  // namespace

Plan::Plan(const Shape& shape, Direction direction, Rounding rounding)
    : shape_(simplified(shape)), direction_(direction), correlation_(shape_, direction) {
  Choice choice = cheapest_direct(correlation_);
  if (!shape.is_paired && suits_winograd(shape_)) {
    choice = cheapest({choice, {Method::kWinograd2, Winograd<2>::cost(correlation_)}});
    if (rounding == Rounding::kTiled)
      choice = cheapest({choice, {Method::kWinograd4, Winograd<4>::cost(correlation_)}});
  }
  method_ = choice.method;
  cost_ = choice.cost;
}

bool Plan::needs_direct_method(const float* weight) const { return may_be_masked(correlation_, weight); }

void Plan::use_direct_method() { method_ = cheapest_direct(correlation_).method; }

int64_t Plan::prepared_size() const {
  switch (method_) {
    case Method::kWinograd2: return Winograd<2>::prepared_size(correlation_);
    case Method::kWinograd4: return Winograd<4>::prepared_size(correlation_);
    case Method::kChannelLanes: return packed_size(correlation_);
    default: return correlation_.groups * correlation_.group_weights();
  }
}

std::array<int64_t, 12> Plan::prepared_key() const {
  std::array<int64_t, 12> key{static_cast<int64_t>(method_),
                              2 * static_cast<int64_t>(direction_) + shape_.is_paired, shape_.groups};
  if (direction_ == Direction::kTransposed) {  // these sort the taps into phases
    std::ranges::copy(shape_.stride, &key[3]);
    std::ranges::copy(shape_.padding, &key[6]);
    std::ranges::copy(shape_.dilation, &key[9]);
  }
  return key;
}

void Plan::prepare(const float* weight, float* prepared) const {
  switch (method_) {
    case Method::kWinograd2: return Winograd<2>::prepare(correlation_, weight, prepared);
    case Method::kWinograd4: return Winograd<4>::prepare(correlation_, weight, prepared);
    case Method::kChannelLanes: return pack_weights(correlation_, weight, prepared);
    default: std::copy_n(weight, prepared_size(), prepared);
  }
}

bool Plan::run(const float* source, Weights weights, const float* bias, float* result) const {
  const float* dense = weights.prepared ? weights.prepared : weights.plain;
  switch (method_) {
    case Method::kWinograd2: return Winograd<2>::correlate(correlation_, source, weights, bias, {result});
    case Method::kWinograd4: return Winograd<4>::correlate(correlation_, source, weights, bias, {result});
    case Method::kChannelLanes: correlate_channel_lanes(correlation_, source, weights, bias, result); break;
    case Method::kColumns: correlate_columns(correlation_, source, dense, bias, result); break;
    case Method::kPixelLanes: correlate_pixel_lanes(correlation_, source, dense, bias, result); break;
  }
  return true;
}

bool Plan::run(const float* source, Weights weights, const float* bias, const PixelRows& result) const {
  const auto correlate = method_ == Method::kWinograd2 ? Winograd<2>::correlate : Winograd<4>::correlate;
  return correlate(correlation_, source, weights, bias, {.pixels = &result});
}

bool may_take_winograd(const Shape& shape) { return suits_winograd(simplified(shape)); }

void weight_gradient(const Shape& given, Rounding rounding, const float* input, const float* gradient,
                     float* result) {
  const Shape shape = simplified(given);
  const Correlation correlation(shape, Direction::kForward);
  if (rounding == Rounding::kTiled && !shape.is_paired && suits_winograd(shape)) {
    const double small = Winograd<2>::weight_gradient_cost(correlation);
    const double large = Winograd<4>::weight_gradient_cost(correlation);
    const auto method = small < large ? Winograd<2>::weight_gradient : Winograd<4>::weight_gradient;
    const bool pays = std::min(small, large) < direct_weight_gradient_cost(correlation);
    if (pays && method(correlation, input, gradient, result)) return;
  }
  direct_weight_gradient(correlation, input, gradient, result);
}

}  // namespace penlight::kernels::conv
