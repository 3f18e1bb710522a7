"""Jacobians, Hessians and their products with vectors, for functions of a tensor or of a tuple of tensors.

With `create_graph` the results can be differentiated. With `strict`, an output that does not depend on an
input is an error, where it otherwise gives zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import penlight
from penlight import Tensor
from penlight._dispatch.levels import without_history
from penlight.autograd._linearized import Linearized, as_variable

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function: TypeAlias = Callable[..., Any]


def _tensors(values: Any, what: str) -> tuple[Tensor, ...]:
    values = values if isinstance(values, tuple) else (values,)
    if not all(isinstance(value, Tensor) for value in values):
        raise TypeError(
            f"{what} must be a tensor or a tuple of them, not {[type(x).__name__ for x in values]}"
        )
    return values


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _vectors(v: Any, likes: Sequence[Tensor]) -> Sequence[Tensor]:
    if v is None:
        if len(likes) != 1 or likes[0].numel() != 1:
            raise RuntimeError("v can be left out only where it would have a single element")
        return [penlight.ones_like(likes[0])]
    given, needed = ([tuple(x.shape) for x in each] for each in (_tensors(v, "v"), likes))
    if given != needed:
        raise RuntimeError(f"v must have the shapes {needed}, but has {given}")
    return _tensors(v, "v")


@penlight.enable_grad()
def _record(func: Function, inputs: Any, create_graph: bool, strict: bool) -> tuple[Any, Linearized]:
    """The function's result, and its derivative."""
    variables = [as_variable(tensor, create_graph) for tensor in _tensors(inputs, "inputs")]
    result = func(*variables)
    outputs = _tensors(result, "the function's result")
    if strict and not all(output.requires_grad for output in outputs):
        raise RuntimeError("an output does not depend on the inputs; with strict=False that gives zeros")
    shown = _like(result, [output if create_graph else without_history(output) for output in outputs])
    return shown, Linearized(outputs, variables, strict)


def _record_gradient(func: Function, inputs: Any, create_graph: bool, strict: bool) -> tuple[Any, Linearized]:
    """The result of a function that gives one number, and the derivative of its gradient."""
    result, first = _record(func, inputs, create_graph, strict)
    if not isinstance(result, Tensor) or result.numel() != 1:
        raise RuntimeError("a Hessian is of a function whose result is a tensor of one element")
    return result, Linearized(first.pull([penlight.ones_like(result)], True), first.inputs, strict)


def _by_columns(strategy: str, strict: bool, vectorize: bool) -> bool:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f"the strategy is 'reverse-mode' or 'forward-mode', not {strategy!r}")
    if strict and vectorize:
        raise RuntimeError("strict and vectorize exclude each other")
    return strategy == "forward-mode"


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and `v` times its Jacobian."""
    result, derivative = _record(func, inputs, create_graph, strict)
    return result, _like(inputs, derivative.pull(_vectors(v, derivative.outputs), create_graph))


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and its Jacobian times `v`."""
    result, derivative = _record(func, inputs, create_graph, strict)
    return result, _like(result, derivative.push(_vectors(v, derivative.inputs), create_graph))


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and `v` times its Hessian. For a smooth function it is a faster `hvp`."""
    result, derivative = _record_gradient(func, inputs, create_graph, strict)
    return result, _like(inputs, derivative.pull(_vectors(v, derivative.inputs), create_graph))


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The function's result, and its Hessian times `v`."""
    result, derivative = _record_gradient(func, inputs, create_graph, strict)
    return result, _like(inputs, derivative.push(_vectors(v, derivative.inputs), create_graph))


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """A block `[output][input]` for each pair. It takes a pass per output (forward: input) element."""
    by_columns = _by_columns(strategy, strict, vectorize)
    result, derivative = _record(func, inputs, create_graph, strict)
    with penlight.set_grad_enabled(create_graph):
        return _like(result, [_like(inputs, row) for row in derivative.jacobian(create_graph, by_columns)])


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of the gradient of a function that gives one number."""
    by_columns = _by_columns(outer_jacobian_strategy, strict, vectorize)
    _, derivative = _record_gradient(func, inputs, create_graph, strict)
    with penlight.set_grad_enabled(create_graph):
        return _like(inputs, [_like(inputs, row) for row in derivative.jacobian(create_graph, by_columns)])
