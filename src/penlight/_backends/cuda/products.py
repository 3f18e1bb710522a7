"""Matrix products through cuBLAS. Each op has one form of call, so its bits do not depend on layout."""

from __future__ import annotations

from functools import cache
from math import prod
from typing import Any

from penlight import _C
from penlight._backends.cuda.launch import FLOATS
from penlight._backends.cuda.libraries import Library, permits_tf32, returned, scalar
from penlight._backends.cuda.memory import empty
from penlight._core.dtypes import bfloat16, float16, float32, float64
from penlight._core.switches import cuda_matmul
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints, Number
from penlight._dispatch.kernels import tuned
from penlight._dispatch.registry import Op
from penlight._ops.linalg import products

cublas = Library(
    "cublas",
    {
        "Create_v2": "p",
        "SetMathMode": "pi",
        "GemmEx": "piiiiippiipiippiiii",
        "GemmStridedBatchedEx": "piiiiippiilpiilppiiliii",
    },
    {
        **{"COMPUTE_32F": 68, "COMPUTE_64F": 70, "COMPUTE_32F_FAST_TF32": 77, "GEMM_DEFAULT": -1},
        **{"OP_N": 0, "OP_T": 1, "MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16},
    },
)
DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}  # cudaDataType
_LARGEST_SIZE = 2**31 - 1


@cache
def _handle() -> int:
    handle: int = returned(cublas.Create_v2)
    cublas.SetMathMode(handle, cublas.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle


def _compute_type(tensor: Tensor) -> int:
    if tensor.dtype is float64:
        return cublas.COMPUTE_64F
    is_rough = tensor.dtype is float32 and permits_tf32(cuda_matmul, otherwise=False)
    return cublas.COMPUTE_32F_FAST_TF32 if is_rough else cublas.COMPUTE_32F


def _multiply(
    shape: Ints,
    left: Tensor,
    right: Tensor,
    sizes: tuple[int, int, int, int],
    transposed: str = "",
    addend: Tensor | None = None,
    beta: Number = 1,
    alpha: Number = 1,
) -> Any:
    """`sizes` are the batch, rows, depth and columns. `transposed` names an operand that is stored so."""
    batch, rows, depth, columns = sizes
    if not 0 < min(sizes) <= max(sizes) <= _LARGEST_SIZE or alpha == 0:
        return NotImplemented
    result, kind, is_double = empty(shape, left.dtype), DATA_TYPES[left.dtype], left.dtype is float64
    if addend is not None:
        _C.assign(result, None, addend)
    factors = scalar(alpha.real, is_double), scalar(0 if addend is None else beta.real, is_double)
    # cuBLAS counts by columns, so it is asked for the transposed product.
    forms = [cublas.OP_T if transposed == side else cublas.OP_N for side in ("right", "left")]
    start = _handle(), *forms, columns, rows, depth, factors[0]
    first = right, kind, depth if transposed == "right" else columns
    second = left, kind, rows if transposed == "left" else depth
    target, end = (factors[1], result, kind, columns), (_compute_type(left), cublas.GEMM_DEFAULT)
    if batch == 1:
        cublas.GemmEx(*start, *first, *second, *target, *end)
    else:
        steps = depth * columns, rows * depth, rows * columns
        cublas.GemmStridedBatchedEx(
            *start, *first, steps[0], *second, steps[1], *target, steps[2], batch, *end
        )
    return result


def _product(shape: Ints, left: Tensor, right: Tensor, *addition: Any) -> Any:
    depth, columns = left.shape[-1], right.shape[-1] if right.ndim > 1 else 1
    if right.ndim <= 2:
        return _multiply(shape, left, right, (1, prod(left.shape[:-1]), depth, columns), "", *addition)
    rows, batch = (
        left.shape[-2] if left.ndim > 1 else 1,
        _C.broadcast_shapes([left.shape[:-2], right.shape[:-2]]),
    )
    left, right = left.expand(*batch, rows, depth), right.expand(*batch, depth, columns)
    return _multiply(shape, left, right, (prod(batch), rows, depth, columns), "", *addition)


def _tune(op: Op) -> None:
    tuned(op, *FLOATS, on=CUDA)(lambda left, right: _product(op.rule(left, right).shape, left, right))


def _tune_with_addend(op: Op) -> None:
    @tuned(op, *FLOATS, on=CUDA)
    def _(addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number) -> Any:
        shape = op.rule(addend, left, right, beta, alpha).shape
        return _product(shape, left, right, addend if beta != 0 else None, beta, alpha)


for _op in (products.matmul, products.mm, products.bmm):
    _tune(_op)
for _op in (products.addmm, products.baddbmm):
    _tune_with_addend(_op)


@tuned(products.linear, *FLOATS, on=CUDA)
def _(input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    shape = products.linear.rule(input, weight, bias).shape
    sizes = 1, prod(input.shape[:-1]), input.shape[-1], prod(weight.shape[:-1])
    return _multiply(shape, input, weight, sizes, "right", bias)


@tuned(products._sum_outer_products, *FLOATS, on=CUDA)
def _(left: Tensor, right: Tensor) -> Any:
    rows, columns = left.shape[-1], right.shape[-1]
    return _multiply((rows, columns), left, right, (1, rows, prod(left.shape[:-1]), columns), "left")
