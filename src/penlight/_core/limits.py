"""The ranges and precisions of the dtypes."""

from __future__ import annotations

import math

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import kind_of

# The bits of the stored fraction, and the largest exponent.
_FORMATS = {
    dtypes.float16: (10, 15),
    dtypes.bfloat16: (7, 127),
    dtypes.float32: (23, 127),
    dtypes.float64: (52, 1023),
}
# The largest and the smallest normal value, and eps, of the types that exist only by name.
_FLOAT8 = {
    "float8_e4m3fn": (448.0, 2.0**-6, 0.125),
    "float8_e4m3fnuz": (240.0, 2.0**-7, 0.125),
    "float8_e5m2": (57344.0, 2.0**-14, 0.25),
    "float8_e5m2fnuz": (57344.0, 2.0**-15, 0.125),
    "float8_e8m0fnu": (2.0**127, 2.0**-127, 1.0),
}


class _Limits:
    _SHOWN: tuple[str, ...]
    dtype: str

    def __repr__(self) -> str:
        fields = "".join(f"{name}={getattr(self, name):g}, " for name in self._SHOWN)
        return f"{type(self).__name__}({fields}dtype={self.dtype})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's parts. By default, of the default dtype."""

    __module__ = "penlight"
    _SHOWN = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        type = _C.get_default_dtype() if type is None else dtypes.float64 if type is float else type
        if isinstance(type, dtypes.dtype) and type._name in _FLOAT8:
            self.dtype, self.bits, self.resolution = type._name, 8, 1.0
            self.max, self.tiny, self.eps = _FLOAT8[type._name]
            self.min, self.smallest_normal = -self.max if type.is_signed else self.tiny, self.tiny
            return
        if not isinstance(type, dtypes.dtype) or type.to_real() not in _FORMATS:
            raise TypeError(f"finfo needs a floating-point dtype, but got {type!r}; integers have iinfo")
        type = type.to_real()
        fraction, exponent = _FORMATS[type]
        self.dtype, self.bits = type._name, 8 * type.itemsize
        self.eps = 2.0**-fraction
        self.max = math.ldexp(2 - self.eps, exponent)
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = float(f"1e-{int(fraction * math.log10(2))}")


class iinfo(_Limits):
    """The limits of an integer dtype."""

    __module__ = "penlight"
    _SHOWN = ("min", "max")

    def __init__(self, type: dtypes.dtype) -> None:
        type = dtypes.int64 if type is int else type
        if not isinstance(type, dtypes.dtype) or kind_of(type) != "int":
            raise TypeError(f"iinfo needs an integer dtype, but got {type!r}; floating-point ones have finfo")
        self.dtype, self.bits = type._name, 8 * type.itemsize
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = (1 << self.bits - type.is_signed) - 1
