"""Lowers calls of ops, operators and built-in functions. Each finds its function when it first runs."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from penlight import Tensor
from penlight.jit import _binding
from penlight.jit._binding import Plan, pure_plan
from penlight.jit._flow import Fixed, Flow, Value
from penlight.jit._machine import Error, fetcher
from penlight.jit._plain_ops import PLAIN
from penlight.jit._values import Instance

Function = Callable[..., Any]

# Python's name, which serves tensors and a file's own classes, and the op that serves other values.
OPERATORS: dict[type, tuple[str, str]] = {
    **{
        getattr(ast, name): (name.lower(),) * 2
        for name in ("Add", "Sub", "FloorDiv", "Pow", "Eq", "Lt", "Gt")
    },
    **{getattr(ast, f"Bit{name}"): (name.lower(), f"__{name.lower()}__") for name in ("And", "Or", "Xor")},
    ast.Mult: ("mul", "mul"),
    ast.Div: ("truediv", "div"),
    ast.Mod: ("mod", "remainder"),
    ast.MatMult: ("matmul", "matmul"),
    ast.LShift: ("lshift", "__lshift__"),
    ast.RShift: ("rshift", "__rshift__"),
    ast.NotEq: ("ne", "ne"),
    ast.LtE: ("le", "le"),
    ast.GtE: ("ge", "ge"),
    ast.USub: ("neg", "neg"),
    ast.Invert: ("invert", "bitwise_not"),
    ast.Not: ("", "__not__"),
    ast.Is: ("", "__is__"),
    ast.IsNot: ("", "__isnot__"),
}
_SAME_NAMES = "abs all any bin chr dict divmod hex len list max min ord pow round sorted sum"
BUILTINS: dict[str, str | Function] = {
    **{name: name for name in _SAME_NAMES.split()},
    **{"int": "Int", "float": "Float", "bool": "Bool", "complex": "Complex", "str": "str", "print": "Print"},
    **{each.__name__: each for each in (range, zip, enumerate)},
}
_FOLDED = {"eq", "ne", "lt", "le", "gt", "ge", "__is__", "__isnot__", "__not__", "Bool", "Int", "Float"}
_FOLDED |= {"neg", "add", "sub", "mul", "div", "floordiv"}
_WHOLE = (Tensor, int, float, str, type(None))  # values that have no parts
_IMPLICIT: dict[str, Function] = {"int": int, "float": float, "number": Tensor.item}
_SPECIAL = {"len": "__len__", "Bool": "__bool__", "_set_item": "__setitem__", "Delete": "__delitem__"}


def raise_error(message: Any = "", kind: Any = None) -> None:
    raise Error(f"{kind}: {message}" if kind else f"{message}")


def unpacked(items: Any, count: int, star: int | None) -> Any:
    if not isinstance(items, tuple | list) or (
        len(items) != count if star is None else len(items) < count - 1
    ):
        raise RuntimeError(f"a {type(items).__name__} cannot be unpacked into {count} values")
    if star is None:
        return items
    stop = len(items) - (count - 1 - star)
    return *items[:star], items[star:stop], *items[stop:]


def items_of(items: Any) -> Iterator[tuple[Any]]:
    return zip(items)


def _listed(*items: Any) -> list[Any]:
    return [*items]


def _is_whole(value: Any) -> bool:
    return (
        not (value.is_floating_point() or value.is_complex())
        if isinstance(value, Tensor)
        else type(value) is int
    )


def _early(name: str, args: Sequence[Any], keywords: Sequence[str], version: int) -> Plan | None:
    """The ops that meant something else in files of an early version."""
    if version < 4 and name in ("div", "div_") and len(args) == 2 and isinstance(args[0], Tensor):
        divide = Tensor.div_ if name == "div_" else Tensor.div
        return Plan(
            lambda a, b: divide(a, b, rounding_mode="trunc" if _is_whole(a) and _is_whole(b) else None), 2
        )
    if version < 5 and name == "full" and "out" not in keywords:

        def full(size: Any, value: Any, *options: Any) -> Any:
            is_typed = dict(zip(keywords, options)).get("dtype") is not None
            args = size, float(value) if isinstance(value, int) and not is_typed else value, *options
            function, count, *_ = _binding.plan("aten", "full", args, keywords, {})
            return function(*args[:count])

        return Plan(full, len(args))
    return None


class Operations(Flow):
    def __init__(self, count: int, call_method: Function) -> None:
        super().__init__(count)
        self.call_method = call_method

    def late(self, label: str, choose: Callable[..., Plan], operands: Sequence[Value]) -> int:
        """A step that puts the function that it chooses in its own place."""

        def first(*args: Any) -> Any:
            function, count, is_final, as_node = choose(args, fixed)
            result = function(*args[:count])
            if is_final:
                code[:2] = function, fetcher(reads[:count])
                step.containers = [at for at, each in enumerate(args) if not isinstance(each, _WHOLE)]
                step.gives_container, step.gives_tensor = (
                    not isinstance(result, _WHOLE),
                    isinstance(result, Tensor),
                )
                step.as_node = as_node
            return result

        step = self.step(label, first, operands)
        code, reads = step.code, step.reads
        fixed = {at: self.fixed[slot] for at, slot in enumerate(reads) if slot in self.fixed}
        return step.result

    def op(
        self,
        space: str,
        name: str,
        args: Sequence[Value],
        keywords: Sequence[str] = (),
        version: int = 10,
        method: str = "",
        on_tensors: Function | None = None,
    ) -> Value:
        """An object of a file's class has its `method` called instead, and tensors have `on_tensors`."""
        known = [each.value for each in args if isinstance(each, Fixed)]
        if space == "aten" and name in _FOLDED and len(known) == len(args) and not keywords:
            plain = int | float | None if name == "mul" or name == "add" else int | float | str | None
            if all(isinstance(each, plain) for each in known):
                with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                    return Fixed(PLAIN[name](*known))
        method, call_method = method or _SPECIAL.get(name, ""), self.call_method

        def choose(args: Any, fixed: Any) -> Plan:
            if method and args and isinstance(args[0], Instance):
                return Plan(lambda owner, *args: call_method(owner, method, keywords, args), len(args))
            if on_tensors and _binding.is_about_tensors(args):
                return pure_plan(on_tensors, len(args))
            early = _early(name, args, keywords, version) if space == "aten" else None
            return early or _binding.plan(space, name, args, keywords, fixed)

        return self.late(f"{space}::{name}", choose, args)

    def operator(self, sign: ast.AST, *operands: Value, in_place: bool = False) -> Value:
        if isinstance(sign, ast.In | ast.NotIn):
            found = self.op("aten", "__contains__", operands[::-1], method="__contains__")
            return found if isinstance(sign, ast.In) else self.op("aten", "__not__", [found])
        python, name = OPERATORS[type(sign)]
        if not python:
            return self.op("aten", name, operands)
        on_tensors = getattr(operator, f"__{'i' * in_place}{python}__")
        if not in_place or name not in ("add", "mul"):
            return self.op("aten", name, operands, method=f"__{python}__", on_tensors=on_tensors)

        def choose(args: Any, fixed: Any) -> Plan:
            if isinstance(args[0], list):
                return Plan(on_tensors, 2)
            return pure_plan(on_tensors if isinstance(args[0], Tensor) else PLAIN[name], 2)

        return self.late(f"aten::{name}_", choose, operands)

    def builtin(self, name: str, args: Sequence[Value], keywords: Sequence[str]) -> Value:
        if isinstance(found := BUILTINS[name], str):
            return self.op("aten", found, args, keywords)
        return self.emit(f"prim::{name}", _binding.with_keywords(found, len(args), keywords).function, *args)

    def implicit(self, kind: str, value: Value) -> Value:
        """`annotate` with a number's type turns a tensor into that number."""
        convert = _IMPLICIT.get(kind)
        if convert is None:
            return value
        return self.emit("aten::Implicit", lambda x: convert(x) if isinstance(x, Tensor) else x, value)

    def new_list(self, items: Sequence[Value]) -> Value:
        return self.container("prim::ListConstruct", _listed, *items)

    def item(self, owner: Value, key: Value) -> Value:
        at = key.value if isinstance(key, Fixed) else None
        if isinstance(owner, tuple) and type(at) is int and -len(owner) <= at < len(owner):
            return owner[at]

        def choose(args: Any, fixed: Any) -> Plan:
            return (Plan if isinstance(args[0], Instance) else pure_plan)(operator.getitem, 2)

        return self.late("aten::__getitem__", choose, (owner, key))

    def only_reads_lists(self, name: str) -> bool:
        return name in ("__contains__", "sum", "eq", "ne") or name not in PLAIN
