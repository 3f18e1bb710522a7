// An op as the dispatcher knows it. penlight/_dispatch/registry.py fills these in.
#pragma once

#include "python/dispatch/arguments.h"

namespace penlight {

// What a derivative is given for one of its parameters. The same order as in registry.py.
struct Source {
  enum Kind { Gradient, Needs, Result, Saved, Argument, Shape, Type } kind;
  int parameter;
};

struct Derivative {
  Ref<> function;
  std::vector<int> targets;  // the parameters whose gradients it returns
  uint32_t target_bits = 0;
  std::vector<Source> sources;
};

// One device's tuned kernels for an op. Any of them may decline.
struct Kernels {
  Ref<> kernel;       // (*args) -> result
  Ref<> elementwise;  // (target, *args), where the target may be one of the arguments
  Ref<> fused;        // (*args) -> (result, saved), for a composite whose gradients are needed
  std::vector<Derivative> fused_backward;
  uint32_t dtypes = 0;  // a bit for each type that they take, or 0 if they check for themselves
};

struct Definition {
  enum Kind { Composite, View, Primitive } kind;
  Signature signature;
  Ref<> function;   // for a primitive, what runs its rule and its portable kernel
  Ref<> update;     // (target, *args): the in-place form, for a primitive that changes only part of its input
  Ref<> check_out;  // (out, *args): raises for an out= that this op refuses and others take

  std::array<Kernels, kDeviceCount> tuned;
  std::vector<Derivative> derivatives;
  Ref<> node_type;        // made on first use
  Ref<> object;           // its function form
  uint32_t autocast = 0;  // the layers of autocast under which it has a policy

  Kernels& on(Device device) { return tuned[static_cast<int>(device)]; }
};

// One form of an op, as Python calls it.
struct Op : OpenObject {
  vectorcallfunc vectorcall;
  Definition* definition;  // never freed: graph nodes and the op's other forms point to it
  bool in_place;
};

// Takes a call down the interpreter stack.
PyObject* call_op(PyObject* op, PyObject* const* args, size_t count, PyObject* keywords);

inline bool use_tuned_kernels = true;

// Runs the op's function form and records it for autograd.
Ref<> evaluate(Definition& op, Arguments& args);
Ref<> evaluate_in_place(Definition& op, Arguments& args);
Ref<> evaluate_into_out(Definition& op, Arguments& args);

bool tuned_kernels_take(const Kernels& kernels, const Arguments& args);

}  // namespace penlight
