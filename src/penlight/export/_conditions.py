"""The conditions on inputs that PyTorch's files hold as Python text. They are interpreted, never executed."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from penlight._core.tensor import Tensor
from penlight._graph import symbols

LONGEST_CONDITION = 20_000  # characters
_MOST_BITS = 4096  # of a power or a shift
Reader = Callable[[Mapping[str, Any]], Any]


def _power(base: Any, exponent: Any) -> Any:
    if (
        isinstance(base, int)
        and isinstance(exponent, int)
        and symbols.hint(base).bit_length() * exponent > _MOST_BITS
    ):
        raise OverflowError("a power is too large")
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    getattr(ast, kind): getattr(operator, name)
    for kind, name in zip(
        "Add Sub Mult Div FloorDiv Mod BitAnd BitOr BitXor USub UAdd Not Eq NotEq Lt LtE Gt GtE".split(),  # noqa: SIM905
        "add sub mul truediv floordiv mod and_ or_ xor neg pos not_ eq ne lt le gt ge".split(),  # noqa: SIM905
    )
} | {ast.Pow: _power}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, float, int, max, min, round)},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "log2", "sqrt", "trunc")},
    **{f"torch.{name}": getattr(symbols, name) for name in dir(symbols) if name.startswith("sym_")},
    "torch._sym_sqrt": symbols.sym_sqrt,
}
_OF_TENSORS = ("size", "stride", "storage_offset")


def _number(node: ast.expr) -> Reader:
    read = _reader(node)

    def number(given: Mapping[str, Any]) -> Any:
        if not isinstance(value := read(given), int | float):
            raise TypeError(f"a {type(value).__name__} is not a number")
        return value

    return number


def _applied(function: Callable[..., Any], operands: Sequence[ast.expr]) -> Reader:
    readers = list(map(_number, operands))
    return lambda given: function(*(read(given) for read in readers))


def _member(owner: Any, name: str) -> Any:
    """A field of a named tuple or a dataclass."""
    return owner[owner._fields.index(name)] if isinstance(owner, tuple) else vars(owner)[name]  # type: ignore[attr-defined]


def _of_tensor(tensor: Any, name: str) -> Any:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a {type(tensor).__name__} is not a tensor")
    return getattr(tensor, name)()


def _reader(node: ast.expr) -> Reader:
    match node:
        case ast.Constant(value=int() | float() as value):
            return lambda given: value
        case ast.Name(id="L"):
            return lambda given: given
        case ast.Subscript(value=owner, slice=ast.Constant(value=int() | str() as key)):
            container = _reader(owner)
            return lambda given: container(given)[key]
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=[], keywords=[]) if (
            name in _OF_TENSORS
        ):
            tensor = _reader(owner)
            return lambda given: _of_tensor(tensor(given), name)
        case ast.Call(func=function, args=operands, keywords=[]) if ast.unparse(function) in _FUNCTIONS:
            return _applied(_FUNCTIONS[ast.unparse(function)], operands)
        case ast.Attribute(value=owner, attr=name) if not name.startswith("_"):
            holder = _reader(owner)
            return lambda given: _member(holder(given), name)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], (left, right))
        case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
            return _applied(_OPERATORS[type(unary)], (operand,))
        case ast.BoolOp(logic, operands):
            parts, combine = list(map(_number, operands)), all if isinstance(logic, ast.And) else any
            return lambda given: combine(read(given) for read in parts)
        case ast.IfExp(test, body, orelse):
            choice, first, second = map(_number, (test, body, orelse))
            return lambda given: first(given) if choice(given) else second(given)
    raise RuntimeError(
        f"a condition on inputs may only do arithmetic on sizes, but has {ast.unparse(node)[:80]!r}"
    )


@lru_cache(maxsize=1024)
def parsed(text: str) -> Reader:
    if len(text) > LONGEST_CONDITION:
        raise RuntimeError(f"a condition on inputs has over {LONGEST_CONDITION} characters")
    return _number(ast.parse(text, mode="eval").body)


def holds_for(text: str, names: Sequence[str], args: Any, kwargs: Any, leaves: Sequence[Any]) -> Any:
    given = {"flat_args": leaves, "args": args, "kwargs": kwargs} | dict(zip(names, args)) | kwargs
    spread: dict[str, list[Any]] = {}  # PyTorch names the items of `*rest` as rest_0 and so on
    for name, value in zip(names, args):
        if numbered := re.fullmatch(r"(.+)_\d+", name):
            spread.setdefault(numbered[1], []).append(value)
    try:
        return parsed(text)(given | {name: items for name, items in spread.items() if name not in names})
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise RuntimeError(
            f"cannot evaluate the program's condition {text} ({error!r}); module(check_guards=False) skips it"
        ) from None
