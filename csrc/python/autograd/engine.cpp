// The backward loop: runs each node once all the gradients for it are in, the newest first.
#include <queue>

#include "python/autograd/history.h"
#include "python/autograd/record.h"
#include "python/bind.h"
#include "python/trace.h"

namespace penlight {
namespace {

constinit Callback add("add");
constinit Callback add_in_place("add_");
constinit Callback fit_gradient("fit_gradient");
constinit Callback fit_levels("fit_levels");
constinit Callback kept_by_leaf("kept_by_leaf");
constinit Callback copy_for_leaf("copy_for_leaf");
constinit Callback note_running("note_running");
constinit Callback check_gradients("check_gradients");

// Whether nothing else can see the memory, so that the gradient can be kept or added to without a copy.
bool is_sole_owner(Tensor& tensor) {
  const Tensor* base = live_base(tensor);
  if (Py_REFCNT(&tensor) != 1 || (base && Py_REFCNT(base) != 1) || needs_gradient(tensor)) return false;
  const Storage& storage = *tensor.storage;
  return tensor.storage.use_count() == (base ? 2 : 1) && storage.buffer.use_count() == 1 &&
         !storage.buffer->is_exposed() && !tensor.lazy && tensor.is_dense() &&
         byte_count(tensor.numel(), tensor.dtype) == storage.bytes;
}

void add_to(Ref<>& total, Ref<> gradient) {
  if (!total) {
    total = std::move(gradient);
    return;
  }
  if (!thread_state.grad_enabled && !is_sole_owner(as_tensor(total))) std::swap(total, gradient);
  const bool in_place =
      !thread_state.grad_enabled && is_sole_owner(as_tensor(total)) && !as_tensor(gradient).has_parts();
  total = (in_place ? add_in_place : add)(total, gradient);
}

// Undoes broadcasting, casts and moves, so that derivatives do none of them.
Ref<> fitted(Ref<> gradient, const Slot& slot, PyObject* sender) {
  if (expect_tensor(gradient).has_parts()) gradient = fit_levels(gradient, or_none(slot.levels));
  const Tensor& tensor = expect_tensor(gradient);
  if (tensor.sizes == slot.sizes && tensor.dtype == slot.dtype && tensor.device() == slot.device)
    return gradient;
  return fit_gradient(gradient, to_python(slot.sizes), to_python(slot.dtype), to_python(slot.device), sender);
}

void accumulate(Tensor& leaf, Ref<> gradient, Node& accumulator) {
  if (!leaf.requires_grad_flag) return;
  Slot slot(leaf);
  if (slot.levels) slot.levels = kept_by_leaf(slot.levels);
  gradient = fitted(std::move(gradient), slot, &accumulator);
  if (!leaf.grad) {
    Tensor& fresh = as_tensor(gradient);
    if (is_sole_owner(fresh) && (leaf.is_dense() ? fresh.same_layout(leaf) : fresh.is_contiguous())) {
      fresh.base = nullptr;
    } else {
      gradient = copy_for_leaf(gradient, &leaf);
    }
  }
  if (leaf.grad) {  // perhaps from another thread, during the copy
    Scoped whole(ReleaseGil::forbidden, true);
    const bool in_place =
        !thread_state.grad_enabled && !leaf.grad->overlaps_itself() && !as_tensor(gradient).has_parts();
    gradient = (in_place ? add_in_place : add)(Ref<>(leaf.grad), gradient);
  }
  leaf.grad = hold(&expect_tensor(gradient));
  if (leaf.hooks) call_method(leaf.hooks, "accumulated", &leaf);
}

Ref<> as_tuple(const Gradients& gradients) {
  return make_tuple(gradients.size(), [&](int64_t at) { return or_none(gradients[at]); });
}

void take_from(PyObject* sequence, Gradients& gradients) {
  const std::vector<PyObject*> values = from_python(sequence, As<std::vector<PyObject*>>{});
  if (values.size() != gradients.size())
    fail("expected ", gradients.size(), " gradients, but got ", values.size());
  for (size_t at = 0; at < values.size(); ++at)
    gradients[at] = values[at] == Py_None ? Ref<>() : Ref<>(hold(&expect_tensor(values[at])));
}

// Frees the saved tensors. A node that saved none can run again.
void release_saved(Node& node) {
  node.is_released = node.arguments || (node.packed && PyObject_IsTrue(node.packed));
  for (const Ref<>& value : node.saved) {
    if (value) for_each_tensor(value, [&](Tensor&) { node.is_released = true; });
  }
  if (!node.is_released) return;
  const std::vector<Ref<>> gone = std::exchange(node.saved, {});
  node.arguments = node.packed = nullptr;
}

Gradients apply(Node& node, Gradients& gradients, std::span<const uint8_t> wanted, bool retain) {
  Gradients results(node.edges.size());
  if (node.leaf) {
    if (gradients[0])
      accumulate(*node.leaf, node.hooks ? Ref<>(gradients[0]) : std::move(gradients[0]), node);
  } else if (!node.op) {
    const Ref<> needs = make_tuple(wanted.size(), [&](int64_t at) { return to_python(wanted[at] != 0); });
    take_from(call_method(&node, "_run", as_tuple(gradients), needs, to_python(retain)), results);
  } else if (std::ranges::any_of(gradients, [](const Ref<>& gradient) { return gradient != nullptr; })) {
    results = run_derivatives(node, gradients, wanted);
    if (!retain) release_saved(node);
  }
  return results;
}

class Pass {
 public:
  // With `targets`, only what leads to them is run. With `capture`, their gradients are returned, not stored.
  Pass(const std::vector<Edge>& roots, const std::optional<std::vector<Edge>>& targets, bool capture,
       bool retain)
      : retain_(retain) {
    uint64_t oldest = 0;  // no node older than every target can lead to one
    if (targets) {
      oldest = UINT64_MAX;
      for (const Edge& target : *targets) oldest = std::min(oldest, target.node->sequence);
    }
    discover(roots, oldest);
    if (targets) prune(*targets, capture);
    for (const Edge& root : roots) root_tasks_.push_back(root.node->task);
    for (Task& task : tasks_) {
      task.node->task = -1;
      for (int64_t next : successors(task)) {
        if (next >= 0 && task.runs) ++tasks_[next].waiting_for;
      }
    }
  }

