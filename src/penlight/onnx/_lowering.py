"""Turns a captured graph into ONNX's nodes, by each op's rule."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.registry import Op
from penlight._graph.arguments import leaves, mapped, tensors
from penlight._graph.capture import Captured
from penlight._graph.control_flow import HIGHER_ORDER
from penlight._graph.definitions import COMMON, WITHOUT_WRITES
from penlight._graph.guards import Guard, Unsupported
from penlight._graph.node import Node, map_arg
from penlight._graph.symbols import Symbol, atom_of, hint
from penlight._graph.traced import Varies
from penlight._graph.vocabulary import Call, Vocabulary
from penlight.onnx._checks import admitted, check, checked
from penlight.onnx._graph import Complex, Graph, Value, require_real
from penlight.onnx._rules import DECLINING, DEFINITIONS, OF_COMPLEX, RULES
from penlight.onnx.errors import UnsupportedOperatorError


def vocabulary(opset: int) -> Vocabulary:
    """Keeps whole the ops that have a rule for the call."""

    def spell(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool) -> Call | None:
        name, given = op.unique_name, (*args, *kwargs.values())
        is_complex = name in OF_COMPLEX and any(tensor.is_complex() for tensor in tensors(given))
        has_rule = name in RULES and not (name in DECLINING and _declines(opset, name, given))
        return Call(op, args, kwargs) if has_rule or is_complex else None

    return Vocabulary(spell, COMMON | WITHOUT_WRITES | DEFINITIONS, functional=True, stores_state=True)


def _widened(graph: Graph, value: Any) -> Any:
    """Few runtimes have kernels for bfloat16, and penlight too computes it in float32."""
    return (
        graph.cast(value, penlight.float32) if getattr(value, "dtype", None) is penlight.bfloat16 else value
    )


def _declines(opset: int, name: str, given: Sequence[Any]) -> bool:
    """Tries the rule on a graph of its own."""

    def stand_in(value: Any) -> Value:
        if not isinstance(value, Tensor):
            return Value(graph.fresh_name("number"), penlight.int64, ())
        require_real(value.dtype)
        return _widened(graph, Value(graph.fresh_name("operand"), value.dtype, tuple(value.shape)))

    graph = Graph(opset, lambda node: stand_in(node.meta["val"]))
    try:
        operands = mapped(lambda part: stand_in(part) if isinstance(part, Tensor) else part, given)
        graph.dtype = next(part.dtype for part in leaves(operands) if isinstance(part, Value))
        return RULES[name](graph, *operands) is NotImplemented
    except Unsupported:  # which is raised again, with the model's line
        return False


class Lowering:
    """`state` has the names of the weights, by their paths in the module."""

    def __init__(self, captured: Captured, opset: int, state: Mapping[str, str]) -> None:
        self._captured, self.graph = captured, Graph(opset, self._value)
        self._values: dict[Node, Any] = {}  # a node that has none is a number or a constant
        self._constants: dict[Node, Any] = {}
        self._operands: dict[Node, Node] = {}  # for the placeholders of branches
        self._is_checked: set[Guard] = set()
        inputs: dict[Node, Value] = {}
        for node in captured.graph.find_nodes(op="placeholder"):
            require_real(node.meta["val"].dtype)
            inputs[node] = self._define(node, node.target)
        self.inputs = list(inputs.values())
        guards = [node.meta["guard"] for node in captured.graph.nodes if "guard" in node.meta]
        paths = [guard for guard in guards if guard.kind in ("branch", "rank") and _is_of_axes(guard)]
        self._early = {guard: check(self.graph, guard) for guard in paths}
        self._values |= {node: admitted(self.graph, x, [*self._early.values()]) for node, x in inputs.items()}
        reads = {node.target: node for node in captured.graph.find_nodes(op="get_attr")}
        self.weights = [
            self._define(reads[path], name, captured.attributes[path].detach())
            for path, name in state.items()
            if path in reads and not captured.attributes[path].is_complex()
        ]
        self.outputs = self._lower(captured.graph)

    def _define(self, node: Node, name: str, data: Tensor | None = None) -> Value:
        value = self._values[node] = Value(
            name, node.meta["val"].dtype, tuple(node.meta["val"].shape), data=data
        )
        return value

    def _constant(self, wanted: Node) -> Any:
        """The value of a node that follows from the weights alone."""
        pending = [wanted]
        while pending:
            node = pending[-1]
            sources = [self._operands[node]] if node in self._operands else node.all_input_nodes
            if missing := [source for source in sources if source not in self._constants]:
                pending += missing
                continue
            pending.pop()
            if node in self._operands:
                self._constants[node] = self._constants[sources[0]]
            elif node.op == "get_attr":
                self._constants[node] = self._captured.attributes[node.target].detach()
            elif node not in self._constants:
                args, kwargs = map_arg((node.args, node.kwargs), self._constants.__getitem__)
                self._constants[node] = node.target(*args, **kwargs)
        return self._constants[wanted]

    def _value(self, node: Node) -> Any:
        """Of a tensor's node; for a number that `item()` gave, of its tensor."""
        while node in self._operands:
            node = self._operands[node]
        if not isinstance(node.meta["val"], Tensor):
            return self._value(node.args[0])
        if node in self._values:
            return self._values[node]
        constant = self._constant(node)
        if constant.is_complex():
            return Complex(
                *(self.graph.constant(part.resolve_neg()) for part in (constant.real, constant.imag))
            )
        return self.graph.constant(constant)

    def _operand(self, part: Any) -> Any:
        if not isinstance(part, Node):
            return part
        return (
            part.meta["val"]
            if isinstance(part.meta["val"], Symbol)
            else _widened(self.graph, self._value(part))
        )

    def _lower(self, source: Any) -> list[Value]:
        """The outputs of the main graph or of a branch, which depend on its checks."""
        guards, before = [], set(self._captured.guards)
        for node in source.nodes:
            if "guard" in node.meta:
                guards.append(node.meta["guard"])
            elif node.op == "call_function" and node.meta.get("varies"):
                self._call(node)
        outputs = list(map(self._value, source.output_node().args[0]))
        for node in source.output_node().args[0]:
            try:
                require_real(node.meta["val"].dtype)
            except Unsupported as reason:
                raise self._error(node, reason) from None
        late = [guard for guard in self._captured.guards if guard not in before | self._is_checked]
        self._is_checked.update(late)
        checks = [self._early.get(guard) or check(self.graph, guard) for guard in (*guards, *late)]
        return checked(self.graph, outputs, checks)

    def _enter(self, node: Node) -> None:
        """A rule may make a guard, which then names the node's line."""
        guards = self._captured.guards
        guards.line, guards.op = node.stack_trace or "", node.meta.get("source_op")

    def _error(self, node: Node, reason: Unsupported) -> Exception:
        name = getattr(node.target, "__name__", "an input or an output")
        outer = node.meta.get("source_op") or name
        way = f" (by way of {name})" if name != outer else ""
        return UnsupportedOperatorError(f"cannot export {outer}{way}: {reason}\n{node.stack_trace or ''}")

    def _call(self, node: Node) -> None:
        self._enter(node)
        if node.target is operator.getitem:
            if node.args[0] in self._values:
                self._values[node] = self._values[node.args[0]][node.args[1]]
            return
        try:
            results = self._choice(node) if node.target is HIGHER_ORDER["cond"] else self._by_rule(node)
        except Unsupported as reason:
            if node.meta["varies"] is Varies.WITH_INPUTS:
                for size in (used.meta["val"] for used in node.all_input_nodes):
                    if isinstance(size, Symbol) and all(origin.kind == "auto" for origin in size.origins):
                        size.fixed()  # with static sizes, the result may be a constant
                raise self._error(node, reason) from None
            return  # an op on weights alone, whose result will do
        self._values[node] = results[0] if isinstance(node.meta["val"], Tensor) else results

    def _by_rule(self, node: Node) -> list[Any]:
        graph, name, wanted = self.graph, node.target.unique_name, tensors(node.meta["val"])
        operands = mapped(self._operand, (*node.args, *node.kwargs.values()))
        is_complex = any(isinstance(part, Complex) for part in leaves(operands))
        for used in () if name in OF_COMPLEX else (*node.all_input_nodes, node):
            for described in tensors(used.meta["val"]):
                require_real(described.dtype)
        rule = OF_COMPLEX.get(name) if is_complex else RULES.get(name)
        if rule is None or not wanted:
            raise Unsupported("ONNX has no such op")
        graph.result, real = (
            wanted[0],
            wanted[0].dtype.to_real() if wanted[0].is_complex() else wanted[0].dtype,
        )
        graph.dtype = penlight.float32 if real is penlight.bfloat16 else real
        if (found := rule(graph, *operands)) is NotImplemented:
            raise Unsupported("ONNX has no op for this use of it")
        return [
            self._settled(value, described) for value, described in zip(leaves(found), wanted, strict=True)
        ]

    def _settled(self, value: Any, described: Tensor, is_part: bool = False) -> Any:
        """The value with the dtype and the sizes that the capture found, which it must agree with."""
        if isinstance(value, Complex):
            return Complex(*(self._settled(part, described, True) for part in (value.real, value.imag)))
        value = self.graph.cast(value, described.dtype.to_real() if is_part else described.dtype)
        ours = [theirs if size is None else size for size, theirs in zip(value.shape, described.shape)]
        if value.ndim != described.ndim or list(map(hint, ours)) != list(map(hint, described.shape)):
            raise Unsupported(f"ONNX would give the shape {value.shape}, not {tuple(described.shape)}")
        if value.node is not None:
            value.shape = tuple(
                size if _is_measured(theirs) else theirs for size, theirs in zip(ours, described.shape)
            )
        return value

    def _choice(self, node: Node) -> list[Value]:
        test, *reads, operands = node.args
        condition = self.graph.reshape(self.graph.cast(self._operand(test), penlight.bool), ())
        branches = []
        for read in reads:
            source = self._captured.attributes[read.target]
            self._operands |= dict(zip(source.find_nodes(op="placeholder"), operands))
            branches.append(self.graph.branch(lambda source=source: self._lower(source)))  # type: ignore[misc]
        then, otherwise = branches
        return self.graph.choice(condition, then, otherwise, [tuple(each.shape) for each in node.meta["val"]])


def _is_of_axes(guard: Guard) -> bool:
    return all(origin.is_axis for origin in guard.condition.origins)


def _is_measured(size: Any) -> bool:
    return (atom := atom_of(size)) is not None and not any(origin.is_axis for origin in atom.origins)
