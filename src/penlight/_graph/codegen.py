"""Writes a graph as the source of a Python function."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from penlight._core import pytree
from penlight._core.tensor import Tensor
from penlight._graph.expressions import BINARY, UNARY, Expressions
from penlight._graph.names import Namespace, is_identifier
from penlight._graph.node import Node

TransformCode: TypeAlias = Callable[[list[str]], list[str]]
_SHORT = {"bfloat": "bf", "float": "f", "complex": "c", "uint": "u", "int": "i", "bool": "b8"}


class PythonCode(NamedTuple):
    """The source of `forward`, and the globals that it needs."""

    src: str
    globals: dict[str, Any]


def _variables(nodes: list[Node], root: str) -> tuple[Namespace, dict[Node, str], dict[Node, str]]:
    """The names of parameters and of values. A node keeps its own unless that is unusable or taken."""
    names = Namespace(["self", root])

    def claim(name: str) -> str:
        if name in names.taken or not is_identifier(name):
            return names.fresh(name)
        names.taken.add(name)
        return name

    parameters = {node: claim(node.target.lstrip("*")) for node in nodes if node.op == "placeholder"}
    variables = {node: node.name if parameters.get(node) == node.name else claim(node.name) for node in nodes}
    return names, parameters, variables


def _expression(node: Node, root: str, write: Expressions) -> str:
    target, args, kwargs = node.target, node.args, node.kwargs
    if node.op in ("get_attr", "call_module"):
        for name in target.split("."):
            root = write.attribute(root, name)
        return root if node.op == "get_attr" else f"{root}({write.arguments(args, kwargs)})"
    if node.op == "call_method":
        return f"{write.attribute(write.receiver(args[0]), target)}({write.arguments(args[1:], kwargs)})"
    if type(target) is type(getattr) and not kwargs:
        if target in BINARY and len(args) == 2:
            left = write.operand(args[0]) if target is operator.pow else write.value(args[0])
            return f"{left} {BINARY[target]} {write.value(args[1])}"
        if target in UNARY and len(args) == 1:
            return UNARY[target] + write.operand(args[0])
        if target is operator.getitem and len(args) == 2:
            return f"{write.receiver(args[0])}[{write.value(args[1])}]"
        if target is getattr and len(args) == 2:
            return write.attribute(write.receiver(args[0]), args[1])
    return f"{write.reference(target)}({write.arguments(args, kwargs)})"


def _summary(node: Node, stride: bool, device: bool) -> str:
    """An annotation such as `: "f32[2, 3]"`, if a pass has recorded the value's shape."""
    value: Any = node.meta.get("val", node.meta.get("tensor_meta"))
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return ""
    kind = str(value.dtype).removeprefix("torch.")
    text = next((kind.replace(long, short) for long, short in _SHORT.items() if kind.startswith(long)), kind)
    text += f"[{', '.join(map(str, value.shape))}]"
    if stride:
        text += f"[{', '.join(map(str, value.stride() if callable(value.stride) else value.stride))}]"
    return f': "{text}{value.device if device and isinstance(value, Tensor) else ""}"'