  Gradients run(const std::vector<Edge>& roots, const std::vector<PyObject*>& seeds) && {
    for (size_t at = 0; at < roots.size(); ++at) {
      if (is_wanted(root_tasks_[at]))
        receive(tasks_[root_tasks_[at]], roots[at].index, hold(seeds.at(at)), Py_None);
    }
    for (size_t at = 0; at < tasks_.size(); ++at) {
      if (is_wanted(at) && tasks_[at].waiting_for == 0) schedule(at);
    }
    while (!ready_.empty()) {
      Task& task = tasks_[ready_.top().second];
      ready_.pop();
      perform(task);
    }
    return std::move(captured_);
  }

 private:
  struct Task {
    Ref<Node> node;
    size_t first_successor = 0, successor_count = 0;
    int waiting_for = 0;
    bool runs = true;
    std::vector<std::pair<uint32_t, size_t>> captures;  // output of the node, place in captured_
    Gradients gradients;
  };

  std::span<const int64_t> successors(const Task& task) const {
    return {successors_.data() + task.first_successor, task.successor_count};
  }
  bool is_wanted(int64_t task) const {
    return task >= 0 && (tasks_[task].runs || !tasks_[task].captures.empty());
  }

  // Runs no Python, so the marks on the nodes cannot meet those of another pass.
  void discover(const std::vector<Edge>& roots, uint64_t oldest) {
    auto task_of = [&](Node* node) -> int64_t {
      if (!node || node->sequence < oldest) return -1;
      if (node->task < 0) {
        node->task = tasks_.size();
        tasks_.push_back({hold(node)});
      }
      return node->task;
    };
    for (const Edge& root : roots) task_of(root.node);
    for (size_t at = 0; at < tasks_.size(); ++at) {
      const Node& node = *tasks_[at].node;
      tasks_[at].first_successor = successors_.size();
      tasks_[at].successor_count = node.edges.size();
      for (const Edge& edge : node.edges) successors_.push_back(task_of(edge.node));
    }
  }

  void prune(const std::vector<Edge>& targets, bool capture) {
    std::vector<Task*> oldest_first;
    for (Task& task : tasks_) {
      task.runs = false;
      oldest_first.push_back(&task);
    }
    captured_.resize(capture ? targets.size() : 0);
    for (size_t at = 0; at < targets.size(); ++at) {
      const int64_t task = targets[at].node->task;
      if (task >= 0 && capture) tasks_[task].captures.emplace_back(targets[at].index, at);
      if (task >= 0 && !capture) tasks_[task].runs = true;
    }
    std::ranges::sort(oldest_first, {}, [](const Task* task) { return task->node->sequence; });
    for (Task* task : oldest_first) {
      for (int64_t next : successors(*task)) task->runs |= is_wanted(next);
    }
  }

