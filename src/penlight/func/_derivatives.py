"""Derivatives of functions of nested tensors, by backward passes and by forward mode.

A result has a history only if it depends on a tensor that required gradients outside the transform. That is
how transforms nest: the leaves that one makes count as outside for those that its function calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, TypeAlias

import penlight
from penlight import Tensor
from penlight._core.generator import default_states, restore_default_states
from penlight._core.pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten
from penlight._dispatch.levels import SlicesDiffer, without_history
from penlight._functorch.vmap import check_chunk_size, check_randomness, vmap
from penlight._transforms.crossings import following_writes, split
from penlight._transforms.dual import Dual
from penlight.autograd._linearized import Linearized, as_variable
from penlight.autograd.forward_ad import pair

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
    return tree_map_only(
        Tensor, lambda tensor: tensor if _is_tracked([tensor]) else without_history(tensor), tree
    )


def _flat(tree: Any, what: str, error: type[Exception] = RuntimeError) -> tuple[list[Tensor], Any]:
    leaves, structure = tree_flatten(tree)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise error(f"{what} must be one or more tensors, not {[type(leaf).__name__ for leaf in leaves]}")
    return leaves, structure


def _with_aux(result: Any, has_aux: bool) -> tuple[Any, ...]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError("with has_aux the function must return a pair (result, aux)")
    return result if has_aux else (result,)


def _vector(vectors: Any, structure: Any, likes: Sequence[Tensor]) -> list[Tensor]:
    leaves, given = _flat(vectors, "the vector")
    if given != structure or any(leaf.shape != like.shape for leaf, like in zip(leaves, likes)):
        shapes = tree_unflatten([tuple(like.shape) for like in likes], structure)
        raise RuntimeError(f"the vector must have the structure and the shapes {shapes}")
    return leaves


class _Trace:
    """One run of `func(primals)`, from which derivatives can be taken."""

    def __init__(self, func: Function, primals: Any, has_aux: bool) -> None:
        leaves, self.input_structure = _flat(primals, "what is differentiated with respect to", ValueError)
        keep_history = penlight.is_grad_enabled()
        with penlight.inference_mode(False):
            inputs = [as_variable(leaf, keep_history) for leaf in leaves]
            result = func(tree_unflatten(inputs, self.input_structure))
        for variable in inputs:
            variable._is_spent = True  # type: ignore[attr-defined]
        result, *aux = _with_aux(result, has_aux)
        outputs, self.output_structure = _flat(result, "the function's result")
        self.derivative = Linearized(outputs, inputs)
        self.value, self.aux = _released(result), _released(tuple(aux))

    def pull(self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        leaves = _vector(cotangents, self.output_structure, self.derivative.outputs)
        with penlight.set_grad_enabled(penlight.is_grad_enabled() if create_graph is None else create_graph):
            tracked = _is_tracked([*self.derivative.outputs, *leaves])
            with penlight.inference_mode(False):
                return tree_unflatten(self.derivative.pull(leaves, tracked), self.input_structure)


def _of_some(func: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Function, Any]:
    """A call as a function of the arguments at `argnums` alone, and those arguments."""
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
    return of_chosen, chosen if isinstance(argnums, tuple) else chosen[0]


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace(*_of_some(func, argnums, args, kwargs), has_aux)
        if not isinstance(trace.value, Tensor) or trace.value.ndim:
            raise RuntimeError(
                "grad needs a function whose result is a 0-d tensor; use vjp or jacrev for others"
            )
        gradient = trace.pull(penlight.ones_like(trace.value))
        return gradient, (trace.value, *trace.aux) if has_aux else trace.value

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
    leaves, structure = _flat(primals, "what is differentiated with respect to", ValueError)
    with Dual() as level:
        duals = [pair(level, *each) for each in zip(leaves, _vector(tangents, structure, leaves))]
        with following_writes(level, leaves, duals):
            result, *aux = _with_aux(func(*tree_unflatten(duals, structure)), has_aux)
        outputs, structure = _flat(result, "the function's result")
        if strict and not all(map(level.has, outputs)):
            raise RuntimeError("a result does not depend on an input; with strict=False that gives zeros")
        parts = [split(level, out) if level.has(out) else (out, penlight.zeros_like(out)) for out in outputs]
        aux = tree_map_only(level.has, lambda each: split(level, each)[0], aux)
    return *(tree_unflatten(column, structure) for column in zip(*parts)), *aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The result, and a function from tangents of `primals` to its own, which runs `func` again."""
    kept, states = tree_map_only(Tensor, Tensor.clone, primals), default_states()

    def push(*tangents: Any) -> Any:
        now = default_states()
        restore_default_states(states)
        try:
            return jvp(func, tree_map_only(Tensor, Tensor.clone, kept), tangents)[1]
        finally:
            restore_default_states(now)

    return func(*primals), push


