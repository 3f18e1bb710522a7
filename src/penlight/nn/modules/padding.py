"""Layers that pad the last dimensions. Amounts come in pairs, before and after, from the last dimension."""

from __future__ import annotations

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Ints
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    per_dimension,
    require_rank,
    settings,
)

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    _rank: int
    _mode: str

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = per_dimension(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ReflectionPadNd(_PadNd):
    _mode = "reflect"


class _ReplicationPadNd(_PadNd):
    _mode = "replicate"


class _CircularPadNd(_PadNd):
    _mode = "circular"

    def forward(self, input: Tensor) -> Tensor:
        require_rank(self, input, (self._rank + 1, self._rank + 2))
        return super().forward(input)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    extra_repr = _PadNd.extra_repr

    def __init__(self, padding: Ints) -> None:
        super().__init__(padding, 0.0)


class ReflectionPad1d(_ReflectionPadNd):
    """Pads signals with their mirror image, without repeating the edge."""

    _rank = 1


class ReflectionPad2d(_ReflectionPadNd):
    """Pads images with their mirror image, without repeating the edge."""

    _rank = 2


class ReflectionPad3d(_ReflectionPadNd):
    """Pads volumes with their mirror image, without repeating the edge."""

    _rank = 3


class ReplicationPad1d(_ReplicationPadNd):
    """Pads signals by repeating the edge."""

    _rank = 1


class ReplicationPad2d(_ReplicationPadNd):
    """Pads images by repeating the edge."""

    _rank = 2


class ReplicationPad3d(_ReplicationPadNd):
    """Pads volumes by repeating the edge."""

    _rank = 3


class CircularPad1d(_CircularPadNd):
    """Pads signals with what lies at the opposite edge."""

    _rank = 1


class CircularPad2d(_CircularPadNd):
    """Pads images with what lies at the opposite edge."""

    _rank = 2


class CircularPad3d(_CircularPadNd):
    """Pads volumes with what lies at the opposite edge."""

    _rank = 3


class ConstantPad1d(_ConstantPadNd):
    """Pads signals with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads images with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads volumes with `value`."""

    _rank = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads signals with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads images with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads volumes with zeros."""
