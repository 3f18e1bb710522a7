"""Affine layers."""

from __future__ import annotations

import math
from typing import Any

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn import init
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.lazy import LazyLayer
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import new_parameter, settings
from penlight.nn.parameter import is_lazy

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """Draws both evenly within 1 / sqrt(fan_in)."""
    # Through `init`, whose functions libraries replace to skip the drawing.
    init.kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = math.prod(weight.shape[1:])
        reach = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(bias, -reach, reach)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """Computes `input @ weight.T + bias` over the last dimension."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{settings(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The name under which pickles hold the output projection of MultiheadAttention."""


class Bilinear(Module):
    """Computes `input1 @ weight[k] @ input2 + bias[k]` for each output feature k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if in1_features <= 0:
            raise ValueError(f"Bilinear: in1_features must be positive, not {in1_features}")
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = new_parameter((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reach = 1 / math.sqrt(self.in1_features)
        for tensor in (self.weight, self.bias):
            if tensor is not None:
                init.uniform_(tensor, -reach, reach)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"{settings(self, 'in1_features', 'in2_features', 'out_features')}, bias={self.bias is not None}"
        )


class LazyLinear(LazyLayer, Linear):
    """A Linear that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(0, out_features, bias, "meta")
        self._defer("weight", "bias", device=device, dtype=dtype)

    def initialize_parameters(self, input: Tensor) -> None:
        self.in_features = input.shape[-1] if is_lazy(self.weight) else self.weight.shape[1]
        self._materialize(weight=(self.out_features, self.in_features), bias=(self.out_features,))
