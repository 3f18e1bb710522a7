"""Maps a function over a dimension. The function runs once, on tensors that stand for every slice."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.generator import default_states, restore_default_states
from penlight._core.pytree import TreeSpec, tree_flatten, tree_leaves, tree_map
from penlight._core.pytree import _broadcast_to_and_flatten as _broadcast_to_and_flatten
from penlight._core.pytree import tree_unflatten as tree_unflatten  # tensordict imports it from here
from penlight._dispatch.exporting import state
from penlight._functorch._runs import _add_batch_dim as _add_batch_dim
from penlight._functorch._runs import _remove_batch_dim as _remove_batch_dim
from penlight._functorch._runs import new_run, run_numbered


def check_randomness(randomness: str) -> None:
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"randomness is 'error', 'different' or 'same', not {randomness!r}")


def check_chunk_size(chunk_size: int | None) -> None:
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")


def _dim_per_leaf(name: str, dims: Any, tree: Any) -> list[int | None]:
    """One dimension in `dims` stands for all the leaves of the part of `tree` in its place."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    if isinstance(dims, dict) and isinstance(tree, dict) and dims.keys() == tree.keys():
        return [dim for key in tree for dim in _dim_per_leaf(name, dims[key], tree[key])]
    parts = (tree,) if isinstance(tree, Tensor) else tree
    if isinstance(dims, tuple | list) and isinstance(parts, tuple | list) and len(dims) == len(parts):
        return [dim for pair in zip(dims, parts) for dim in _dim_per_leaf(name, *pair)]
    raise ValueError(f"vmap: {name} has {dims!r} for values of the form {tree_map(type, tree)}")


def _batch_size(leaves: list[Any], dims: list[int | None]) -> int:
    for leaf, dim in zip(leaves, dims):
        if dim is not None and not (isinstance(leaf, Tensor) and -leaf.ndim <= dim < leaf.ndim):
            what = f"shape {tuple(leaf.shape)}" if isinstance(leaf, Tensor) else type(leaf).__name__
            raise ValueError(f"vmap cannot map over dimension {dim} of {what}; give it None in in_dims")
    sizes = {leaf.shape[dim] for leaf, dim in zip(leaves, dims) if dim is not None}
    if len(sizes) != 1:
        raise ValueError(f"vmap needs mapped dimensions of one size, but got the sizes {sorted(sizes)}")
    return sizes.pop()


def _get_name(func: Callable[..., Any]) -> str:
    return getattr(func, "__name__", type(func).__name__)


def _maybe_remove_batch_dim(
    name: str, batched_output: Any, vmap_level: int, batch_size: int, out_dim: int | None
) -> Any:
    run = run_numbered(vmap_level)
    if out_dim is None:
        if run.level.has(batched_output):
            raise ValueError("vmap: a result whose out_dims is None differs between slices")
        return batched_output
    if not isinstance(batched_output, Tensor):
        raise ValueError(f"vmap: the function must return tensors, not {type(batched_output).__name__}")
    return run.leave(batched_output, out_dim)


# tensordict replaces the next three functions, so they have PyTorch's names and parameters.


def _process_batched_inputs(
    in_dims: Any, args: Any, func: Any
) -> tuple[int, list[int | None], list[Any], TreeSpec]:
    leaves, structure = tree_flatten(args)
    dims = _dim_per_leaf("in_dims", in_dims, args)
    return _batch_size(leaves, dims), dims, leaves, structure


def _create_batched_inputs(
    flat_in_dims: list[int | None], flat_args: list[Any], vmap_level: int, args_spec: TreeSpec
) -> Any:
    run = run_numbered(vmap_level)
    return args_spec.unflatten(
        x if dim is None else run.enter(x, dim) for x, dim in zip(flat_args, flat_in_dims)
    )


def _unwrap_batched(batched_outputs: Any, out_dims: Any, vmap_level: int, batch_size: int, func: Any) -> Any:
    values, structure = tree_flatten(batched_outputs)
    places = zip(values, _dim_per_leaf("out_dims", out_dims, batched_outputs))
    return structure.unflatten(
        _maybe_remove_batch_dim("", x, vmap_level, batch_size, dim) for x, dim in places
    )


def _gathered(combine: Callable[..., Tensor], results: list[Any], out_dims: Any) -> Any:
    places = iter(_dim_per_leaf("out_dims", out_dims, results[0]))
    return tree_map(
        lambda *parts: parts[0] if (dim := next(places)) is None else combine(parts, dim), *results
    )


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that gives `func` of each slice along `in_dims`, stacked along `out_dims`.

    An argument whose dimension is None is passed whole, as are keywords. `randomness` says whether slices
    get `different` random numbers, or the `same`, or whether drawing any is an `error`. With `chunk_size`,
    `func` runs for that many slices at a time.
    """
    check_randomness(randomness)
    check_chunk_size(chunk_size)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        count, dims, leaves, structure = _process_batched_inputs(in_dims, args, func)

        def call(values: list[Any], size: int) -> Any:
            with new_run(size, randomness) as run:
                inputs = _create_batched_inputs(dims, values, run.number, structure)
                with run.following_writes():
                    result = func(*inputs, **kwargs)
                return _unwrap_batched(result, out_dims, run.number, size, func)

        if state.recorder is not None:  # a level is a layout of memory, which no graph describes
            rows = state.recorder.for_each_slice(
                lambda row: func(*structure.unflatten(row), **kwargs), leaves, dims, count, randomness
            )
            return _gathered(penlight.stack, rows, out_dims)
        if chunk_size is None or chunk_size >= count:
            return call(leaves, count)
        states, results = default_states(), []
        for start in range(0, count, chunk_size):
            if randomness == "same":
                restore_default_states(states)
            size = min(chunk_size, count - start)
            chunk = [x if dim is None else x.narrow(dim, start, size) for x, dim in zip(leaves, dims)]
            results.append(call(chunk, size))
        return _gathered(penlight.cat, results, out_dims)

    return mapped
