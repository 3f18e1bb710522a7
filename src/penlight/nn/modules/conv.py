"""Convolutions and transposed convolutions in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Device, DType, Ints
from penlight.nn.modules.lazy import LazyLayer
from penlight.nn.modules.linear import reset_affine
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    changed_settings,
    new_parameter,
    per_dimension,
    require_rank,
    settings,
)
from penlight.nn.parameter import is_lazy

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _edge_padding(
    padding: str | Sequence[int], kernel_size: Sequence[int], dilation: Sequence[int]
) -> tuple[int, ...]:
    """The padding in the form that `F.pad` takes: before and after each dimension, from the last."""
    if isinstance(padding, str):
        totals = [gap * (size - 1) if padding == "same" else 0 for size, gap in zip(kernel_size, dilation)]
    else:
        totals = [2 * amount for amount in padding]
    return tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))


class _ConvNd(Module):
    """The settings and weights of any convolution."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or numbers, not {padding!r}")
        if padding == "same" and set(stride) != {1}:
            raise ValueError(
                f"{name}: padding='same' needs a stride of 1, not {stride}; give numbers instead"
            )
        if padding_mode not in (modes := _PADDING_MODES[:1] if transposed else _PADDING_MODES):
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding: Any = padding
        self.padding_mode, self.transposed, self.output_padding = padding_mode, transposed, output_padding
        self._reversed_padding_repeated_twice = _edge_padding(padding, kernel_size, dilation)
        self.weight = new_parameter(self._weight_shape(), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        whole, grouped = (self.in_channels, self.out_channels)[:: 1 if self.transposed else -1]
        return whole, grouped // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.padding), (1,) * len(self.dilation)
        text = f"{self.in_channels}, {self.out_channels}, {settings(self, 'kernel_size', 'stride')}"
        text += changed_settings(
            self, padding=zeros, dilation=ones, output_padding=(0,) * len(self.output_padding), groups=1
        )
        return (
            text
            + (", bias=False" if self.bias is None else "")
            + changed_settings(self, padding_mode="zeros")
        )


class _ForwardConvNd(_ConvNd):
    _rank: int
    _function: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: str | Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        window, steps, gaps, zeros = (
            per_dimension(value, self._rank) for value in (kernel_size, stride, dilation, 0)
        )
        margins = padding if isinstance(padding, str) else per_dimension(padding, self._rank)
        geometry = window, steps, margins, gaps, False, zeros
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return getattr(F, self._function)(
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_ForwardConvNd):
    """Convolves signals of shape ([batch,] channels, length)."""

    _rank, _function = 1, "conv1d"


class Conv2d(_ForwardConvNd):
    """Convolves images of shape ([batch,] channels, height, width)."""

    _rank, _function = 2, "conv2d"


class Conv3d(_ForwardConvNd):
    """Convolves volumes of shape ([batch,] channels, depth, height, width)."""

    _rank, _function = 3, "conv3d"


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The output padding that gives `output_size`, or with None the layer's own."""
        if output_size is None:
            return self.output_padding
        name, rank = type(self).__name__, num_spatial_dims
        if len(output_size) not in (rank, input.dim()):
            raise ValueError(
                f"{name}: output_size must have {rank} or {input.dim()} sizes, not {output_size}"
            )
        geometry = zip(input.shape[-rank:], kernel_size, stride, padding, dilation or (1,) * rank)
        least = [
            (size - 1) * step + (window - 1) * gap + 1 - 2 * margin
            for size, window, step, margin, gap in geometry
        ]
        extra = [wanted - size for wanted, size in zip(output_size[-rank:], least)]
        if not all(0 <= amount < step for amount, step in zip(extra, stride)):
            most = [size + step - 1 for size, step in zip(least, stride)]
            raise ValueError(
                f"{name}: this input gives sizes from {least} to {most}, not {list(output_size)}"
            )
        return extra


_ConvTransposeMixin = _ConvTransposeNd


class _TransposedConvNd(_ConvTransposeNd):
    _rank: int
    _function: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        if isinstance(padding, str):
            raise TypeError(f"{type(self).__name__}: padding must be numbers, not {padding!r}")
        given = kernel_size, stride, padding, dilation, output_padding
        window, steps, margins, gaps, extra = (per_dimension(value, self._rank) for value in given)
        geometry = window, steps, margins, gaps, True, extra
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._rank, self.dilation
        )
        convolve = getattr(F, self._function)
        return convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_TransposedConvNd):
    """The transpose of Conv1d, which lengthens signals."""

    _rank, _function = 1, "conv_transpose1d"


class ConvTranspose2d(_TransposedConvNd):
    """The transpose of Conv2d, which enlarges images."""

    _rank, _function = 2, "conv_transpose2d"


class ConvTranspose3d(_TransposedConvNd):
    """The transpose of Conv3d, which enlarges volumes."""

    _rank, _function = 3, "conv_transpose3d"


class _LazyConvXdMixin(LazyLayer):
    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if is_lazy(self.weight):
            require_rank(self, input, (self._rank + 1, self._rank + 2))
            channels = input.shape[-self._rank - 1]
        else:
            channels = self.weight.shape[0] if self.transposed else self.weight.shape[1] * self.groups
        if channels % self.groups:
            raise ValueError(
                f"{type(self).__name__}: {channels} channels do not divide into {self.groups} groups"
            )
        self.in_channels = channels
        self._materialize(weight=self._weight_shape(), bias=(self.out_channels,))


class _LazyForwardConvNd(_LazyConvXdMixin):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: str | Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            0, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, "meta"
        )
        self._defer("weight", "bias", device=device, dtype=dtype)


class _LazyConvTransposeNd(_LazyConvXdMixin):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        super().__init__(0, out_channels, *window, groups, bias, dilation, padding_mode, "meta")
        self._defer("weight", "bias", device=device, dtype=dtype)


class LazyConv1d(_LazyForwardConvNd, Conv1d):
    """A Conv1d that takes `in_channels` from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyForwardConvNd, Conv2d):
    """A Conv2d that takes `in_channels` from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyForwardConvNd, Conv3d):
    """A Conv3d that takes `in_channels` from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTransposeNd, ConvTranspose1d):
    """A ConvTranspose1d that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTransposeNd, ConvTranspose2d):
    """A ConvTranspose2d that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTransposeNd, ConvTranspose3d):
    """A ConvTranspose3d that takes `in_channels` from its first input."""

    cls_to_become = ConvTranspose3d
