"""Layers that resize signals, images and volumes."""

from __future__ import annotations

from typing import Any

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Floats, Ints
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    settings,
)

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(Module):
    """Resizes to `size`, or by `scale_factor`, with `F.interpolate`."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Floats | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        factor: Any = scale_factor
        if factor is not None:
            factor = tuple(map(float, factor)) if isinstance(factor, tuple | list) else float(factor)
        self.name, self.size, self.scale_factor, self.mode = type(self).__name__, size, factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        return (
            f"{settings(self, 'size' if self.scale_factor is None else 'scale_factor')}, mode={self.mode!r}"
        )


class UpsamplingNearest2d(Upsample):
    """Resizes images by repeating pixels."""

    def __init__(self, size: Ints | None = None, scale_factor: Floats | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Resizes images bilinearly, with the corners aligned."""

    def __init__(self, size: Ints | None = None, scale_factor: Floats | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
