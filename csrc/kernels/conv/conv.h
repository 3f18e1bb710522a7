// Convolution of dense float32 arrays in one to three dimensions, and its two adjoints.
#pragma once

#include "kernels/conv/correlation.h"
#include "kernels/conv/shape.h"

namespace penlight::kernels::conv {

// A convolution in one direction, with the method that its shape calls for.
class Plan {
 public:
  enum class Method { kPixelLanes, kColumns, kChannelLanes, kWinograd2, kWinograd4 };

  Plan(const Shape& shape, Direction direction);

  // Whether prepare() only copies, so that dense weights will do as they are.
  bool takes_plain_weights() const { return method_ == Method::kPixelLanes || method_ == Method::kColumns; }
  // The floats that prepare() writes.
  int64_t prepared_size() const;
  // Two plans with equal keys prepare the same weights alike.
  std::array<int64_t, 12> prepared_key() const;
  void prepare(const float* weight, float* prepared) const;

  // `bias` is null or has a value for each channel of the result. Returns false if the method cannot cope
  // with an infinity or a NaN that it met. After use_direct_method(), with the weights prepared anew, it
  // always can.
  bool run(const float* source, const float* prepared, const float* bias, float* result) const;
  void use_direct_method();

 private:
  Shape shape_;
  Direction direction_;
  Correlation correlation_;
  Method method_;
};

// The gradient of the weights, given the input and the gradient of the output.
void weight_gradient(const Shape& shape, const float* input, const float* gradient, float* result);

}  // namespace penlight::kernels::conv
