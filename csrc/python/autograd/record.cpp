#include "python/autograd/record.h"

#include "python/autograd/history.h"
#include "python/bind.h"

namespace penlight {
namespace {

constinit Callback node_type_named("node_type_named");
constinit Callback full("_full");
constinit Callback differentiate_definition("differentiate_definition");
constinit Callback pack_saved("pack_saved");
constinit Callback note_origin("note_origin");

thread_local bool packing = false;  // whether saved_tensors_hooks are in force

// `change(tensor, n)` in place of the n-th tensor of a value that is one, or a tuple with some.
template <class Change>
Ref<> map_tensors(PyObject* value, const Change& change) {
  if (is_tensor(value)) return change(as_tensor(value), 0);
  if (!PyTuple_Check(value) || std::ranges::none_of(items(value), is_tensor)) return hold(value);
  int seen = 0;
  return make_tuple(items(value).size(), [&](int64_t at) -> Ref<> {
    PyObject* item = items(value)[at];
    return is_tensor(item) ? Ref<>(change(as_tensor(item), seen++)) : hold(item);
  });
}

// A saved tensor is an alias with no history, so it makes no cycle and outlasts a change of `.data`.
// A pack hook gets an argument itself.
Ref<> save(PyObject* value, bool as_it_is = false) {
  return map_tensors(value, [&](Tensor& tensor, int) -> Ref<> {
    if (tensor.is_inference)
      fail("a tensor made under inference_mode cannot be saved for backward; clone() it first");
    if (as_it_is) return hold(&tensor);
    const Ref<Tensor> alias = new_alias(tensor);
    alias->expected_version = tensor.version();
    return alias;
  });
}

Ref<> save_source(const Source& source, const Arguments& args, PyObject* result, PyObject* extra) {
  PyObject* argument = args[source.parameter];
  switch (source.kind) {
    case Source::Argument: return save(argument, packing);
    case Source::Result: return save(result);
    case Source::Saved: return or_none(extra);
    case Source::Shape:
      return is_number(argument)
                 ? to_python(Dims{})
                 : map_tensors(argument, [](Tensor& tensor, int) { return to_python(tensor.sizes); });
    case Source::Type:
      return map_tensors(argument, [](Tensor& tensor, int) { return to_python(tensor.dtype); });
    default: return nullptr;
  }
}

class Replay {
 public:
  Replay(Node& node, std::span<const uint8_t> wanted)
      : node_(node), op_(*node.op), wanted_(wanted), results_(node.edges.size()) {
    if (node.is_released) {
      fail(type_name(&node),
           " has been run backward once, which freed its saved tensors; pass retain_graph=True the "
           "first time to run it again");
    }
    saved_ = node.saved;  // another thread's pass may release the node's
    arguments_ = node.arguments;
    if (const Ref<> packed = node.packed) {
      is_unpacked_ = true;
      const Ref<> values = call_method(packed, "unpack");
      for (PyObject* value : from_python(values, As<std::vector<PyObject*>>{})) saved_.push_back(hold(value));
      if (!saved_.empty() && PyTuple_Check(saved_.back())) arguments_ = saved_.back();
    }
    for (size_t at = 0; at + 1 < node.first_edge.size(); ++at) {
      for (int edge = node.first_edge[at]; edge < node.first_edge[at + 1]; ++edge)
        wanted_bits_ |= uint32_t{wanted[edge]} << at;
    }
  }

  // What was saved of an argument, or for -1 of the result. Null if nothing was.
  Ref<> saved_value(int parameter) const {
    if (arguments_ && parameter >= 0) return restore_argument(items(arguments_)[parameter], parameter);
    size_t at = 0;
    for (const Derivative& derivative : *node_.derivatives) {
      for (const Source& source : derivative.sources) {
        PyObject* value = at < saved_.size() ? saved_[at++].get() : nullptr;
        const bool matches = parameter < 0 ? source.kind == Source::Result
                                           : source.kind == Source::Argument && source.parameter == parameter;
        if (matches && value && value != Py_None) return source_value(derivative, source, value);
      }
    }
    return nullptr;
  }

