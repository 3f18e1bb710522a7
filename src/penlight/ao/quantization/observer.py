"""Modules that see tensors, and choose the scales and zero points that cover them."""

from __future__ import annotations

from functools import partial
from typing import Any

import penlight
from penlight import Tensor, nn
from penlight._quantized import kinds

_SMALLEST_SCALE = penlight.finfo(penlight.float32).eps


class _Factory(partial):
    def with_args(self, **kwargs: Any) -> _Factory:
        return _Factory(self.func, **self.keywords | kwargs)


class ObserverBase(nn.Module):
    def __init__(self, dtype: penlight.dtype, is_dynamic: bool = False) -> None:
        super().__init__()
        self.dtype, self.is_dynamic = dtype, is_dynamic

    @classmethod
    def with_args(cls, **kwargs: Any) -> _Factory:
        """A function that makes such observers."""
        return _Factory(cls, **kwargs)


class PlaceholderObserver(ObserverBase):
    """Only names a dtype."""

    def __init__(
        self,
        dtype: penlight.dtype = penlight.float32,
        *,
        quant_min: int | None = None,
        quant_max: int | None = None,
        is_dynamic: bool = False,
    ) -> None:
        super().__init__(dtype, is_dynamic)
        self.quant_min, self.quant_max = quant_min, quant_max

    def forward(self, x: Tensor) -> Tensor:
        return x


class MinMaxObserver(ObserverBase):
    """Covers zero and every value that it has seen, with one scale."""

    _schemes = (kinds.per_tensor_affine, kinds.per_tensor_symmetric)
    min_val: Tensor
    max_val: Tensor

    def __init__(
        self,
        dtype: penlight.dtype = kinds.quint8,
        qscheme: kinds.qscheme = kinds.per_tensor_affine,
        reduce_range: bool = False,
        quant_min: int | None = None,
        quant_max: int | None = None,
        *,
        eps: float = _SMALLEST_SCALE,
    ) -> None:
        super().__init__(dtype)
        if qscheme not in self._schemes or dtype not in (kinds.qint8, kinds.quint8):
            raise NotImplementedError(
                f"{type(self).__name__} takes qint8 or quint8 in one of {self._schemes}, "
                f"not {dtype} in {qscheme}"
            )
        limits = penlight.iinfo(kinds.INTEGER_TYPES[dtype])
        first, last = (
            (limits.min, limits.max) if quant_min is None or quant_max is None else (quant_min, quant_max)
        )
        if not limits.min <= first <= 0 <= last <= limits.max or first == last:
            raise AssertionError(f"the range {first} to {last} must hold 0 and more, and fit in {dtype}")
        self.quant_min, self.quant_max = (first // 2, last // 2) if reduce_range else (first, last)
        self.qscheme, self.reduce_range, self.eps = qscheme, reduce_range, eps
        self.register_buffer("min_val", penlight.tensor(penlight.inf))
        self.register_buffer("max_val", penlight.tensor(-penlight.inf))

    def _extremes(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values.amin(), values.amax()

    def forward(self, x: Tensor) -> Tensor:
        if x.numel():
            low, high = self._extremes(x.detach().float())
            self.min_val, self.max_val = low.minimum(self.min_val), high.maximum(self.max_val)
        return x

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        """The scales and the zero points, as vectors."""
        low, high = self.min_val.clamp(max=0).reshape(-1), self.max_val.clamp(min=0).reshape(-1)
        first, last = self.quant_min, self.quant_max
        if self.qscheme is self._schemes[1]:
            scale = (high.maximum(-low) / ((last - first) / 2)).clamp(min=self.eps)
            middle = 0 if self.dtype is kinds.qint8 else (first + last + 1) // 2
            return scale, penlight.full_like(scale, middle, dtype=penlight.int64)
        scale = ((high - low) / (last - first)).clamp(min=self.eps)
        return scale, (first - (low / scale).round()).clamp(first, last).long()

    def extra_repr(self) -> str:
        return f"min_val={self.min_val}, max_val={self.max_val}"


class PerChannelMinMaxObserver(MinMaxObserver):
    """A MinMaxObserver with a scale for each index along `ch_axis`."""

    _schemes = (kinds.per_channel_affine, kinds.per_channel_symmetric)

    def __init__(
        self,
        ch_axis: int = 0,
        dtype: penlight.dtype = kinds.quint8,
        qscheme: kinds.qscheme = kinds.per_channel_affine,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype, qscheme, *args, **kwargs)
        self.ch_axis = ch_axis

    def _extremes(self, values: Tensor) -> tuple[Tensor, Tensor]:
        rows = values.movedim(self.ch_axis, 0).reshape(values.shape[self.ch_axis], -1)
        return rows.amin(1), rows.amax(1)


class _DynamicWeightObserver(PerChannelMinMaxObserver):
    """Gives every channel PyTorch's one scale, and so its very codes, if that costs none half a bit."""

    def calculate_qparams(self) -> tuple[Tensor, Tensor]:
        scales, zero_points = super().calculate_qparams()
        widest = scales.max()
        return scales.maximum(widest) if scales.min() * 2**0.5 >= widest else scales, zero_points


_dynamic_weight_observer = _DynamicWeightObserver.with_args(
    dtype=kinds.qint8, qscheme=kinds.per_channel_symmetric
)
default_weight_observer = MinMaxObserver.with_args(dtype=kinds.qint8, qscheme=kinds.per_tensor_symmetric)
default_per_channel_weight_observer = PerChannelMinMaxObserver.with_args(
    dtype=kinds.qint8, qscheme=kinds.per_channel_symmetric
)
default_dynamic_quant_observer = PlaceholderObserver.with_args(
    dtype=kinds.quint8, quant_min=0, quant_max=255, is_dynamic=True
)
