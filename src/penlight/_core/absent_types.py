"""The dtypes and layouts that no dense tensor has. Libraries compare with them, and key tables by them."""

from penlight._core.dtypes import dtype
from penlight._core.value_types import contiguous_format, layout

complex32 = chalf = dtype("complex32", 4)
float4_e2m1fn_x2 = dtype("float4_e2m1fn_x2", 1)
float8_e4m3fn = dtype("float8_e4m3fn", 1)
float8_e4m3fnuz = dtype("float8_e4m3fnuz", 1)
float8_e5m2 = dtype("float8_e5m2", 1)
float8_e5m2fnuz = dtype("float8_e5m2fnuz", 1)
float8_e8m0fnu = dtype("float8_e8m0fnu", 1)
float8_e8m0fnu.is_signed = False
quint4x2, quint2x4 = dtype("quint4x2", 1), dtype("quint2x4", 1)

jagged, sparse_coo = layout("jagged"), layout("sparse_coo")
sparse_csr, sparse_csc = layout("sparse_csr"), layout("sparse_csc")
sparse_bsr, sparse_bsc = layout("sparse_bsr"), layout("sparse_bsc")

legacy_contiguous_format = contiguous_format
