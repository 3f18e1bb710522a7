"""Dropout as nn.functional has it."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._ops.nn import dropout as ops


def _apply(op: _C.Op, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout needs a probability between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    return (op.in_place if inplace else op)(input, p, True)


def _drop_channels(input: Tensor, batched: bool, p: float, training: bool, inplace: bool) -> Tensor:
    source = input if batched else input.unsqueeze(0)
    result = _apply(ops.feature_dropout, source, p, training, inplace)
    return input if result is source else result if batched else result.squeeze(0)


@composite("functional", unique_name="functional_dropout")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with the probability `p`, and scales the rest to keep the mean."""
    return _apply(ops.dropout, input, p, training, inplace)


@composite("functional")
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, L) or (C, L)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d needs (N, C, L) or (C, L), but the shape is {tuple(input.shape)}")
    return _drop_channels(input, input.ndim == 3, p, training, inplace)


@composite("functional")
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, H, W). Three dimensions are read as (N, C, L)."""
    return _drop_channels(input, True, p, training, inplace)


@composite("functional")
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _drop_channels(input, input.ndim == 5, p, training, inplace)


@composite("functional", unique_name="functional_alpha_dropout")
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    return _apply(ops.alpha_dropout, input, p, training, inplace)


@composite("functional", unique_name="functional_feature_alpha_dropout")
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Like `alpha_dropout`, for whole channels."""
    return _apply(ops.feature_alpha_dropout, input, p, training, inplace)
