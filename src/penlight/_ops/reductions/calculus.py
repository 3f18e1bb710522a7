"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core.dtypes import dtype, kind_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import floating, require_kind, widened, wrap_dim, wrap_dims
from penlight._ops.shape.joins import cat


def _steps(points: Tensor, dim: int) -> Tensor:
    return (points.long() if kind_of(points.dtype) == "int" else widened(points)).diff(dim=dim)


def _trapezia(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> tuple[Tensor, dtype]:
    """The area over each interval, and the type of the result."""
    if x is not None and dx is not None:
        raise TypeError(f"{name} takes either x or dx")
    count, dim = y.size(dim), wrap_dim(dim, y.ndim) - y.ndim
    for given in (y, y if x is None else x):
        require_kind(name, given.dtype, "int float complex")
    result_type = floating(y.dtype if x is None else _C.promote_types(y.dtype, x.dtype))
    y = widened(y.to(result_type))
    if not count:
        return y, result_type
    means = (y.narrow(dim, 0, count - 1) + y.narrow(dim, 1, count - 1)) / 2
    if x is None:
        return means if dx is None else means * dx, result_type
    points = x.reshape(-1, *[1] * (-dim - 1)) if x.ndim == 1 else x
    if points.ndim < -dim or points.shape[dim] != count:
        raise RuntimeError(
            f"{name} needs an x for each of the {count} samples of y, but x has shape {tuple(x.shape)}"
        )
    return means * _steps(points, dim), result_type


@composite("torch torch:trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral by the trapezoid rule, for samples at the points `x`, or `dx` (by default 1) apart."""
    if x is None and y.is_floating_point() and y.size(dim) > 1:
        # With even steps, each inner sample counts once and each end by half.
        samples = widened(y)
        ends = samples.select(dim, 0) + samples.select(dim, -1)
        total = samples.narrow(dim, 1, y.size(dim) - 2).sum(dim) + ends / 2
        return (total if dx is None else total * dx).to(y.dtype)
    areas, result_type = _trapezia("trapezoid", y, x, dx, dim)
    return areas.sum(wrap_dim(dim, y.ndim) - y.ndim).to(result_type)


@composite("torch")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    areas, result_type = _trapezia("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(wrap_dim(dim, y.ndim) - y.ndim).to(result_type)


def _slopes(values: Tensor, steps: Tensor | None, edge_order: int) -> Tensor:
    """Along the last dimension: those of the parabola through each sample and its two neighbours."""
    if steps is None:
        secants, steps = values.diff(), values.new_ones(values.shape[-1] - 1)
        inner = (values[..., 2:] - values[..., :-2]) / 2
    else:
        secants = values.diff() / steps
        inner = (secants[..., :-1] * steps[1:] + secants[..., 1:] * steps[:-1]) / (steps[:-1] + steps[1:])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first = first - secants[..., :2].diff() * steps[0] / steps[:2].sum()
        last = last + secants[..., -2:].diff() * steps[-1] / steps[-2:].sum()
    return cat([first, inner, last], -1)


def _gradient_along(input: Tensor, dim: int, spacing: Operand, edge_order: int) -> Tensor:
    count = input.shape[dim]
    if count <= edge_order:
        raise RuntimeError(f"gradient needs over {edge_order} samples, but dimension {dim} has {count}")
    result_type = floating(_C.result_type([input, spacing]))
    values = widened(input.to(result_type)).movedim(dim, -1)
    if not isinstance(spacing, Tensor) or not spacing.ndim:
        slopes = _slopes(values, None, edge_order) / spacing
    elif spacing.shape == (count,):
        slopes = _slopes(values, _steps(spacing, 0), edge_order)
    else:
        raise RuntimeError(f"gradient needs {count} coordinates, but got the shape {tuple(spacing.shape)}")
    return slopes.movedim(-1, dim).to(result_type)


@composite("torch")
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Ints | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The partial derivative along each dimension, by central differences, one-sided at the edges.

    `spacing` is the samples' distance, or a list with a distance or the coordinates for each dimension.
    """
    dims = tuple(range(input.ndim)) if dim is None else wrap_dims(dim, input.ndim)[: input.ndim]
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient needs an edge_order of 1 or 2, but got {edge_order}")
    if not isinstance(spacing, Sequence):
        if getattr(spacing, "ndim", 0):
            raise TypeError("gradient takes coordinates as a list of tensors, one for each dimension")
        spacing = [1 if spacing is None else spacing] * len(dims)
    if len(spacing) != len(dims):
        raise RuntimeError(f"gradient needs a spacing for each of {len(dims)} dimensions, not {len(spacing)}")
    return tuple(_gradient_along(input, at, step, edge_order) for at, step in zip(dims, spacing))