def _basis(likes: Sequence[Tensor]) -> list[Tensor]:
    """A batch of vectors, each with a 1 at one element of one of the tensors."""
    _require_real(likes)
    sizes = [like.numel() for like in likes]
    blocks = []
    for like, size, end in zip(likes, sizes, accumulate(sizes)):
        block = like.new_zeros(sum(sizes), size)
        block.diagonal(size - end).fill_(1)
        blocks.append(block.view(len(block), *like.shape))
    return blocks


def _require_real(tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise RuntimeError("a Jacobian is of real tensors; use view_as_real() on complex ones")


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The function that gives the Jacobian, by a backward pass mapped over the result's elements."""
    check_chunk_size(chunk_size)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        trace = _Trace(*_of_some(func, argnums, args, kwargs), has_aux)
        inputs, outputs = trace.derivative.inputs, trace.derivative.outputs
        _require_real(inputs)
        basis = tree_unflatten(_basis(outputs), trace.output_structure)
        try:
            rows = tree_leaves(vmap(trace.pull, randomness="same", chunk_size=chunk_size)(basis))
        except SlicesDiffer:  # a backward reads its gradient, as one in NumPy does
            lines = [trace.pull(tree_map(itemgetter(at), basis)) for at in range(len(tree_leaves(basis)[0]))]
            rows = [penlight.stack(column) for column in zip(*map(tree_leaves, lines))]
        blocks = zip(*(each.split([out.numel() for out in outputs]) for each in rows))
        found = [
            tree_unflatten(
                [part.reshape(out.shape + x.shape) for part, x in zip(row, inputs)], trace.input_structure
            )
            for out, row in zip(outputs, blocks)
        ]
        jacobian = tree_unflatten(found, trace.output_structure)
        return (jacobian, *trace.aux) if has_aux else jacobian

    return differentiated


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The function that gives the Jacobian, by forward mode that is mapped over the arguments' elements."""
    check_randomness(randomness)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = _of_some(func, argnums, args, kwargs)
        inputs, structure = _flat(chosen, "what is differentiated with respect to", ValueError)

        def push(tangents: Any) -> Any:
            return jvp(of_chosen, (chosen,), (tangents,), has_aux=has_aux)[1:]

        def blocks(columns: Tensor) -> Any:
            _require_real([columns])
            parts = columns.split([x.numel() for x in inputs], -1)
            shaped = [part.reshape(columns.shape[:-1] + x.shape) for part, x in zip(parts, inputs)]
            return tree_unflatten(shaped, structure)

        mapped = vmap(push, out_dims=(-1, 0) if has_aux else -1, randomness=randomness)
        found, *aux = mapped(tree_unflatten(_basis(inputs), structure))
        jacobian = tree_map(blocks, found)
        return (jacobian, tree_map(itemgetter(0), aux[0])) if has_aux else jacobian

    return differentiated


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the Jacobian of the Jacobian, by forward mode over a backward pass."""
    return jacfwd(jacrev(func, argnums), argnums, randomness="same")
