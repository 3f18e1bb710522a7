"""Derivatives of functions of nested tensors, by ordinary backward passes.

A result has a history only if it depends on a tensor that required gradients outside the transform. That is
how transforms nest: the leaves that one makes count as outside for those that its function calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import penlight
from penlight import Tensor
from penlight._core.pytree import tree_flatten, tree_map_only, tree_unflatten
from penlight.autograd._linearized import Linearized, as_variable
from penlight.func._vmap import check_chunk_size, check_randomness

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | tuple[int, ...]


def _is_tracked(tensors: Iterable[Tensor]) -> bool:
    """Whether gradients can flow from these to a leaf other than those that finished transforms made."""
    pending: list[Any] = [tensor.grad_fn or tensor for tensor in tensors if tensor.requires_grad]
    seen = set(pending)
    while pending and penlight.is_grad_enabled():
        node = pending.pop()
        leaf = node if isinstance(node, Tensor) else node._leaf
        if leaf is not None and not getattr(leaf, "_is_spent", False):
            return True
        if leaf is None:
            pending += (new := {earlier for earlier, _ in node.next_functions if earlier} - seen)
            seen |= new
    return False


def _released(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor if _is_tracked([tensor]) else tensor.detach(), tree)


def _flat(tree: Any, what: str, error: type[Exception] = RuntimeError) -> tuple[list[Tensor], Any]:
    leaves, structure = tree_flatten(tree)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise error(f"{what} must be one or more tensors, not {[type(leaf).__name__ for leaf in leaves]}")
    return leaves, structure


class _Trace:
    """One run of `func(primals)`, from which derivatives can be taken."""

    def __init__(self, func: Function, primals: Any, has_aux: bool, strict: bool = False) -> None:
        leaves, self.input_structure = _flat(primals, "what is differentiated with respect to", ValueError)
        keep_history = penlight.is_grad_enabled()
        with penlight.inference_mode(False):
            inputs = [as_variable(leaf, keep_history) for leaf in leaves]
            result = func(tree_unflatten(inputs, self.input_structure))
        for variable in inputs:
            variable._is_spent = True  # type: ignore[attr-defined]
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError("with has_aux the function must return a pair (result, aux)")
        result, *aux = result if has_aux else (result,)
        outputs, self.output_structure = _flat(result, "the function's result")
        self.derivative = Linearized(outputs, inputs, strict)
        self.value, self.aux = _released(result), _released(tuple(aux))

    def _apply(self, product: Function, vectors: Any, structure: Any, likes: Sequence[Tensor]) -> Any:
        leaves, given = _flat(vectors, "the vector")
        if given != structure or any(leaf.shape != like.shape for leaf, like in zip(leaves, likes)):
            shapes = tree_unflatten([tuple(like.shape) for like in likes], structure)
            raise RuntimeError(f"the vector must have the structure and the shapes {shapes}")
        tracked = _is_tracked([*self.derivative.outputs, *leaves])
        with penlight.inference_mode(False):
            return product(leaves, tracked)

    def pull(self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        with penlight.set_grad_enabled(penlight.is_grad_enabled() if create_graph is None else create_graph):
            found = self._apply(
                self.derivative.pull, cotangents, self.output_structure, self.derivative.outputs
            )
        return tree_unflatten(found, self.input_structure)

    def push(self, *tangents: Any) -> Any:
        found = self._apply(self.derivative.push, tangents, self.input_structure, self.derivative.inputs)
        return tree_unflatten(found, self.output_structure)

    def jacobian(self, by_columns: bool) -> Any:
        if any(tensor.is_complex() for tensor in (*self.derivative.inputs, *self.derivative.outputs)):
            raise RuntimeError("a Jacobian is of real tensors; use view_as_real() on complex ones")
        tracked = _is_tracked(self.derivative.outputs)
        with penlight.inference_mode(False):
            rows = self.derivative.jacobian(tracked, by_columns)
        return tree_unflatten(
            [tree_unflatten(row, self.input_structure) for row in rows], self.output_structure
        )


def _trace_some(func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> _Trace:
    """Traces a call as a function of the arguments at `argnums` alone."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    places = [n % len(args) for n in numbers if isinstance(n, int) and -len(args) <= n < len(args)]
    if not numbers or len(set(places)) != len(numbers):
        raise RuntimeError(
            f"argnums={argnums!r} must name distinct places among {len(args)} positional arguments"
        )

    def of_chosen(chosen: Any) -> Any:
        replaced = dict(zip(places, chosen if isinstance(argnums, tuple) else (chosen,)))
        return func(*(replaced.get(at, arg) for at, arg in enumerate(args)), **kwargs)

    chosen = tuple(args[at] for at in places)
    return _Trace(of_chosen, chosen if isinstance(argnums, tuple) else chosen[0], has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _trace_some(func, argnums, has_aux, args, kwargs)
        if not isinstance(trace.value, Tensor) or trace.value.ndim:
            raise RuntimeError(
                "grad needs a function whose result is a 0-d tensor; use vjp or jacrev for others"
            )
        return trace.pull(penlight.ones_like(trace.value)), (
            trace.value,
            *trace.aux,
        ) if has_aux else trace.value

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient for the arguments at `argnums`.

    With `has_aux`, `func` returns `(result, aux)`, and the new function `(gradient, aux)`.
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result, and a function from its cotangents to those of `primals`."""
    trace = _Trace(lambda args: func(*args), primals, has_aux)
    return trace.value, trace.pull, *trace.aux


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """The result, and its derivative along `tangents`. Both arguments are tuples."""
    if not (isinstance(primals, tuple) and isinstance(tangents, tuple)):
        raise RuntimeError("jvp takes its primals and its tangents as tuples, such as (x,) and (v,)")
    trace = _Trace(lambda args: func(*args), primals, has_aux, strict)
    return trace.value, trace.push(*tangents), *trace.aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The result, and a function from tangents of `primals` to that of the result."""
    trace = _Trace(lambda args: func(*args), primals, has_aux=False)
    return trace.value, trace.push


def _jacobian(func: Function, argnums: Argnums, has_aux: bool, by_columns: bool) -> Function:
    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _trace_some(func, argnums, has_aux, args, kwargs)
        return (trace.jacobian(by_columns), *trace.aux) if has_aux else trace.jacobian(by_columns)

    return differentiated


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The function that gives the Jacobian, by a backward pass for each element of the result."""
    check_chunk_size(chunk_size)
    return _jacobian(func, argnums, has_aux, by_columns=False)


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The function that gives the Jacobian, by a pass for each element of the arguments. `func` runs once."""
    check_randomness(randomness)
    if randomness == "different":
        raise NotImplementedError(
            "jacfwd runs the function once, so every column has the same random numbers"
        )
    return _jacobian(func, argnums, has_aux, by_columns=True)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the Jacobian of the Jacobian."""
    return jacrev(jacrev(func, argnums), argnums)