  Gradients run(Gradients& gradients) && {
    gradient_ = node_.returns_tuple ? with_zeros(gradients) : gradients[0];
    bool is_transformed = false;
    for_each_tensor(
        gradient_, [&](Tensor& gradient) { is_transformed |= gradient.has_parts() || is_watched(gradient); });
    if (arguments_ && (thread_state.grad_enabled || is_transformed)) {
      run_definition(arguments_);
      return std::move(results_);
    }
    uint32_t missing = wanted_bits_;
    const Ref<>* next = saved_.data();
    for (const Derivative& derivative : *node_.derivatives) {
      if (next + derivative.sources.size() > saved_.data() + saved_.size()) break;
      if (derivative.target_bits & wanted_bits_) run_derivative(derivative, next);
      missing &= ~derivative.target_bits;
      next += derivative.sources.size();
    }
    if (missing) {
      const Parameter& parameter = op_.signature.parameters[std::countr_zero(missing)];
      PyErr_Format(PyExc_NotImplementedError, "%s has no derivative for '%U'", op_.signature.name.c_str(),
                   parameter.name.get());
      throw PythonError{};
    }
    return std::move(results_);
  }

 private:
  Ref<> with_zeros(const Gradients& gradients) const {
    return make_tuple(gradients.size(), [&](int64_t at) {
      const Slot& slot = node_.outputs[at];
      if (gradients[at] || !is_differentiable(slot.dtype)) return or_none(gradients[at]);
      return full(to_python(slot.sizes), to_python(0), to_python(slot.dtype), to_python(slot.device));
    });
  }

  // Under create_graph a saved tensor gets its history back from `edge_of(n)`.
  template <class EdgeOf>
  Ref<> restore(PyObject* value, const EdgeOf& edge_of) const {
    return map_tensors(value, [&](Tensor& saved, int n) -> Ref<> {
      if (!is_unpacked_ && saved.version() != saved.expected_version) {
        fail(type_name(&node_), " needs a tensor of shape ", saved.sizes,
             " that has been modified by an inplace "
             "operation since it was saved (at version ",
             saved.expected_version, ", now ", saved.version(),
             "); use the out-of-place form, or clone() before the write");
      }
      if (!thread_state.grad_enabled) return hold(&saved);
      const Ref<Tensor> alias = new_alias(saved);
      if (const Edge edge = edge_of(n); edge.node) set_history(*alias, edge.node, edge.index);
      return alias;
    });
  }

  Ref<> restore_argument(PyObject* value, int parameter) const {
    return restore(value, [&](int n) { return node_.edges[node_.first_edge[parameter] + n]; });
  }

  Ref<> source_value(const Derivative& derivative, const Source& source, PyObject* saved) const {
    switch (source.kind) {
      case Source::Gradient: return gradient_;
      case Source::Argument: return restore_argument(saved, source.parameter);
      case Source::Result:
        return restore(saved, [&](int n) { return Edge{hold(&node_), static_cast<uint32_t>(n)}; });
      case Source::Needs:
        return make_tuple(derivative.targets.size(), [&](int64_t at) {
          return to_python((wanted_bits_ >> derivative.targets[at] & 1) != 0);
        });
      default: return hold(saved);
    }
  }

  void run_derivative(const Derivative& derivative, const Ref<>* saved) {
    const Ref<> values = make_tuple(derivative.sources.size(), [&](int64_t at) {
      return source_value(derivative, derivative.sources[at], saved[at]);
    });
    const Ref<> returned = checked(PyObject_Call(derivative.function, values, nullptr));
    if (derivative.targets.size() == 1) return deliver(derivative.targets[0], returned);
    const std::vector<PyObject*> each = from_python(returned, As<std::vector<PyObject*>>{});
    for (size_t at = 0; at < derivative.targets.size(); ++at) deliver(derivative.targets[at], each.at(at));
  }

  // `gradient` is for one parameter: a tensor, or a sequence with one for each of its tensors.
  void deliver(int parameter, PyObject* gradient) {
    const int first = node_.first_edge[parameter], count = node_.first_edge[parameter + 1] - first;
    if (!(wanted_bits_ >> parameter & 1) || gradient == Py_None) return;
    if (!is_list_or_tuple(gradient)) {
      results_[first] = hold(gradient);
    } else if (Py_SIZE(gradient) == count) {
      for (int at = 0; at < count; ++at) results_[first + at] = hold(PySequence_Fast_GET_ITEM(gradient, at));
    } else {
      fail(op_.signature.name, ": a derivative returned ", Py_SIZE(gradient), " gradients for ", count,
           " tensors");
    }
  }

