"""Maps a function over a dimension. The function runs once, on tensors that stand for every slice."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import penlight
from penlight import _C, Tensor
from penlight._core.generator import default_states, restore_default_states
from penlight._core.pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten
from penlight._dispatch.exporting import is_in_onnx_export
from penlight._transforms.batch import Batch
from penlight._transforms.crossings import following_writes, join, settled, split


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


def _unmapped(level: Batch, value: Any, dim: int | None, inputs: list[Tensor]) -> Any:
    if dim is None:
        if level.has(value):
            raise ValueError("vmap: a result whose out_dims is None differs between slices")
        return value
    if not isinstance(value, Tensor):
        raise ValueError(f"vmap: the function must return tensors, not {type(value).__name__}")
    if not level.has(value):
        return value.expand(level.batch_size, *value.shape).movedim(0, dim)
    (whole,) = split(level, value)
    if whole.requires_grad and any(_C.same_storage(value, each) for each in inputs):
        _C.seal(whole)  # a write would change the argument and not its history
    return whole.movedim(0, dim) if dim else whole


def _call(
    level: Batch, call: Callable[[list[Any]], Any], leaves: list[Any], dims: list[int | None], out_dims: Any
) -> Any:
    wholes = {
        at: settled(x.movedim(dim, 0) if dim else x)
        for at, (x, dim) in enumerate(zip(leaves, dims))
        if dim is not None
    }
    with level:
        inputs = {at: join(level, whole) for at, whole in wholes.items()}
        with following_writes(level, [*wholes.values()], [*inputs.values()]):
            result = call([inputs.get(at, leaf) for at, leaf in enumerate(leaves)])
        values, structure = tree_flatten(result)
        places = zip(values, _dim_per_leaf("out_dims", out_dims, result))
        return tree_unflatten([_unmapped(level, *place, [*inputs.values()]) for place in places], structure)


def _gathered(combine: Callable[..., Tensor], results: list[Any], out_dims: Any) -> Any:
    places = iter(_dim_per_leaf("out_dims", out_dims, results[0]))
    return tree_map(
        lambda *parts: parts[0] if (dim := next(places)) is None else combine(parts, dim), *results
    )


def _unrolled(
    call: Callable[[list[Any]], Any], leaves: list[Any], dims: list[int | None], out_dims: Any, count: int
) -> Any:
    """The exporter traces above the levels, so it gets a call for each slice."""
    rows = [[x if dim is None else x.select(dim, at) for x, dim in zip(leaves, dims)] for at in range(count)]
    return _gathered(penlight.stack, list(map(call, rows)), out_dims)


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
        leaves, structure = tree_flatten(args)
        dims = _dim_per_leaf("in_dims", in_dims, args)
        count = _batch_size(leaves, dims)

        def call(values: list[Any]) -> Any:
            return func(*tree_unflatten(values, structure), **kwargs)

        if is_in_onnx_export():
            return _unrolled(call, leaves, dims, out_dims, count)
        if chunk_size is None or chunk_size >= count:
            return _call(Batch(count, randomness), call, leaves, dims, out_dims)
        states, results = default_states(), []
        for start in range(0, count, chunk_size):
            if randomness == "same":
                restore_default_states(states)
            size = min(chunk_size, count - start)
            chunk = [x if dim is None else x.narrow(dim, start, size) for x, dim in zip(leaves, dims)]
            results.append(_call(Batch(size, randomness), call, chunk, dims, out_dims))
        return _gathered(penlight.cat, results, out_dims)

    return mapped
