"""How numbers become the bits of float8 and complex32, and back. Both ways pass through float32."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from penlight import _C
from penlight._core import absent_types, dtypes
from penlight._core.absent_types import complex32, float8_e8m0fnu
from penlight._core.dtypes import dtype, float32, int32
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import parts_of
from penlight._ops.creation.factories import empty_like

_SLAB = 1 << 20  # elements converted at once, which bounds the temporaries
_FRACTION, _BIAS = 23, 127  # of float32
_INFINITY, _QUIET_NAN, _SIGNALLING_NAN = 0x7F800000, 0x7FC00000, 0x7F800001
_SIGN = 0x80


class _Format(NamedTuple):
    fraction: int
    bias: int
    overflow: int  # the code of whatever is too large: the largest number, infinity or NaN
    nan: int  # where this is _SIGN, the format has no negative zero


_FORMATS: dict[dtype, _Format] = {
    absent_types.float8_e4m3fn: _Format(3, 7, 0x7E, 0x7F),
    absent_types.float8_e5m2: _Format(2, 15, 0x7C, 0x7F),
    absent_types.float8_e4m3fnuz: _Format(3, 8, _SIGN, _SIGN),
    absent_types.float8_e5m2fnuz: _Format(2, 16, _SIGN, _SIGN),
}


def bits_type(kind: dtype) -> dtype:
    return int32 if kind is complex32 else dtypes.uint8


def wide_type(kind: dtype) -> dtype:
    """The core's dtype that holds every value of `kind`."""
    return dtypes.complex64 if kind is complex32 else float32


def _float32_bits(kind: dtype, code: int) -> int:
    if kind is float8_e8m0fnu:
        return {0: 1 << _FRACTION - 1, 0xFF: _SIGNALLING_NAN}.get(code, code << _FRACTION)
    format, magnitude = _FORMATS[kind], code & ~_SIGN
    exponent, fraction = divmod(magnitude, 1 << format.fraction)
    sign, payload = -(1 << 31) if code & _SIGN else 0, fraction << _FRACTION - format.fraction
    if code == format.nan == _SIGN:
        return _SIGNALLING_NAN
    if magnitude > format.overflow:
        return sign | _QUIET_NAN | payload
    if kind is absent_types.float8_e5m2 and magnitude == format.overflow:
        return sign | _INFINITY
    significand = fraction + (1 << format.fraction if exponent else 0)
    value = significand * 2.0 ** (max(exponent, 1) - format.bias - format.fraction)
    return sign | int.from_bytes(struct.pack("<f", value), "little")


@cache
def _table(kind: dtype) -> list[int]:
    return [_float32_bits(kind, code) for code in range(256)]


def _to_float8(format: _Format, values: Tensor) -> Tensor:
    """Rounds to the nearest, and a tie to even."""
    bits, dropped = values.view(int32), _FRACTION - format.fraction
    magnitude = (bits & 0x7FFFFFFF).clamp(max=_INFINITY)
    normal = (magnitude + ((magnitude >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped
    normal -= _BIAS - format.bias << format.fraction
    least_normal = _BIAS + 1 - format.bias << _FRACTION
    steps = magnitude.clamp(max=least_normal).view(float32) * 2.0 ** (format.bias - 1 + format.fraction)
    codes = normal.where(magnitude >= least_normal, steps.round().to(int32)).clamp(max=format.overflow)
    codes = codes.masked_fill(values.isnan(), format.nan)
    signed = codes | ((bits >> 24) & _SIGN)
    return signed.where(codes != 0, codes) if format.nan == _SIGN else signed


def _to_exponents(values: Tensor) -> Tensor:
    """Drops the sign and rounds to a power of two. A tie goes up, except among float32's subnormals."""
    magnitude = (values.view(int32) & 0x7FFFFFFF).clamp(max=_INFINITY)
    is_subnormal = (magnitude < 1 << _FRACTION).to(int32)
    return (magnitude + (1 << _FRACTION - 1) - is_subnormal) >> _FRACTION


def _to_halves(values: Tensor) -> Tensor:
    return values.view(float32).to(dtypes.float16).view(int32)


def _mapped(source: Tensor, given: dtype, made: dtype, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Hands `convert` flat slabs in the dtype `given`. The result keeps the source's order of dimensions."""
    if parts_of(source):
        raise NotImplementedError("float8 and complex32 tensors do not work under vmap or forward mode")
    result = empty_like(source, dtype=made)
    if result.numel() and not result.is_meta:
        order = sorted(range(result.ndim), key=result.stride, reverse=True)
        flat = source.detach().resolve_conj().resolve_neg().permute(order).contiguous().view(-1)
        for target, slab in zip(result.permute(order).view(-1).split(_SLAB), flat.split(_SLAB)):
            target.copy_(convert(slab.to(given)))
    return result


def encode(values: Tensor, kind: dtype) -> Tensor:
    convert: Callable[[Tensor], Tensor] = _to_halves if kind is complex32 else _to_exponents
    if kind in _FORMATS:
        convert = partial(_to_float8, _FORMATS[kind])
    return _mapped(values, wide_type(kind), bits_type(kind), convert)


def decode(bits: Tensor, kind: dtype) -> Tensor:
    wide = wide_type(kind)
    if kind is complex32:
        return _mapped(bits, int32, wide, lambda slab: slab.view(dtypes.float16).to(float32).view(wide))
    table = _C.from_numbers(_table(kind), int32).to(bits.device)
    return _mapped(bits, dtypes.int64, wide, lambda slab: table[slab].view(wide))
