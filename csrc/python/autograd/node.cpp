#include "python/autograd/node.h"

#include "python/autograd/history.h"
#include "python/bind.h"

namespace penlight {
namespace {

PyTypeObject node_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Node& node = *static_cast<Node*>(self);
  for (const Edge& edge : node.edges) Py_VISIT(edge.node.object());
  for (const Ref<>& value : node.saved) Py_VISIT(value.object());
  for (PyObject* held : {node.attributes, node.hooks.object(), node.leaf.object(), node.arguments.object(),
                         node.packed.object()})
    Py_VISIT(held);
  return 0;
}

int clear(PyObject* self) {
  Node& node = *static_cast<Node*>(self);
  if (node.leaf && node.leaf->accumulator == &node) node.leaf->accumulator = nullptr;
  const NodeState gone = std::exchange<NodeState>(node, {});
  Py_CLEAR(node.attributes);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_TRASHCAN_BEGIN(self, deallocate);  // a long chain of nodes is freed in a loop, not by recursion
  Node& node = *static_cast<Node*>(self);
  if (node.leaf && node.leaf->accumulator == &node) node.leaf->accumulator = nullptr;
  node.close();
  static_cast<NodeState&>(node).~NodeState();
  Py_TYPE(self)->tp_free(self);
  Py_TRASHCAN_END;
}

Ref<> next_functions(const Node& node) {
  return make_tuple(node.edges.size(), [&](int64_t at) {
    return to_python(std::tuple(node.edges[at].node, int64_t{node.edges[at].index}));
  });
}

// Gives a Python node an edge for each input, and says which of them need gradients.
Ref<> connect(PyObject* self, const std::vector<PyObject*>& inputs) {
  Node& node = expect_node(self);
  if (node.sequence) fail("the node is connected already");
  std::vector<Edge> edges;
  for (PyObject* input : inputs) edges.push_back(is_tensor(input) ? gradient_edge(as_tensor(input)) : Edge{});
  node.edges = std::move(edges);
  node.take_sequence_number();
  return make_tuple(node.edges.size(), [&](int64_t at) { return to_python(node.edges[at].node != nullptr); });
}

// Makes the node the grad_fn of each of `outputs` that is a tensor.
void attach(PyObject* self, const std::vector<PyObject*>& outputs) {
  Node& node = expect_node(self);
  if (!node.sequence || !node.outputs.empty()) fail("a node is attached once, after it is connected");
  for (PyObject* output : outputs)
    node.outputs.push_back(is_tensor(output) ? Slot(as_tensor(output)) : Slot());
  for (size_t at = 0; at < outputs.size(); ++at) {
    if (is_tensor(outputs[at])) set_history(as_tensor(outputs[at]), hold(&node), at);
  }
}

// An alias of `values` whose gradient goes to output `index` of the node.
Ref<> with_history(Tensor* values, PyObject* self, int64_t index) {
  Node& node = expect_node(self);
  if (index < 0 || index >= std::ssize(node.outputs))
    fail<ErrorKind::Index>("the node has no output ", index);
  const Ref<Tensor> alias = new_alias(*values);
  set_history(*alias, hold(&node), index);
  return alias;
}

// The shape, dtype and device that the gradient of each output must have.
Ref<> slots(const Node& node) {
  return make_tuple(node.outputs.size(), [&](int64_t at) {
    const Slot& slot = node.outputs[at];
    return to_python(std::tuple(to_python(slot.sizes), to_python(slot.dtype), to_python(slot.device)));
  });
}

void add_node_type(PyObject* module) {
  static PyGetSetDef attributes[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
      {"next_functions",
       [](PyObject* self, void*) { return guard([&] { return next_functions(expect_node(self)); }); }},
      {"_slots", [](PyObject* self, void*) { return guard([&] { return slots(expect_node(self)); }); }},
      {"_leaf", [](PyObject* self, void*) { return or_none(expect_node(self).leaf).release(); }},
      {"_hooks", [](PyObject* self, void*) { return or_none(expect_node(self).hooks).release(); },
       [](PyObject* self, PyObject* value, void*) {
         expect_node(self).hooks = hold(value == Py_None ? nullptr : value);
         return 0;
       }},
      {},
  };
  node_type.tp_name = "penlight._C.NodeBase";
  node_type.tp_basicsize = sizeof(Node);
  node_type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC;
  node_type.tp_new = [](PyTypeObject* type, PyObject*, PyObject*) {
    return guard([&] { return new_node(reinterpret_cast<PyObject*>(type)); });
  };
  node_type.tp_traverse = traverse;
  node_type.tp_clear = clear;
  node_type.tp_dealloc = deallocate;
  node_type.tp_getset = attributes;
  OpenObject::describe_to(node_type);
  add_type(module, "NodeBase", node_type);
}

const Bindings bindings{
    {bind<connect>("connect"), bind<attach>("attach"), bind<with_history>("with_history")}, add_node_type};

}  // namespace

Node& expect_node(PyObject* object) {
  if (!PyObject_TypeCheck(object, &node_type))
    fail<ErrorKind::Type>("expected a node, but got ", type_name(object));
  return *static_cast<Node*>(object);
}

void Node::take_sequence_number() {
  static uint64_t last = 0;
  sequence = ++last;
}

Ref<Node> new_node(PyObject* type) {
  Ref<Node> node = Ref<Node>::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type), 0));
  new (static_cast<NodeState*>(node.get())) NodeState;
  return node;
}

}  // namespace penlight