  // Accumulators go first, so that their gradients are not held longer than they must be.
  void schedule(int64_t task) {
    const Node& node = *tasks_[task].node;
    ready_.emplace(node.leaf ? UINT64_MAX : node.sequence, task);
  }

  void receive(Task& task, uint32_t index, Ref<> gradient, PyObject* sender) {
    task.gradients.resize(task.node->outputs.size());
    add_to(task.gradients.at(index), fitted(std::move(gradient), task.node->outputs[index], sender));
  }

  void perform(Task& task) {
    Node& node = *task.node;
    Gradients gradients = std::move(task.gradients);
    gradients.resize(node.outputs.size());
    const Ref<> hooks = node.hooks;
    if (node.leaf && node.leaf->hooks)
      take_from(call_method(node.leaf->hooks, "on_tensors", as_tuple(gradients)), gradients);
    if (hooks) take_from(call_method(hooks, "on_tensors", as_tuple(gradients)), gradients);
    for (const auto& [output, place] : task.captures) captured_[place] = gradients.at(output);
    if (!task.runs) return;

    wanted_.clear();
    for (int64_t next : successors(task)) wanted_.push_back(is_wanted(next));
    if (hooks) take_from(call_method(hooks, "before", as_tuple(gradients)), gradients);
    if (detecting_anomalies) note_running(&node);
    Gradients results = traced(&node, {}, [&] { return apply(node, gradients, wanted_, retain_); });
    if (detecting_anomalies) check_gradients(&node, as_tuple(results));
    if (hooks) take_from(call_method(hooks, "after", as_tuple(results), as_tuple(gradients)), results);
    gradients.clear();

    for (size_t at = 0; at < results.size(); ++at) {
      const int64_t next = successors(task)[at];
      if (!wanted_[at]) continue;
      if (results[at] && results[at] != Py_None)
        receive(tasks_[next], node.edges[at].index, std::move(results[at]), &node);
      if (--tasks_[next].waiting_for == 0) schedule(next);
    }
  }

  bool retain_;
  std::vector<Task> tasks_;
  std::vector<int64_t> successors_;  // a task for each edge, or -1
  std::vector<int64_t> root_tasks_;
  std::vector<uint8_t> wanted_;
  std::priority_queue<std::pair<uint64_t, int64_t>> ready_;
  Gradients captured_;
};

std::vector<Edge> edges_of(const std::vector<Tensor*>& tensors, const char* role) {
  std::vector<Edge> edges;
  for (Tensor* tensor : tensors) {
    edges.push_back(gradient_edge(*tensor));
    if (!edges.back().node)
      fail(role, " ", edges.size() - 1, " does not require grad, so it is not part of any graph");
  }
  return edges;
}

Gradients run_backward(const std::vector<Tensor*>& outputs, const std::vector<PyObject*>& seeds,
                       const std::optional<std::vector<Tensor*>>& inputs, bool capture, bool retain,
                       bool create_graph) {
  const std::vector<Edge> roots = edges_of(outputs, "output");
  std::optional<std::vector<Edge>> targets;
  if (inputs) targets = edges_of(*inputs, "input");
  Scoped recording(thread_state.grad_enabled, create_graph);
  return Pass(roots, targets, capture, retain).run(roots, seeds);
}

// One node alone, with no hooks. It keeps what it saved.
Ref<> run_node(PyObject* self, PyObject* given) {
  Node& node = expect_node(self);
  Gradients gradients(node.outputs.size());
  take_from(given, gradients);
  for (size_t at = 0; at < gradients.size(); ++at) {
    if (gradients[at]) gradients[at] = fitted(gradients[at], node.outputs[at], Py_None);
  }
  std::vector<uint8_t> wanted;
  for (const Edge& edge : node.edges) wanted.push_back(edge.node != nullptr);
  return as_tuple(apply(node, gradients, wanted, true));
}

const Bindings bindings{bind<run_backward>("run_backward"), bind<run_node>("run_node")};

}  // namespace
}  // namespace penlight
