"""Borders around a tensor's last dimensions."""

from __future__ import annotations

from typing import Any

from penlight import _C, _dtypes
from penlight._ops.registry import composite, derivative, native_primitive
from penlight._ops.rules import format_of, format_strides
from penlight._ops.selections import index_select
from penlight._tensor import Tensor
from penlight._types import Ints, Number, contiguous_format


def _borders(input: Tensor, pad: Ints) -> list[tuple[int, int, int]]:
    """Each padded dimension, with the amounts before and after it."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad needs two amounts for each of up to {input.ndim} dimensions, but got {pad}")
    return list(zip(range(input.ndim - 1, -1, -1), pad[::2], pad[1::2]))


@native_primitive("torch")
def constant_pad_nd(core: Any, input: Tensor, pad: Ints, value: Number = 0) -> Tensor:
    """`nn.functional.pad` with a constant."""
    core.check_fits(value, input.dtype)
    shape, borders = list(input.shape), _borders(input, pad)
    for dim, before, after in borders:
        if shape[dim] + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: the amounts {before} and {after} cut more than the size {shape[dim]}")
        shape[dim] += before + after
    result = inside = core.empty(shape, format_strides(shape, format_of(input)), input.dtype, input.is_meta)
    core.assign(result, None, value)
    for dim, before, after in borders:
        input = core.slice(input, dim, max(-before, 0), input.shape[dim] + min(after, 0), 1)
        inside = core.slice(inside, dim, max(before, 0), shape[dim] - max(after, 0), 1)
    core.assign(inside, None, input)
    return result


@derivative(constant_pad_nd, "input")
def _(grad: Tensor, pad: Ints) -> Tensor:
    return constant_pad_nd(grad, [-amount for amount in pad])


def _sources(mode: str, size: int, before: int, after: int) -> list[int]:
    """Where each position of the padded dimension reads from."""
    widest = max(before, after)
    positions = range(-before, size + after)
    if mode == "circular":
        first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
        if widest > kept:
            raise RuntimeError(
                f"pad: circular padding of {widest} wraps more than once round {kept} elements"
            )
        return [first + (position - first) % kept for position in positions]
    if not size or not positions:
        raise RuntimeError(f"pad: {mode} cannot pad a dimension of size {size} by {before} and {after}")
    if mode == "replicate":
        return [max(0, min(position, size - 1)) for position in positions]
    if widest >= size:
        raise RuntimeError(
            f"pad: reflection needs amounts below the size {size}, but got {before} and {after}"
        )
    return [size - 1 - abs(size - 1 - abs(position)) for position in positions]


@composite("functional")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Number | None = None) -> Tensor:
    """Pads the last dimension by `pad[0]` before and `pad[1]` after, the one in front of it by the next two, and so on.

    `mode` is `constant`, `reflect`, `replicate` or `circular`. A negative amount cuts.
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    borders = _borders(input, pad)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: the mode must be constant, reflect, replicate or circular, not {mode!r}"
        )
    if value:
        raise RuntimeError(f"pad: only the constant mode takes a value, but the mode is {mode}")
    if len(borders) not in (1, 2, 3) or input.ndim - len(borders) not in (1, 2):
        raise NotImplementedError(
            f"pad: {mode} pads the 1 to 3 dimensions after (C,) or (N, C), but got {pad} for {tuple(input.shape)}"
        )
    format = contiguous_format if mode == "circular" else format_of(input)
    for dim, before, after in borders:
        sources = _C.from_numbers(_sources(mode, input.shape[dim], before, after), _dtypes.int64)
        input = index_select(input, dim, sources)
    return input.contiguous(format)
