"""A convolution over sequences that are stored time first."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._ops.nn.convolution import convolution


@composite("torch functional")
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """Convolves (time, batch, channels) with a weight of shape (width, channels in, channels out)."""
    if (input.ndim, weight.ndim, bias.ndim) != (3, 3, 1):
        shapes = [tuple(each.shape) for each in (input, weight, bias)]
        raise RuntimeError(f"conv_tbc: input, weight and bias need 3, 3 and 1 dimensions, not {shapes}")
    return (
        convolution(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad, 1, False, 0, 1)
        .permute(2, 0, 1)
        .contiguous()
    )
