"""Ops that put tensors side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations as distinct_choices
from itertools import combinations_with_replacement
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, keep_out_apart, native_primitive
from penlight._ops.creation.from_data import tensor
from penlight._ops.shape.broadcasting import meshgrid, raised


@native_primitive("torch torch:concat torch:concatenate", tangent="tensors")
def cat(core: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. One of shape (0,) fits anywhere."""
    return core.cat(tensors, dim)


@derivative(cat, "tensors")
def _(grad: Tensor, tensors_shape: Sequence[Ints], dim: int) -> tuple[Tensor, ...]:
    if (0,) not in tensors_shape:
        return grad.split_with_sizes([shape[dim] for shape in tensors_shape], dim)
    lengths = [0 if shape == (0,) else shape[dim] for shape in tensors_shape]
    parts = grad.split_with_sizes(lengths, dim if grad.ndim > 1 else 0)
    return tuple(part.reshape(shape) for part, shape in zip(parts, tensors_shape))


@native_primitive("torch", tangent="tensors")
def stack(core: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    return core.stack(tensors, dim)


@derivative(stack, "tensors")
def _(grad: Tensor, dim: int) -> tuple[Tensor, ...]:
    return grad.unbind(dim)


keep_out_apart(cat, casts=True)
keep_out_apart(stack, casts=True)


def _join_raised(name: str, tensors: Sequence[Tensor], rank: int, dim: int) -> Tensor:
    if not tensors:
        raise RuntimeError(f"{name} needs at least one tensor")
    return cat([raised(tensor, rank) for tensor in tensors], dim)


@composite("torch")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors end to end, and other tensors along dimension 1."""
    return _join_raised("hstack", tensors, 1, int(bool(tensors) and tensors[0].ndim > 1))


@composite("torch torch:row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 0, with a vector as one row."""
    return _join_raised("vstack", tensors, 2, 0)


@composite("torch")
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 2, after `atleast_3d`."""
    return _join_raised("dstack", tensors, 3, 2)


@composite("torch")
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 1, with a vector as one column."""
    columns = [tensor.reshape(tensor.numel(), 1) if tensor.ndim < 2 else tensor for tensor in tensors]
    return _join_raised("column_stack", columns, 2, 1)


@composite("torch")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from every vector. One vector comes back as it is."""
    grids = meshgrid(tensors)
    if any(tensor.ndim != 1 for tensor in tensors):
        raise RuntimeError("cartesian_prod takes vectors, not 0-d tensors")
    return tensors[0] if len(tensors) == 1 else stack([grid.reshape(-1) for grid in grids], 1)


@composite("torch")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in their order."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations needs a vector and r >= 0, but got {tuple(input.shape)} and {r}")
    choose = combinations_with_replacement if with_replacement else distinct_choices
    chosen = tensor(
        [at for row in choose(range(len(input)), r) for at in row], dtype=dtypes.int64, device=input.device
    )
    return input[chosen.view(-1, r) if r else chosen]
