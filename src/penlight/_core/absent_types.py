"""The dtypes and layouts that the core's tensors do not have. Wrappers provide some of them."""

from collections.abc import Sequence
from typing import Any

from penlight._core.dtypes import dtype, float16
from penlight._core.value_types import contiguous_format, layout
from penlight._names import upcalls


class narrow_dtype(dtype):
    """float8 or complex32. An op that is given one goes to `_narrow`, so no op needs to know of them."""

    __module__ = "penlight"
    __slots__ = ()

    def to_real(self) -> dtype:
        return float16 if self.is_complex else self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return upcalls.call_narrow(func, args, kwargs)


complex32 = chalf = narrow_dtype("complex32", 4)
float4_e2m1fn_x2 = dtype("float4_e2m1fn_x2", 1)
float8_e4m3fn = narrow_dtype("float8_e4m3fn", 1)
float8_e4m3fnuz = narrow_dtype("float8_e4m3fnuz", 1)
float8_e5m2 = narrow_dtype("float8_e5m2", 1)
float8_e5m2fnuz = narrow_dtype("float8_e5m2fnuz", 1)
float8_e8m0fnu = narrow_dtype("float8_e8m0fnu", 1)
float8_e8m0fnu.is_signed = False
quint4x2, quint2x4 = dtype("quint4x2", 1), dtype("quint2x4", 1)
int1, int2, int3, int4, int5, int6, int7 = (dtype(f"int{bits}", 1) for bits in range(1, 8))
uint1, uint2, uint3, uint4, uint5, uint6, uint7 = (dtype(f"uint{bits}", 1) for bits in range(1, 8))

jagged, sparse_coo = layout("jagged"), layout("sparse_coo")
sparse_csr, sparse_csc = layout("sparse_csr"), layout("sparse_csc")
sparse_bsr, sparse_bsc = layout("sparse_bsr"), layout("sparse_bsc")

legacy_contiguous_format = contiguous_format
