"""The gradients of convolutions, as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from penlight import Tensor
from penlight.func import vjp
from penlight.nn.functional import conv1d, conv2d, conv3d


def _gradients(conv: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def for_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of the convolution's input, which has the shape `input_size`."""
        _, pull = vjp(
            lambda x: conv(x, weight, None, stride, padding, dilation, groups), weight.new_zeros(input_size)
        )
        return pull(grad_output)[0]

    def for_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of the convolution's weight, which has the shape `weight_size`."""
        _, pull = vjp(
            lambda w: conv(input, w, None, stride, padding, dilation, groups), input.new_zeros(weight_size)
        )
        return pull(grad_output)[0]

    for function, role in ((for_input, "input"), (for_weight, "weight")):
        function.__name__ = function.__qualname__ = f"{conv.__name__}_{role}"
    return for_input, for_weight


conv1d_input, conv1d_weight = _gradients(conv1d)
conv2d_input, conv2d_weight = _gradients(conv2d)
conv3d_input, conv3d_weight = _gradients(conv3d)
