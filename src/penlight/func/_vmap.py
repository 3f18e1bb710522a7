"""Maps a function over a dimension. It is a loop: the function runs once for each slice."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten


def check_randomness(randomness: str) -> None:
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"randomness is 'error', 'different' or 'same', not {randomness!r}")


def check_chunk_size(chunk_size: int | None) -> None:
    """A loop works in chunks of one, which is within any limit."""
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


def _slices(leaves: list[Any], dims: list[int | None]) -> tuple[list[list[Any]], int]:
    """The leaves for each call, and the batch size. An empty batch gets one call, for the results' shapes."""
    for leaf, dim in zip(leaves, dims):
        if dim is not None and not (isinstance(leaf, Tensor) and -leaf.ndim <= dim < leaf.ndim):
            what = f"shape {tuple(leaf.shape)}" if isinstance(leaf, Tensor) else type(leaf).__name__
            raise ValueError(f"vmap cannot map over dimension {dim} of {what}; give it None in in_dims")
    sizes = {leaf.shape[dim] for leaf, dim in zip(leaves, dims) if dim is not None}
    if len(sizes) != 1:
        raise ValueError(f"vmap needs mapped dimensions of one size, but got the sizes {sorted(sizes)}")
    count = sizes.pop()
    if not count:
        return [[x if dim is None else x.sum(dim, dtype=x.dtype) for x, dim in zip(leaves, dims)]], 0
    columns = [[x] * count if dim is None else x.unbind(dim) for x, dim in zip(leaves, dims)]
    return [list(row) for row in zip(*columns)], count


def _joined(values: tuple[Any, ...], dim: int | None, count: int) -> Any:
    first = values[0]
    if dim is None:
        if isinstance(first, Tensor) and not all(x is first or x.equal(first) for x in values):
            raise ValueError("vmap: a result whose out_dims is None differs between slices")
        return first
    if not isinstance(first, Tensor):
        raise ValueError(f"vmap: the function must return tensors, not {type(first).__name__}")
    stacked = penlight.stack(values, dim)
    return stacked if count else stacked.narrow(dim, 0, 0)


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that calls `func` on each slice along `in_dims`, and stacks the results along `out_dims`.

    An argument whose dimension is None is passed whole, as are keywords. `randomness` says whether slices
    get `different` numbers from the default generator, or the `same`, or whether drawing any is an `error`.
    """
    check_randomness(randomness)
    check_chunk_size(chunk_size)

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten(args)
        rows, count = _slices(leaves, _dim_per_leaf("in_dims", in_dims, args))
        state, results = penlight.get_rng_state(), []
        for row in rows:
            if randomness == "same":
                penlight.set_rng_state(state)
            results.append(func(*tree_unflatten(row, structure), **kwargs))
        if randomness == "error" and not state.equal(penlight.get_rng_state()):
            raise RuntimeError(
                "vmap: the function drew random numbers; pass randomness='different' or 'same'"
            )
        flat, structures = zip(*map(tree_flatten, results))
        if any(other != structures[0] for other in structures):
            raise ValueError("vmap: the function's results differ in structure between slices")
        dims = _dim_per_leaf("out_dims", out_dims, results[0])
        return tree_unflatten(
            [_joined(each, dim, count) for each, dim in zip(zip(*flat), dims)], structures[0]
        )

    return mapped
