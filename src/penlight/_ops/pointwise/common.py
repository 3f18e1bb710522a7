"""Pieces that the families of elementwise ops share."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core.dtypes import dtype
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import primitive
from penlight._dispatch.registry import Function, Op
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule
from penlight._ops.shape.copies import _full

ANY = "bool int float complex"
ORDERED = "bool int float"


def places(*aliases: str, special: str = "") -> str:
    """An `export` for a function and a method, their aliases, and a name in `special`."""
    names = [f"{place}:{alias}" for alias in aliases for place in ("torch", "Tensor")]
    return " ".join(["torch", "Tensor", *names, *([f"special:{special}"] if special else [])])


def unary(
    *aliases: str, special: str = "", promote: str = "float", kinds: str = ANY, **facts: Any
) -> Callable[[Function], Op]:
    """A primitive of one tensor. Its in-place form is a function as well as a method."""

    def define(function: Function) -> Op:
        rule = pointwise(function.__name__, promote=promote, kinds=kinds)
        return primitive(rule, places(*aliases, special=special), inplace=places(*aliases), **facts)(function)

    return define


def twin(op: Op) -> Op:
    """A second primitive with the same values, to run in place with a derivative that needs only the result.

    The first saves its input instead, which leaves a program free to change the result.
    """
    return primitive(op.rule, inplace=True, unique_name=f"{op.unique_name}_from_result")(op.definition)


def by_element(xp: ArrayModule, function: Callable[[float], float], input: Array) -> Array:
    """A portable kernel for a function of one number that NumPy lacks."""
    return xp.vectorize(function, otypes=[xp.float64])(input)


def from_scipy(name: str, scipy_name: str) -> Function:
    """A function of `scipy.special`, for the op `name`."""
    try:
        special = importlib.import_module("scipy.special")
    except ImportError as error:
        raise ImportError(f"{name} needs SciPy; install it with pip install 'penlight[special]'") from error
    return getattr(special, scipy_name)


def common_type(*values: Operand | None) -> dtype:
    return _C.result_type([value for value in values if value is not None])


def tensor_like(value: Operand, like: Tensor) -> Tensor:
    """An operand in the dtype of `like`, so that a derivative can call methods on it."""
    if isinstance(value, Tensor):
        return value.to(like.dtype)
    return _full((), value, like.dtype, like.device)
