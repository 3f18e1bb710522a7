"""The functions that make quantised tensors and take them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight._core import dtypes
from penlight._core.limits import iinfo
from penlight._core.tensor import Tensor
from penlight._quantized import kinds
from penlight._quantized.quantizers import Quantizer
from penlight._quantized.tensors import QuantizedTensor

_LEAST_SCALE = 6.0999998822808266e-05  # 6.1e-5 in float32
_SCALE_OF_ZEROS = 0.1


def _tensor(input: Any) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"expected a tensor, but got {type(input).__name__}")
    return input


def _quantized(input: Tensor, quantizer: Quantizer) -> Tensor:
    return QuantizedTensor.over(quantizer.integers(_tensor(input)).contiguous(), quantizer)


def quantize_per_tensor(input: Any, scale: Any, zero_point: Any, dtype: dtypes.dtype) -> Any:
    """`input / scale + zero_point`, rounded to `dtype`. A list of tensors takes a vector of each."""
    if isinstance(input, list | tuple):
        if not len(input) == len(scale) == len(zero_point):
            raise RuntimeError(f"{len(input)} tensors need as many scales and zero points")
        return tuple(quantize_per_tensor(*each, dtype) for each in zip(input, scale, zero_point))
    return _quantized(input, Quantizer.per_tensor(dtype, scale, zero_point))


def quantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: dtypes.dtype
) -> Tensor:
    """As `quantize_per_tensor`, with a scale and a zero point for each index along `axis`."""
    return _quantized(input, Quantizer.per_channel(dtype, scales, zero_points, axis, _tensor(input)))


def quantize_per_tensor_dynamic(input: Tensor, dtype: dtypes.dtype, reduce_range: bool) -> Tensor:
    """Quantises so that the values and zero just fit in 8 bits, or with `reduce_range` in 7."""
    if dtype is dtypes.float16:
        return _tensor(input).half()
    if dtype not in (kinds.qint8, kinds.quint8):
        raise RuntimeError(f"quantize_per_tensor_dynamic gives qint8, quint8 or float16, not {dtype}")
    if not _tensor(input).numel() or not input.isfinite().all():
        raise RuntimeError("quantize_per_tensor_dynamic needs at least one value, and only finite ones")
    limits = iinfo(kinds.INTEGER_TYPES[dtype])
    first, last = (limit // 2 if reduce_range else limit for limit in (limits.min, limits.max))
    low, high = min(input.min().item(), 0), max(input.max().item(), 0)
    scale = (high - low) / (last - first) or _SCALE_OF_ZEROS
    from_low = abs(first) - abs(low / scale) < abs(last) - abs(high / scale)
    zero_point = round(first - low / scale if from_low else last - high / scale)
    return quantize_per_tensor(input, max(scale, _LEAST_SCALE), min(max(zero_point, first), last), dtype)


def _dtype_over(input: Tensor) -> dtypes.dtype:
    for dtype, integers in kinds.INTEGER_TYPES.items():
        if _tensor(input).dtype is integers:
            return dtype
    raise RuntimeError(f"a quantised tensor holds int8, uint8 or int32, not {input.dtype}")


def _make_per_tensor_quantized_tensor(input: Tensor, scale: float, zero_point: int) -> Tensor:
    """The tensor whose `int_repr()` is `input`."""
    quantizer = Quantizer.per_tensor(_dtype_over(input), scale, zero_point)
    return QuantizedTensor.over(input.clone(), quantizer)


def _make_per_channel_quantized_tensor(input: Tensor, scale: Tensor, zero_point: Tensor, axis: int) -> Tensor:
    """The tensor whose `int_repr()` is `input`."""
    quantizer = Quantizer.per_channel(_dtype_over(input), scale, zero_point, axis, input)
    return QuantizedTensor.over(input.clone(), quantizer)


def dequantize(input: Tensor | Sequence[Tensor]) -> Any:
    """The values of a tensor, or of each of several, as floats."""
    return tuple(map(dequantize, input)) if isinstance(input, list | tuple) else _tensor(input).dequantize()


def int_repr(input: Tensor) -> Tensor:
    """A copy of a quantised tensor's integers."""
    return _tensor(input).int_repr()


def q_scale(input: Tensor) -> float:
    """The scale of a tensor that has one."""
    return _tensor(input).q_scale()


def q_zero_point(input: Tensor) -> int:
    """The integer that stands for zero, in a tensor that has one scale."""
    return _tensor(input).q_zero_point()


def q_per_channel_scales(input: Tensor) -> Tensor:
    """The scale of each channel."""
    return _tensor(input).q_per_channel_scales()


def q_per_channel_zero_points(input: Tensor) -> Tensor:
    """The zero point of each channel."""
    return _tensor(input).q_per_channel_zero_points()


def q_per_channel_axis(input: Tensor) -> int:
    """The dimension of the channels."""
    return _tensor(input).q_per_channel_axis()


__all__ = [
    "dequantize",
    "int_repr",
    "q_per_channel_axis",
    "q_per_channel_scales",
    "q_per_channel_zero_points",
    "q_scale",
    "q_zero_point",
    "quantize_per_channel",
    "quantize_per_tensor",
    "quantize_per_tensor_dynamic",
]
