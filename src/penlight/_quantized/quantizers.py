"""The rule between a quantised tensor's integers and its values: `(integer - zero_point) * scale`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from penlight._core import dtypes
from penlight._core.limits import iinfo
from penlight._core.tensor import Tensor
from penlight._quantized import kinds


def integer_type(dtype: dtypes.dtype) -> dtypes.dtype:
    if dtype not in kinds.INTEGER_TYPES:
        raise RuntimeError(f"a quantised tensor is of qint8, quint8 or qint32, not of {dtype}")
    return kinds.INTEGER_TYPES[dtype]


def _check_zero_points(dtype: dtypes.dtype, least: float, most: float) -> None:
    limits = iinfo(integer_type(dtype))
    if least < limits.min or most > limits.max:
        raise RuntimeError(
            f"a zero point of {dtype} must be from {limits.min} to {limits.max}, "
            f"not {least if least < limits.min else most}"
        )


class Quantizer(NamedTuple):
    """With an `axis`, the scale and the zero point are vectors along it."""

    dtype: dtypes.dtype
    scale: Any
    zero_point: Any
    axis: int | None = None

    @staticmethod
    def per_tensor(dtype: dtypes.dtype, scale: Any, zero_point: Any) -> Quantizer:
        zero = operator.index(int(zero_point) if isinstance(zero_point, Tensor) else zero_point)
        _check_zero_points(dtype, zero, zero)
        if not hasattr(scale, "__float__"):
            raise TypeError(f"a scale is a number, not {type(scale).__name__}")
        return Quantizer(dtype, float(scale), zero)

    @staticmethod
    def per_channel(
        dtype: dtypes.dtype, scales: Tensor, zero_points: Tensor, axis: Any, of: Tensor
    ) -> Quantizer:
        integer_type(dtype)
        if not (isinstance(scales, Tensor) and isinstance(zero_points, Tensor)):
            raise TypeError("the scales and the zero points of channels must be tensors")
        if not 0 <= operator.index(axis) < of.ndim:
            raise RuntimeError(f"the axis of the channels must be from 0 to {of.ndim - 1}, not {axis}")
        if not scales.is_floating_point() or not scales.shape == zero_points.shape == (of.shape[axis],):
            raise RuntimeError(
                f"{of.shape[axis]} channels need as many floats for scales and as many zero points, not "
                f"{scales.dtype} of shape {tuple(scales.shape)} and {tuple(zero_points.shape)}"
            )
        types = [dtypes.float32] * 2 if zero_points.is_floating_point() else [dtypes.float64, dtypes.int64]
        scales, zero_points = (
            each.detach().to(kind, copy=True) for each, kind in zip((scales, zero_points), types)
        )
        if zero_points.numel() and not (zero_points.is_meta or zero_points.is_floating_point()):
            _check_zero_points(dtype, int(zero_points.min()), int(zero_points.max()))
        return Quantizer(dtype, scales, zero_points, int(axis))

    @property
    def scheme(self) -> kinds.qscheme:
        if self.axis is None:
            return kinds.per_tensor_affine
        has_floats = self.zero_point.is_floating_point()
        return kinds.per_channel_affine_float_qparams if has_floats else kinds.per_channel_affine

    def spread(self, over: Tensor) -> tuple[Tensor, Tensor]:
        """The scale in float32 and the zero point, in shapes that broadcast."""
        if self.axis is None:
            return over.new_full((), self.scale, dtype=dtypes.float32), over.new_full(
                (), self.zero_point, dtype=dtypes.int64
            )
        shape = [size if dim == self.axis else 1 for dim, size in enumerate(over.shape)]
        return self.scale.to(over.device, dtypes.float32).view(shape), self.zero_point.to(over.device).view(
            shape
        )

    def integers(self, values: Tensor) -> Tensor:
        if values.dtype is not dtypes.float32:
            raise RuntimeError(f"only float32 can be quantised, not {values.dtype}; convert it with float()")
        (scale, zero), limits = self.spread(values), iinfo(kind := integer_type(self.dtype))
        steps = values.detach().double() * scale.reciprocal()
        # The roundings are in PyTorch's order, which decides ties.
        steps = (
            steps.float().double().round_() + zero
            if kind is dtypes.int32
            else (steps + zero).float().round_()
        )
        return steps.nan_to_num_(limits.max).clamp_(limits.min, limits.max).to(kind)

    def values(self, integers: Tensor) -> Tensor:
        scale, zero = self.spread(integers)
        return (integers.float() - zero) * scale

    def equals(self, other: Quantizer) -> bool:
        if (self.dtype, self.scheme, self.axis) != (other.dtype, other.scheme, other.axis):
            return False
        if self.axis is None:
            return self == other
        return self.scale.equal(other.scale) and self.zero_point.equal(other.zero_point)