class CodeGen:
    """A subclass can change how `forward` takes its inputs and gives its result."""

    __module__ = "penlight.fx.graph"
    _body_transformer: TransformCode | None = None
    _func_name = "forward"

    def gen_fn_def(self, free_vars: list[str], maybe_return_annotation: str) -> str:
        """The function's first lines, given the text of each parameter."""
        return f"def {self._func_name}({', '.join(['self', *free_vars])}){maybe_return_annotation}:"

    def generate_output(self, output_args: Any) -> str:
        """The return statement. The repr of `output_args` is the code for the result."""
        return f"return {output_args!r}"

    def process_inputs(self, *args: Any) -> Any:
        return args

    def process_outputs(self, outputs: Any) -> Any:
        return outputs

    def additional_globals(self) -> list[tuple[str, Any]]:
        """The names and values that the two statements above need."""
        return []

    def _header(self, parameters: dict[Node, str], result: str, write: Expressions, shown: Any) -> str:
        texts: list[str] = []
        for node, name in parameters.items():
            stars = node.target[: len(node.target) - len(node.target.lstrip("*"))]
            text = (
                stars
                + name
                + (shown(node) or ("" if node.type is None else f" : {write.annotation(node.type)}"))
            )
            if not (stars or node.args) and any(" = " in each for each in texts):
                texts += [] if any(each.startswith("*") for each in texts) else ["*"]  # it was keyword-only
            texts.append(f"{text} = {write.value(node.args[0])}" if node.args else text)
        return self.gen_fn_def(texts, result)

    def _return(self, value: Any, write: Expressions) -> str:
        return self.generate_output(_Code(write.value(value)))

    def generate(
        self, nodes: list[Node], root: str, verbose: bool = False, stride: bool = False, device: bool = False
    ) -> PythonCode:
        names, parameters, variables = _variables(nodes, root)
        write = Expressions(names, variables)
        package = write.named("torch", sys.modules["penlight"])
        last_users = {used: node for node in nodes for used in node._input_nodes}

        def shown(node: Node) -> str:
            return _summary(node, stride, device) if verbose else ""

        body: list[str] = []
        wrapped: dict[str, None] = {}  # so that a trace of this code keeps these calls whole too
        result = ""
        for node in nodes:
            name = variables[node]
            if node.op == "placeholder":
                body += [f"{name} = {parameters[node]}\n"] if name != parameters[node] else []
            elif node.op == "output":
                result = "" if node.type is None else f" -> {write.annotation(node.type)}"
                body.append(self._return(node.args[0], write) + "\n")
            else:
                kind = shown(node) or ("" if node.type is None else f" : {write.annotation(node.type)}")
                line = f"{name}{kind} = {_expression(node, root, write)}"
                freed = [variables[used] for used in node._input_nodes if last_users[used] is node]
                freed += [] if node in last_users else [name]
                body.append(f"{line};  {' = '.join(freed)} = None\n" if freed else f"{line}\n")
                if node.meta.get("is_wrapped") and is_identifier(function := write.reference(node.target)):
                    wrapped[f'{package}.fx._symbolic_trace.wrap("{function}")'] = None
        header = self._header(parameters, result, write, shown)
        lines = "".join(self._body_transformer(body) if self._body_transformer else body) or "pass\n"
        source = "\n" + "\n".join(wrapped) + f"\n\n{header}\n    " + lines.replace("\n", "\n    ")
        return PythonCode(source, dict(self.additional_globals()) | write.globals)


class _Code(str):
    """Code that is ready, and so is its own repr."""

    def __repr__(self) -> str:
        return str(self)


class _PyTreeInfo(NamedTuple):
    """`in_spec` is the structure of the list of arguments, or of the pair of args and kwargs."""

    orig_args: list[str]
    in_spec: Any
    out_spec: Any


def tree_flatten_spec(tree: Any, spec: Any) -> list[Any]:
    """The leaves of `tree`, in the order of `spec`."""
    return list(spec.flatten_up_to(tree))


def tree_unflatten(leaves: Iterable[Any], spec: Any) -> Any:
    return pytree.tree_unflatten(leaves, spec)


tree_flatten_spec.__module__ = tree_unflatten.__module__ = "penlight.fx._pytree"


class _PyTreeCodeGen(CodeGen):
    """For a graph whose placeholders and outputs are the leaves of nested containers.

    The module keeps the structures in `_in_spec` and `_out_spec`.
    """

    __module__ = "penlight.fx.graph"

    def __init__(self, pytree_info: _PyTreeInfo) -> None:
        self.pytree_info = pytree_info

    def _keywords(self) -> list[str] | None:
        """The keys of the kwargs, if the inputs are a pair of args and kwargs."""
        spec = self.pytree_info.in_spec
        parts = spec.children_specs
        return (
            list(parts[1].context)
            if spec.type is tuple and [p.type for p in parts] == [tuple, dict]
            else None
        )

    def process_inputs(self, *args: Any) -> Any:
        return pytree.tree_leaves(args)

    def process_outputs(self, outputs: Any) -> Any:
        spec = self.pytree_info.out_spec
        leaves = outputs if isinstance(outputs, list | tuple) else [outputs]
        return outputs if spec is None else pytree.tree_unflatten(leaves, spec)

    def _header(self, parameters: dict[Node, str], result: str, write: Expressions, shown: Any) -> str:
        taken = Namespace(["self", *write.globals])
        names = [
            name if is_identifier(name) and name not in taken.taken else taken.fresh(name)
            for name in self.pytree_info.orig_args
        ]
        write._names.taken.update(names)
        keywords = self._keywords()
        given = f"[{', '.join(names)}]"
        if keywords is not None:
            count = len(names) - len(keywords)
            pairs = ", ".join(f"{write.value(key)}: {name}" for key, name in zip(keywords, names[count:]))
            given = f"(({''.join(f'{name}, ' for name in names[:count])}), {{{pairs}}})"
        flatten = write.named("tree_flatten_spec", tree_flatten_spec)
        leaves = "".join(f"{name}, " for name in parameters.values())
        return self.gen_fn_def(names, result) + f"\n    {leaves}= {flatten}({given}, self._in_spec)" * bool(
            leaves
        )

    def _return(self, value: Any, write: Expressions) -> str:
        if self.pytree_info.out_spec is None:
            return super()._return(value, write)
        leaves = write.value(value if isinstance(value, list | tuple) else [value])
        return f"return {write.named('tree_unflatten', tree_unflatten)}({leaves}, self._out_spec)"
