"""Splits in NumPy's manner: into a number of nearly equal parts, or at given positions."""

from __future__ import annotations

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import listed
from penlight._ops.shape.slices import sliced


@composite()
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Tensor | int | Ints | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Ints | None = None,
) -> tuple[Tensor, ...]:
    """Views along `dim`: a number of parts of nearly equal length, or the parts between positions."""
    given = [value for value in (tensor_indices_or_sections, sections, indices) if value is not None]
    if len(given) != 1:
        raise TypeError("tensor_split() needs either a number of sections or the indices to split at")
    if not input.ndim:
        raise RuntimeError("tensor_split needs a tensor with at least one dimension")
    cuts = given[0]
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise RuntimeError(
                f"tensor_split: a tensor of cuts must be int64 with 0 or 1 dimensions, not {cuts}"
            )
        cuts = listed(cuts)
    if isinstance(cuts, int):
        if cuts < 1:
            raise RuntimeError(f"tensor_split needs at least one section, but got {cuts}")
        length, longer = divmod(input.size(dim), cuts)
        try:
            sizes = [length + 1] * longer + [length] * (cuts - longer)
        except MemoryError:
            raise RuntimeError(f"tensor_split: there is no memory for {cuts} sections") from None
        return input.split_with_sizes(sizes, dim)
    return tuple(sliced(input, dim, start, end) for start, end in zip((0, *cuts), (*cuts, None)))


def _split_evenly(name: str, input: Tensor, cuts: int | Ints, dim: int, rank: int) -> tuple[Tensor, ...]:
    if input.ndim < rank:
        raise RuntimeError(f"{name} needs {rank} or more dimensions, but the shape is {tuple(input.shape)}")
    if isinstance(cuts, int) and (cuts < 1 or input.shape[dim] % cuts):
        raise RuntimeError(
            f"{name} cannot cut a dimension of size {input.shape[dim]} into {cuts} equal parts"
        )
    return tensor_split(input, cuts, dim)


@composite()
def hsplit(input: Tensor, indices_or_sections: int | Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 1, or 0 for a vector. A number of sections must divide the size."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), 1)


@composite()
def vsplit(input: Tensor, indices_or_sections: int | Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 0. A number of sections must divide the size."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


@composite()
def dsplit(input: Tensor, indices_or_sections: int | Ints) -> tuple[Tensor, ...]:
    """`tensor_split` along dimension 2. A number of sections must divide the size."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)
