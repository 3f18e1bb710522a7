"""Layers that cut images into sliding blocks, and sum blocks back into images."""

from __future__ import annotations

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Ints
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    settings,
)

__all__ = ["Fold", "Unfold"]

_GEOMETRY = ("kernel_size", "dilation", "padding", "stride")


class Unfold(Module):
    """Lays out each sliding block of an image as a column."""

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, *_GEOMETRY)


class Fold(Module):
    """Sums columns into the sliding blocks of an image: the transpose of Unfold."""

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return settings(self, "output_size", *_GEOMETRY)