  // A fused backward is of the first order only, and takes plain tensors.
  void run_definition(const Ref<>& saved) {
    const Ref<> arguments =
        make_tuple(items(saved).size(), [&](int64_t at) { return restore_argument(items(saved)[at], at); });
    const Ref<> wanted = make_tuple(wanted_.size(), [&](int64_t at) { return to_python(wanted_[at] != 0); });
    const Ref<> returned = differentiate_definition(op_.function, arguments,
                                                    or_none(op_.signature.keyword_names), gradient_, wanted);
    const std::vector<PyObject*> each = from_python(returned, As<std::vector<PyObject*>>{});
    for (size_t at = 0; at < results_.size(); ++at) results_[at] = hold(each.at(at));
  }

  Node& node_;
  const Definition& op_;
  std::span<const uint8_t> wanted_;
  uint32_t wanted_bits_ = 0;
  bool is_unpacked_ = false;
  std::vector<Ref<>> saved_;
  Ref<> arguments_, gradient_;
  Gradients results_;
};

// The names of an op's parameters, then what its node saved of one of them. See Replay::saved_value.
Ref<> parameter_names(PyObject* self) {
  const Definition* op = expect_node(self).op;
  return make_tuple(op ? op->signature.parameters.size() : 0,
                    [&](int64_t at) -> Ref<> { return op->signature.parameters[at].name; });
}

Ref<> saved_value(PyObject* self, int64_t parameter) {
  Node& node = expect_node(self);
  if (!node.op || parameter >= std::ssize(node.op->signature.parameters)) return or_none(Ref<>());
  const std::vector<uint8_t> wanted(node.edges.size());
  Scoped with_history(thread_state.grad_enabled, true);
  return or_none(Replay(node, wanted).saved_value(parameter < 0 ? -1 : parameter));
}

void set_packing(bool enabled) { packing = enabled; }
void set_anomaly_detection(bool enabled) { detecting_anomalies = enabled; }

const Bindings bindings{bind<parameter_names>("parameter_names"), bind<saved_value>("saved_value"),
                        bind<set_packing>("set_packing"),
                        bind<set_anomaly_detection>("set_anomaly_detection")};

}  // namespace

uint32_t saved_parameters(const Definition& op, const Arguments& args) {
  uint32_t saved = 0;
  for (const Derivative& derivative : op.derivatives) {
    if (!(derivative.target_bits & args.needing_gradients)) continue;
    for (const Source& source : derivative.sources)
      saved |= uint32_t{source.kind == Source::Argument} << source.parameter;
  }
  return saved;
}

void record(Definition& op, const Arguments& args, PyObject* result, PyObject* extra) {
  bool differentiable = false;
  for_each_tensor(result, [&](Tensor& output) { differentiable |= is_differentiable(output.dtype); });
  if (!differentiable) return;
  if (!op.node_type) op.node_type = node_type_named(checked(PyUnicode_FromString(op.signature.name.c_str())));
  const Ref<Node> node = new_node(op.node_type);
  node->op = &op;
  node->derivatives = op.kind == Definition::Composite ? &op.on(args.device).fused_backward : &op.derivatives;
  node->returns_tuple = !is_tensor(result);

  node->edges.reserve(args.values().size());
  node->first_edge.reserve(args.values().size() + 1);
  for (PyObject* value : args.values()) {
    node->first_edge.push_back(node->edges.size());
    for_each_tensor(value, [&](Tensor& input) { node->edges.push_back(gradient_edge(input)); });
  }
  node->first_edge.push_back(node->edges.size());
  node->take_sequence_number();

  for (const Derivative& derivative : *node->derivatives) {
    const bool live = derivative.target_bits & args.needing_gradients;
    for (const Source& source : derivative.sources) {
      node->saved.push_back(live ? save_source(source, args, result, extra) : nullptr);
    }
  }
  if (op.kind == Definition::Composite) {
    node->arguments = make_tuple(args.values().size(), [&](int64_t at) { return save(args[at], packing); });
  }
  if (packing) {
    node->saved.push_back(std::exchange(node->arguments, nullptr));
    node->packed =
        pack_saved(make_tuple(node->saved.size(), [&](int64_t at) { return or_none(node->saved[at]); }));
    node->saved.clear();
  }
  if (detecting_anomalies) note_origin(node);
  for_each_tensor(result, [&](Tensor& output) {
    node->outputs.emplace_back(output);
    set_history(output, node, node->outputs.size() - 1);
  });
}

Gradients run_derivatives(Node& node, Gradients& gradients, std::span<const uint8_t> wanted) {
  return Replay(node, wanted).run(gradients);
}

}  // namespace penlight
