// A step of the backward pass. Nodes point to older nodes only, so reference counts free a graph.
#pragma once

#include <vector>

#include "python/tensor.h"

namespace penlight {

struct Definition;
struct Derivative;

// Where a gradient goes: to one output of a node, or nowhere.
struct Edge {
  Ref<Node> node;
  uint32_t index = 0;
};

// What the gradient of one output must look like.
struct Slot {
  Dims sizes;
  DType dtype = DType::Bool;
  Device device = Device::Cpu;
  Ref<> levels;  // those of vmap and forward mode that the output was under, or null

  Slot() = default;
  explicit Slot(const TensorData& tensor)
      : sizes(tensor.sizes), dtype(tensor.dtype), device(tensor.device()) {
    static constinit Callback levels_in("levels_in");
    if (tensor.has_parts()) levels = levels_in(tensor.storage->parts);
  }
};

// A node is an op's, or a leaf's accumulator, or else an instance of a Python class with a `_run` method.
struct NodeState {
  uint64_t sequence = 0;  // larger than that of every node that the edges lead to
  std::vector<Edge> edges;
  std::vector<Slot> outputs;
  Ref<> hooks;
  Ref<Tensor> leaf;

  Definition* op = nullptr;
  const std::vector<Derivative>* derivatives = nullptr;  // the op's, or its fused kernel's
  std::vector<int> first_edge;                           // for each parameter, and one past the last
  std::vector<Ref<>> saved;  // for each source of each derivative; emptied by a backward pass
  Ref<> arguments;           // all of them, for a fused op
  Ref<> packed;              // stands for both of those under saved_tensors_hooks
  bool returns_tuple = false;
  bool is_released = false;

  int64_t task = -1;  // the engine's, while it plans a pass
};

struct Node : OpenObject, NodeState {
  // Call once the edges are in place.
  void take_sequence_number();
};

using Gradients = std::vector<Ref<>>;  // tensors, or null where there is none

Ref<Node> new_node(PyObject* type);
Node& expect_node(PyObject* object);

}  // namespace penlight
