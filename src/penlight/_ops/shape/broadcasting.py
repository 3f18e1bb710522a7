"""Views that bring several tensors to one rank or one shape."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_integer
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Size
from penlight._dispatch.definitions import composite


def _tensors(name: str, arguments: Sequence[Any]) -> Sequence[Tensor]:
    """The tensors, whether they came as arguments or in one list."""
    tensors = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple) else arguments
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}() takes tensors, not {type(tensor).__name__}")
    return tensors


def raised(tensor: Tensor, rank: int) -> Tensor:
    """With at least `rank` dimensions. A vector lies along dimension 1, and a third dimension goes last."""
    while tensor.ndim < rank:
        tensor = tensor.unsqueeze(2 if tensor.ndim == 2 else 0)
    return tensor


def _at_least(rank: int, arguments: Sequence[Any]) -> Any:
    results = tuple(raised(tensor, rank) for tensor in _tensors(f"atleast_{rank}d", arguments))
    return results[0] if len(arguments) == 1 and isinstance(arguments[0], Tensor) else results


@composite("torch")
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, with a 0-d one as shape (1,)."""
    return _at_least(1, tensors)


@composite("torch")
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, with shape (N,) as (1, N)."""
    return _at_least(2, tensors)


@composite("torch")
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, with shape (N,) as (1, N, 1) and (M, N) as (M, N, 1)."""
    return _at_least(3, tensors)


@composite("torch")
def broadcast_shapes(*shapes: int | Ints) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    tuples = [(shape,) if isinstance(shape, int) else tuple(map(as_integer, shape)) for shape in shapes]
    if any(size < 0 for shape in tuples for size in shape):
        raise ValueError(f"broadcast_shapes: sizes must be 0 or more, but got {tuples}")
    return Size(_C.broadcast_shapes(tuples))


@composite("torch")
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    given = _tensors("broadcast_tensors", [tensors])
    shape = _C.broadcast_shapes([tensor.shape for tensor in given])
    return tuple(tensor.expand(shape) for tensor in given)


@composite("torch")
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For vectors of lengths A, B, ..., views in the shape (A, B, ...). `indexing="xy"` swaps A and B."""
    vectors = _tensors("meshgrid", tensors)
    if not vectors or any(vector.ndim > 1 or vector.dtype is not vectors[0].dtype for vector in vectors):
        found = [(tuple(vector.shape), vector.dtype) for vector in vectors]
        raise RuntimeError(f"meshgrid needs one or more vectors of one dtype, but got {found}")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    shape = [vector.numel() for vector in vectors]
    grids = [
        vector.view([size if at == dim else 1 for at, size in enumerate(shape)]).expand(shape)
        for dim, vector in enumerate(vectors)
    ]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(grids) > 1 else grid for grid in grids)
