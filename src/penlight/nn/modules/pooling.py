"""Pooling layers. The stride of a window is its size unless given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Floats, Ints, OptionalInts
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    per_dimension,
    settings,
)

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]

_WINDOW = ("kernel_size", "stride", "padding")


class _PoolNd(Module):
    """Calls the function of `nn.functional` that `_function` names, and shows `__constants__`."""

    _function: str
    __constants__: Sequence[str] = _WINDOW

    def extra_repr(self) -> str:
        return settings(self, *self.__constants__)


class _MaxPoolNd(_PoolNd):
    __constants__ = (*_WINDOW, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        pool = getattr(F, self._function)
        return pool(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )


class _MaxUnpoolNd(_PoolNd):
    _rank: int

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        given = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = (per_dimension(value, self._rank) for value in given)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return getattr(F, self._function)(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class _AvgPoolNd(_PoolNd):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = (
            kernel_size,
            kernel_size if stride is None else stride,
            padding,
        )
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return getattr(F, self._function)(input, *window, self.count_include_pad, self.divisor_override)


class _LPPoolNd(_PoolNd):
    __constants__ = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = (
            norm_type,
            kernel_size,
            stride,
            ceil_mode,
        )

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function)(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class _AdaptiveMaxPoolNd(_PoolNd):
    __constants__ = ("output_size",)

    def __init__(self, output_size: OptionalInts, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function)(input, self.output_size, self.return_indices)


class _AdaptiveAvgPoolNd(_PoolNd):
    __constants__ = ("output_size",)

    def __init__(self, output_size: OptionalInts) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function)(input, self.output_size)


class _FractionalMaxPoolNd(_PoolNd):
    __constants__ = ()
    _rank: int

    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Floats | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{name}: give either output_size or output_ratio")
        self.kernel_size, self.return_indices = per_dimension(kernel_size, self._rank), return_indices
        self.output_size = None if output_size is None else per_dimension(output_size, self._rank)
        self.output_ratio = None if output_ratio is None else per_dimension(output_ratio, self._rank)
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"{name}: output_ratio must lie between 0 and 1, not {output_ratio}")
        if min(self.kernel_size) <= 0:
            raise ValueError(f"{name}: kernel_size must be positive, not {kernel_size}")
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return getattr(F, self._function)(input, *sizes, self.return_indices, self._random_samples)


class AvgPool1d(_AvgPoolNd):
    """The mean of each window of a signal."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        steps = None if stride is None else per_dimension(stride, 1)
        super().__init__(
            per_dimension(kernel_size, 1), steps, per_dimension(padding, 1), ceil_mode, count_include_pad
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AvgPool2d(_AvgPoolNd):
    """The mean of each window of an image."""

    _function = "avg_pool2d"


class AvgPool3d(_AvgPoolNd):
    """The mean of each window of a volume."""

    _function = "avg_pool3d"


class MaxPool1d(_MaxPoolNd):
    """The largest element in each window of a signal."""

    _function = "max_pool1d"


class MaxPool2d(_MaxPoolNd):
    """The largest element in each window of an image."""

    _function = "max_pool2d"


class MaxPool3d(_MaxPoolNd):
    """The largest element in each window of a volume."""

    _function = "max_pool3d"


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts the maxima of a signal back at their indices, among zeros."""

    _rank, _function = 1, "max_unpool1d"


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts the maxima of an image back at their indices, among zeros."""

    _rank, _function = 2, "max_unpool2d"


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts the maxima of a volume back at their indices, among zeros."""

    _rank, _function = 3, "max_unpool3d"


class LPPool1d(_LPPoolNd):
    """The p-norm of each window of a signal."""

    _function = "lp_pool1d"


class LPPool2d(_LPPoolNd):
    """The p-norm of each window of an image."""

    _function = "lp_pool2d"


class LPPool3d(_LPPoolNd):
    """The p-norm of each window of a volume."""

    _function = "lp_pool3d"


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Max pooling of a signal down to `output_size`."""

    _function = "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Max pooling of an image down to `output_size`."""

    _function = "adaptive_max_pool2d"


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Max pooling of a volume down to `output_size`."""

    _function = "adaptive_max_pool3d"


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Average pooling of a signal down to `output_size`."""

    _function = "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Average pooling of an image down to `output_size`."""

    _function = "adaptive_avg_pool2d"


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Average pooling of a volume down to `output_size`."""

    _function = "adaptive_avg_pool3d"


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Max pooling of an image with random strides."""

    _rank, _function = 2, "fractional_max_pool2d"


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Max pooling of a volume with random strides."""

    _rank, _function = 3, "fractional_max_pool3d"
