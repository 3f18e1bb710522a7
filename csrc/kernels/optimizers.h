// One step of an optimizer over all the float32 parameters of a group.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

constexpr int kMostOptimizerBuffers = 3;

// One parameter. Its arrays hold `count` elements each, in one order, and do not overlap.
struct Update {
  float* parameter;
  const float* gradient;
  float* buffers[kMostOptimizerBuffers];  // as its rule lists them; null for one that the options turn off
  int64_t count;
  double step;  // 1 on the first
};

struct Descent {
  double rate;
  double weight_decay;
  bool maximize;
};

struct Sgd {  // buffers: velocity
  double momentum, dampening;
  bool nesterov;
};

struct Adam {  // buffers: mean, mean square, largest mean square
  double beta1, beta2, epsilon;
  bool decoupled_decay;
};

struct RmsProp {  // buffers: mean square, velocity, mean
  double alpha, epsilon, momentum;
};

struct Adagrad {  // buffers: sum of squares
  double rate_decay, epsilon;
};

struct Adadelta {  // buffers: mean square of the gradients, mean square of the moves
  double rho, epsilon;
};

// The updates run in no particular order, so none may write what another uses.
template <class Rule>
void optimizer_step(std::span<const Update> updates, const Descent& descent, const Rule& rule);

}  // namespace penlight::kernels
