"""Writes a traced graph as an archive's code."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from penlight import Tensor
from penlight._aten.overloads import OpOverload
from penlight._graph import symbols
from penlight._graph.control_flow import HIGHER_ORDER
from penlight._graph.graph import Graph
from penlight._graph.node import Node
from penlight.jit._expressions import SIGNS
from penlight.jit._program import Type
from penlight.jit._spelling import Unwritable, identifier, member, tuple_text

if TYPE_CHECKING:
    from penlight.jit._trace import TracedMethod
    from penlight.jit._unit import Unit

_FORMS: dict[Any, str] = {
    **{function: f"{{}} {sign} {{}}" for sign, function in SIGNS.values()},
    operator.neg: "-{}",
    operator.getitem: "{}[{}]",
    symbols.sym_not: "not {}",
    symbols.sym_min: "min({}, {})",
    symbols.sym_max: "max({}, {})",
    symbols.sym_ite: "{1} if {0} else {2}",
    symbols.sym_float: "float({})",
    math.trunc: "int({})",
    **{getattr(math, name): f"torch.{name}({{}})" for name in ("floor", "ceil", "sqrt", "log", "exp")},
}
_REFLECTED = {"add": "+", "sub": "-", "mul": "*", "div": "/", "true_divide": "/"}
_RENAMED = {"embedding_renorm_": "_no_grad_embedding_renorm_"}
_ITEMS = {"SymInt": "int", "Tensor?": "Optional[Tensor]", "Scalar": "number"}


def _number_type(value: Any) -> type:
    return type(symbols.hint(value.meta.get("val") if isinstance(value, Node) else value))


def _can_be_tensor(op: OpOverload, name: str) -> bool:
    parameters = (each for other in op.overloadpacket.op_overloads() for each in other._schema.arguments)
    return any(each.name == name and each.type == "Tensor" for each in parameters)


def _type_of(form: Any) -> Type:
    if form is None:
        return Type("Tensor")
    parts = [*map(_type_of, form.values() if isinstance(form, dict) else form)]
    if isinstance(form, tuple):
        return Type("Tuple", tuple(parts))
    if len({*parts}) > 1:
        raise Unwritable("an input that is a list or a dict of unlike things")
    item = parts[0] if parts else Type("Tensor")
    return Type("Dict", (Type("str"), item)) if isinstance(form, dict) else Type("List", (item,))


class _Writer:
    def __init__(self, method: TracedMethod, unit: Unit, is_method: bool) -> None:
        self.method, self.unit, self.is_method = method, unit, is_method
        self.texts: dict[Node, str] = {}
        self.checks: list[str] = []

    def inputs(self, form: Any, text: str) -> list[str]:
        if isinstance(form, list):
            self.checks.append(
                f'assert len({text}) == {len(form)}, "a list has another length than when traced"'
            )
        if form is None:
            return [text]
        keys = form if isinstance(form, dict) else range(len(form))
        return [each for key in keys for each in self.inputs(form[key], f"{text}[{self.unit.literal(key)}]")]

    def value(self, value: Any) -> str:
        if isinstance(value, Node):
            return self.texts[value]
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.value(key)}: {self.value(x)}" for key, x in value.items()) + "}"
        if isinstance(value, tuple):
            return tuple_text([*map(self.value, value)])
        return (
            f"[{', '.join(map(self.value, value))}]" if isinstance(value, list) else self.unit.literal(value)
        )

    def argument(self, kind: str, value: Any) -> str:
        """TorchScript converts no number by itself, and guesses that a list is of tensors."""
        kind = kind.removesuffix("?")
        if isinstance(value, list | tuple):
            item = kind.rpartition("[")[0]
            text = f"[{', '.join(self.argument(item, each) for each in value)}]"
            is_clear = value and item not in ("Tensor?", "Scalar")
            return text if is_clear else f"annotate(List[{_ITEMS.get(item, item)}], {text})"
        wanted = {"float": float, "bool": bool, "int": int, "SymInt": int}.get(kind)
        if wanted and value is not None and _number_type(value) is not wanted:
            return (
                f"{wanted.__name__}({self.value(value)})"
                if isinstance(value, Node)
                else self.value(wanted(value))
            )
        return self.value(value)

    def op(self, op: OpOverload, node: Node) -> str:
        name, parameters = op._opname.removeprefix("sym_"), op._schema.arguments
        if name in ("item", "_local_scalar_dense"):
            return f"{_number_type(node).__name__}({self.value(node.args[0])})"
        if name == "_assert_scalar":
            return f"torch._assert_scalar(int({self.value(node.args[0])}), {self.value(node.args[1])})"
        if name in _REFLECTED and not node.kwargs and not issubclass(_number_type(node.args[0]), Tensor):
            return f" {_REFLECTED[name]} ".join(map(self.value, node.args))
        given = {each.name: value for each, value in zip(parameters, node.args)} | dict(node.kwargs)
        if name == "full":  # as below, its value cannot tell its dtype
            given["dtype"] = node.meta["val"].dtype
        texts, by_name = [], False
        for each in parameters:
            # A dtype is a number here, so only its name tells `view(dtype)` from `view(size)`.
            by_name |= each.kwarg_only or each.name not in given or (name == "view" and each.name == "dtype")
            if each.name in given:
                text = self.argument(each.type, given[each.name])
                if _number_type(given[each.name]) is bool and _can_be_tensor(op, each.name):
                    text = f"torch.tensor({text})"  # TorchScript makes an integer of a bool that is a Scalar
                texts.append(f"{each.name}=" * by_name + text)
        name = op._opname if "constrain" in name else _RENAMED.get(name, name)
        return f"{'torch' if op.namespace == 'aten' else f'ops.{op.namespace}'}.{name}({', '.join(texts)})"

    def call(self, node: Node) -> str:
        if isinstance(node.target, OpOverload):
            return self.op(node.target, node)
        if node.target not in _FORMS:
            raise Unwritable(
                f"the op {getattr(node.target, '__name__', node.target)}, for which ATen has no name"
            )
        text = _FORMS[node.target].format(*map(self.value, node.args))
        return f"int({text})" if node.target is operator.pow and _number_type(node) is int else text

    def attribute(self, key: str) -> str:
        if self.is_method:
            return reduce(member, self.method.paths[key].split("."), "self")
        return self.unit.literal(getattr(self.method.owner, self.method.paths[key]))

    def lines(self, graph: Graph, inputs: Sequence[str], ending: str) -> Iterator[str]:
        self.texts |= zip(graph.find_nodes(op="placeholder"), inputs, strict=True)
        for node in graph.nodes:
            if node.op == "get_attr" and node.target in self.method.paths:
                self.texts[node] = self.attribute(node.target)
            elif node.op == "output":
                yield f"{ending} {self.value(node.args[0])}"
            elif node.op == "call_function":
                name = self.texts[node] = f"__{len(self.texts)}"
                if node.target is not HIGHER_ORDER["cond"]:
                    yield f"{name} = {self.call(node)}"
                    continue
                test, *sides, operands = node.args
                for heading, side in zip((f"if bool({self.value(test)}):", "else:"), sides):
                    branch = self.lines(
                        self.method.branches[side.target], [*map(self.value, operands)], f"{name} ="
                    )
                    yield from (heading, *(f"  {line}" for line in branch))


def written(method: TracedMethod, unit: Unit, is_method: bool) -> list[str]:
    """As a function, it has its tensors as constants."""
    writer = _Writer(method, unit, is_method)
    names = {identifier(name): form for name, form in method.forms.items()}
    inputs = [each for name, form in names.items() for each in writer.inputs(form, name)]
    parameters = ["self"] * is_method + [f"{name}: {_type_of(form)}" for name, form in names.items()]
    body = [*writer.checks, *writer.lines(method.flat, inputs, "return")]
    return [f"def {identifier(method.name)}({', '.join(parameters)}):", *(f"  {line}" for line in body)]
