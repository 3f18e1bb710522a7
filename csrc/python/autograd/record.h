// Records an op in the graph with what its derivatives ask for, and later calls them.
#pragma once

#include "python/autograd/node.h"
#include "python/dispatch/op.h"

namespace penlight {

inline bool detecting_anomalies = false;  // see autograd/anomaly_mode.py

// A bit for each parameter whose value record() would save.
uint32_t saved_parameters(const Definition& op, const Arguments& args);

// `result` is a tensor or a tuple; `extra` is what a fused kernel saved.
void record(Definition& op, const Arguments& args, PyObject* result, PyObject* extra);

// Gives a gradient for each edge that is `wanted`.
Gradients run_derivatives(Node& node, Gradients& gradients, std::span<const uint8_t> wanted);

}  // namespace penlight
