"""Dropout. Each call takes one key from the default generator, and its mask follows from that."""

from __future__ import annotations

import math
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.generator import twister_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, META, Ints
from penlight._dispatch.definitions import composite, derivative, native_primitive
from penlight._dispatch.levels import thread
from penlight._dispatch.rules import require_kind, widened

# The value that SELU approaches for very negative inputs, which alpha dropout puts in place of zero.
_SELU_FLOOR = -1.7580993408473766


@composite(tags="whole draws")
def _draw_key(state: Tensor) -> Tensor:
    return _C.full((), _C.draw_key(state), dtypes.int64, CPU)


@native_primitive(tangent="input")
def _drop(core: Any, input: Tensor, key: Tensor | None, p: float, scale: float) -> Tensor:
    """The meta device has no key."""
    if key is None:
        return core.copy_as(input, input.dtype, None, META)
    if input.dtype is dtypes.float64:
        return (
            input
            * core.drop(core.full(input.shape, 1, dtypes.float32, CPU), key.item(), p, 1).double()
            * scale
        )
    result = core.drop(widened(input), key.item(), p, scale)
    if input.dtype is dtypes.float32 and input.is_contiguous():
        return result
    return core.copy_as(result, input.dtype, core.strides_like(input.shape, [input]), CPU)


@derivative(_drop, "input")
def _(grad: Tensor, key: Tensor | None, p: float, scale: float) -> Tensor:
    return _drop(grad, key, p, scale)


def _dropped(input: Tensor, p: float, scale: float) -> Tensor:
    require_kind("dropout", input.dtype, "float", RuntimeError)
    if thread.batches:  # the vmap says whether its slices share the mask
        wide = widened(input)
        return (wide * (wide.new_empty(input.shape).bernoulli_(1 - p) * scale)).to(input.dtype)
    return _drop(input, None if input.is_meta else _draw_key(twister_of(None, input.device)), p, scale)


def _is_idle(input: Tensor, p: float, train: bool) -> bool:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout needs a probability between 0 and 1, but got {p}")
    return not train or p == 0 or input.numel() == 0


def _per_channel(input: Tensor) -> Ints:
    if input.ndim < 2:
        raise RuntimeError(
            f"dropping channels needs 2 or more dimensions, but the shape is {tuple(input.shape)}"
        )
    return (*input.shape[:2], *[1] * (input.ndim - 2))


def _alpha_dropped(input: Tensor, p: float, shape: Ints) -> Tensor:
    """Sets elements to SELU's floor, then rescales all so that a mean of 0 and a variance of 1 stay."""
    scale = 1 / math.sqrt((1 - p) * (1 + p * _SELU_FLOOR**2))
    wide = widened(input)
    kept = _dropped(wide.new_ones(shape), p, 1)
    return (wide * (kept * scale) + (1 - p - kept) * (scale * _SELU_FLOOR)).to(input.dtype)


@composite("torch", inplace="torch")
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """In training, zeroes each element with the probability `p`, and scales the rest to keep the mean."""
    if _is_idle(input, p, train):
        return input
    return input * 0 if p == 1 else _dropped(input, p, 1 / (1 - p))


@composite("torch", inplace="torch")
def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Like `dropout`, for whole channels: the first two dimensions alone decide what is zeroed."""
    if _is_idle(input, p, train):
        return input
    return (input * dropout(widened(input.new_ones(_per_channel(input))), p, True)).to(input.dtype)


@composite("torch", inplace="torch")
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """The dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    if _is_idle(input, p, train):
        return input
    return input * 0 if p == 1 else _alpha_dropped(input, p, input.shape)


@composite("torch", inplace="torch")
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Like `alpha_dropout`, for whole channels."""
    if _is_idle(input, p, train):
        return input
    return input * 0 if p == 1 else _alpha_dropped(input, p, _per_channel(input))
