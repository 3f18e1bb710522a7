"""Borders around a tensor's last dimensions."""

from __future__ import annotations

from typing import Any

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Number, contiguous_format, device
from penlight._dispatch.definitions import composite, derivative, native_primitive
from penlight._dispatch.plans import remembered
from penlight._dispatch.rules import check_fill, format_of
from penlight._ops.creation.ranges import arange
from penlight._ops.indexing.selections import index_select


@native_primitive("torch", tangent="input + value")
def constant_pad_nd(core: Any, input: Tensor, pad: Ints, value: Number = 0) -> Tensor:
    """`nn.functional.pad` with a constant."""
    check_fill(value, input.dtype)
    return core.constant_pad(input, pad, value)


@derivative(constant_pad_nd, "input")
def _(grad: Tensor, pad: Ints) -> Tensor:
    return constant_pad_nd(grad, [-amount for amount in pad])


@remembered
def _sources(size: int, padded: int, before: int, mode: str, device: device) -> Tensor:
    """Where each position of the padded dimension reads from."""
    after = padded - size - before
    widest = max(before, after)
    if padded < 0 or (mode != "circular" and not (size and padded)):
        raise RuntimeError(f"pad: {mode} cannot pad a dimension of size {size} by {before} and {after}")
    if mode == "reflect" and widest >= size:
        raise RuntimeError(
            f"pad: reflection needs amounts below the size {size}, but got {before} and {after}"
        )
    first, kept = max(-before, 0), size + min(before, 0) + min(after, 0)
    if mode == "circular" and widest > kept:
        raise RuntimeError(f"pad: circular padding of {widest} wraps more than once round {kept} elements")
    positions = arange(-before, size + after, device=device)
    if mode == "circular":
        positions = positions + (positions < first) * kept
        return positions - (positions >= first + kept) * kept
    if mode == "replicate":
        return positions.where(positions > 0, 0).where(positions < size, size - 1)
    return size - 1 - (size - 1 - positions.abs()).abs()


def _autocast_policy(kind: str, input: Tensor, pad: Ints, mode: str, value: Number | None) -> str | None:
    is_widened = mode == "replicate" or (mode == "reflect" and len(pad) <= 4)
    return "float32" if kind == "cpu" and is_widened else None


@composite("functional", autocast=_autocast_policy)
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Number | None = None) -> Tensor:
    """Pads the last dimension by `pad[0]` before and `pad[1]` after, the one in front by the next two, etc.

    `mode` is `constant`, `reflect`, `replicate` or `circular`. A negative amount cuts.
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad needs two amounts for each of up to {input.ndim} dimensions, but got {pad}")
    borders = list(zip(range(input.ndim - 1, -1, -1), pad[::2], pad[1::2]))
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: the mode must be constant, reflect, replicate or circular, not {mode!r}"
        )
    if value:
        raise RuntimeError(f"pad: only the constant mode takes a value, but the mode is {mode}")
    if len(borders) not in (1, 2, 3) or input.ndim - len(borders) not in (1, 2):
        raise NotImplementedError(
            f"pad: {mode} pads the 1 to 3 dimensions after (C,) or (N, C), "
            f"but got {pad} for {tuple(input.shape)}"
        )
    format = contiguous_format if mode == "circular" else format_of(input)
    for dim, before, after in borders:
        size = input.shape[dim]
        input = index_select(input, dim, _sources(size, before + size + after, before, mode, input.device))
    return input.contiguous(format)
