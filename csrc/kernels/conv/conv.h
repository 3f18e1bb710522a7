// Convolution of dense float32 arrays in one to three dimensions, and its two adjoints.
#pragma once

#include "kernels/conv/correlation.h"
#include "kernels/conv/shape.h"
#include "kernels/finish.h"

namespace penlight::kernels::conv {

// kLocal: a result depends only on the values that its definition reads, so a sum of zeros is zero. kTiled:
// it may also carry rounding errors from their neighbours.
enum class Rounding { kLocal, kTiled };

// A convolution in one direction, with the method that its shape calls for.
class Plan {
 public:
  enum class Method { kPixelLanes, kColumns, kChannelLanes, kWinograd2, kWinograd4 };

  Plan(const Shape& shape, Direction direction, Rounding rounding);

  // An estimate for one group, in the time of one vector multiply-add.
  double cost() const { return cost_; }
  bool is_direct() const { return method_ != Method::kWinograd2 && method_ != Method::kWinograd4; }
  // Whether only a direct method keeps the pixels under the weight's zeros out of the result.
  bool needs_direct_method(const float* weight) const;
  void use_direct_method();

  // Whether the method has no prepared form of its own.
  bool takes_plain_weights() const { return method_ == Method::kPixelLanes || method_ == Method::kColumns; }
  // The floats that prepare() writes.
  int64_t prepared_size() const;
  // Two plans with equal keys prepare the same weights alike.
  std::array<int64_t, 12> prepared_key() const;
  void prepare(const float* weight, float* prepared) const;

  // `bias` is null or has a value for each channel of the result. Returns false if the results that are not
  // finite have to come from a direct method instead.
  bool run(const float* source, Weights weights, const float* bias, float* result) const;
  // The same on channels-last arrays, for a method that is not direct.
  bool run(const float* source, Weights weights, const float* bias, const PixelRows& result) const;

 private:
  Shape shape_;
  Direction direction_;
  Correlation correlation_;
  Method method_;
  double cost_;
};

// False if a Plan is sure to be direct.
bool may_take_winograd(const Shape& shape);

// The gradient of the weights, given the input and the gradient of the output.
void weight_gradient(const Shape& shape, Rounding rounding, const float* input, const float* gradient,
                     float* result);

}  // namespace penlight::kernels::conv
