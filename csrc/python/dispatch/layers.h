// The layers of the interpreter stack that can be switched on, a bit for each. stack.cpp has their order.
#pragma once

#include <cstdint>

namespace penlight {

// The other layers belong to an op's arguments: subclasses, the levels of vmap and forward mode, and
// autograd.
enum Layer : uint32_t {
  kAutocastCpu = 1,  // the same bits as in penlight/_dispatch/facts.py
  kAutocastCuda = 2,
  kAutocast = kAutocastCpu | kAutocastCuda,
  kFunctionModes = 4,
  kDispatchModes = 8,
  kModes = kFunctionModes | kDispatchModes,
  kProfiler = 16,
};

// Those that are on for every thread, as a profile is.
inline uint32_t process_layers = 0;

// Gives the layers in `mask` the state that they have in `value`. Returns their state from before.
inline uint32_t switch_layers(uint32_t& layers, uint32_t mask, uint32_t value) {
  const uint32_t before = layers & mask;
  layers ^= before ^ (value & mask);
  return before;
}

}  // namespace penlight
