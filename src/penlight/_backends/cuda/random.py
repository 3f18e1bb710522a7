"""The common draws, and dropout. The other distributions are drawn on the host and copied over."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._backends.cuda.launch import ceil_div, kernel
from penlight._backends.cuda.memory import conforms, empty
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.kernels import tuned
from penlight._ops.nn import dropout
from penlight._ops.random import fills


def _replace(name: str, kind: type) -> None:
    def fill(target: Tensor, twister: Tensor, first: float, second: float, *unused: Any) -> None:
        values = target if conforms(target) else empty(target.shape, target.dtype)
        draw = kernel("random.cu", name, target.dtype)
        draw.each(values.numel(), _C.draw_key(twister), kind(first), kind(second), values)
        if values is not target:
            _C.assign(target, None, values)

    fills.CUDA_FILLS[name] = fill


_replace("uniform", float)
_replace("normal", float)
_replace("bernoulli", float)
_replace("integers", int)


@tuned(dropout._drop, on=CUDA)
def _(input: Tensor, key: Tensor, p: float, scale: float) -> Tensor:
    result, count = empty(input.shape, input.dtype), input.numel()
    drop = kernel("random.cu", "drop", input.dtype)
    drop.each(ceil_div(count, 4), count, key.item(), float(p), float(scale), input, result)
    if input.is_contiguous():
        return result
    return _C.copy_as(result, input.dtype, _C.strides_like(input.shape, [input]), CUDA)
