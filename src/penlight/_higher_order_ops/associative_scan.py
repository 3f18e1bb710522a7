"""`associative_scan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.utils._pytree import tree_flatten, tree_unflatten


def associative_scan(
    combine_fn: Callable[[Any, Any], Any],
    xs: Any,
    dim: int,
    reverse: bool = False,
    combine_mode: str = "pointwise",
) -> Any:
    """The running combinations of the slices along `dim` of a tensor, or of a tree of them.

    `combine_fn(earlier, later)` must be associative. It is mapped over the slices, log2(length) times.
    """
    leaves, structure = tree_flatten(xs)
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(f"combine_mode is 'pointwise' or 'generic', not {combine_mode!r}")
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise ValueError("xs must be a tensor, or a tree with only tensors in it")
    if len(lengths := {leaf.size(dim) for leaf in leaves}) > 1:
        raise ValueError(f"the tensors need one length along dimension {dim}, but have {sorted(lengths)}")
    rows = [(leaf.flip(dim) if reverse else leaf.clone()).movedim(dim, 0) for leaf in leaves]
    reach = 1  # each slice has combined this many so far
    while reach < len(rows[0]):
        parts = (
            tree_unflatten([each[cut] for each in rows], structure)
            for cut in (slice(-reach), slice(reach, None))
        )
        combined, found = tree_flatten(penlight.vmap(combine_fn)(*parts))
        if len(combined) != len(rows):
            raise RuntimeError(f"combine_fn must return the structure {structure}, not {found}")
        rows = [penlight.cat([each[:reach], new]) for each, new in zip(rows, combined)]
        reach *= 2
    return tree_unflatten([(each.flip(0) if reverse else each).movedim(0, dim) for each in rows], structure)
