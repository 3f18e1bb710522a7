"""Runs a whole stack of float32 recurrent layers in one native call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core.dtypes import float32
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn.recurrent import _low_bit_sweep, _recurrent

tuned(_recurrent, float32)(_C.recurrent)
tuned(_low_bit_sweep)(_C.low_bit_sweep)


@fused(_recurrent, float32)
def _(input: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], *options: Any) -> Any:
    results = _C.recurrent_with_record(input, states, weights, *options)
    if results is NotImplemented:
        return results
    return results[:-1], (results[-1], [weight.requires_grad for weight in weights])


@derivative(_recurrent, "input", "states", "weights")
def _(
    grad: tuple[Tensor, ...],
    needs: tuple[bool, ...],
    saved: tuple[Tensor, list[bool]],
    input: Tensor,
    weights: Sequence[Tensor],
    batch_sizes: Ints | None,
    mode: str,
    has_biases: bool,
    bidirectional: bool,
) -> Any:
    record, trained = saved
    wanted = [needs[0], *(needs[2] and each for each in trained)]
    return _C.recurrent_backward(
        grad[0], grad[1:], input, weights, record, batch_sizes, mode, has_biases, bidirectional, wanted
    )
