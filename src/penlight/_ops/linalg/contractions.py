"""Products of tensors of any rank, made from matrix products and broadcasting."""

from __future__ import annotations

from math import prod
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Number
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import listed, widened, wrap_dims
from penlight._ops.linalg.products import matmul, require_broadcast_to, require_one_dtype, require_ranks


def contract(left: Tensor, right: Tensor, batch: int, summed: int) -> Tensor:
    """Sums over the last `summed` dimensions of `left` and those of `right` that follow the batch.

    The first `batch` dimensions of both are shared. The result has those, then what is left of each.
    """
    shared, rows = left.shape[:batch], left.shape[batch : left.ndim - summed]
    depth, columns = prod(right.shape[batch : batch + summed]), right.shape[batch + summed :]
    product = matmul(left.reshape(*shared, prod(rows), depth), right.reshape(*shared, depth, prod(columns)))
    return product.view((*shared, *rows, *columns))


def _paired_dims(dims: Any, left_rank: int, right_rank: int) -> tuple[Ints, Ints]:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else listed(dims)
    if isinstance(dims, int):
        if not 0 <= dims <= min(left_rank, right_rank):
            raise RuntimeError(
                f"tensordot cannot sum over {dims} dimensions of tensors with {left_rank} and {right_rank}"
            )
        return tuple(range(left_rank - dims, left_rank)), tuple(range(dims))
    if not isinstance(dims, list | tuple) or len(dims) != 2:
        raise RuntimeError(f"tensordot needs a count of dimensions or two lists of them, but got {dims!r}")
    left, right = wrap_dims(tuple(dims[0]), left_rank), wrap_dims(tuple(dims[1]), right_rank)
    if len(left) != len(right) or (left and 0 in (left_rank, right_rank)):
        raise RuntimeError(f"tensordot cannot pair dimensions {dims[0]} of `a` with {dims[1]} of `b`")
    return left, right


@composite("torch", autocast="cpu:lower cuda:widest")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sums products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    require_one_dtype("tensordot", a, b)
    a_dims, b_dims = _paired_dims(dims, a.ndim, b.ndim)
    for a_dim, b_dim in zip(a_dims, b_dims):
        a_size, b_size = a.shape[a_dim], b.shape[b_dim]
        if a_size == b_size:
            continue
        if a_size == 1:
            b = b.sum((b_dim,), keepdim=True, dtype=b.dtype)
        elif b_size == 1:
            a = a.sum((a_dim,), keepdim=True, dtype=a.dtype)
        else:
            raise RuntimeError(
                f"tensordot pairs dimension {a_dim}, of size {a_size}, with dimension {b_dim}, "
                f"of size {b_size}; the sizes must be equal, or one of them 1"
            )
    a = a.permute((*(dim for dim in range(a.ndim) if dim not in a_dims), *a_dims))
    b = b.permute((*b_dims, *(dim for dim in range(b.ndim) if dim not in b_dims)))
    return contract(a, b, 0, len(a_dims))


@composite(autocast="cpu:lower")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sums products over the last dimension of both. A 0-d tensor scales the other."""
    if input.ndim == 0 or other.ndim == 0:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            f"inner needs last dimensions of one size, but got {input.shape[-1]} and {other.shape[-1]}"
        )
    return contract(input, other.movedim((-1,), (0,)), 0, 1)


@composite("torch Tensor torch:ger Tensor:ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    require_ranks("outer", (input, vec2), (1, 1))
    return input.unsqueeze(1) * vec2


@composite(inplace=True, autocast="cuda:lower")
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`. With a `beta` of zero, NaNs in the input are left out."""
    require_ranks("addr", (vec1, vec2), (1, 1))
    require_broadcast_to("addr", input, (vec1.shape[0], vec2.shape[0]))
    common = _C.result_type([input, vec1, vec2])
    allowed = {"bool": (bool, int), "int": (int,), "float": (int, float), "complex": (int, float, complex)}
    if any(type(factor) not in allowed[kind_of(common)] for factor in (beta, alpha)):
        raise RuntimeError(f"addr: beta={beta} and alpha={alpha} cannot scale a result of {common}")
    if common is dtypes.bool:
        beta, alpha = bool(beta), bool(alpha)
    input, vec1, vec2 = (widened(tensor.to(common)) for tensor in (input, vec1, vec2))
    if beta == 0:
        # Unlike fresh zeros, these give the input a gradient.
        input = input.clone().zero_()
    if common is dtypes.bool:
        return outer(vec1 * alpha, vec2).add(input, alpha=beta)
    return (input if beta == 1 else input * beta).addcmul((vec1 * alpha).unsqueeze(1), vec2).to(common)


@composite()
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by that element."""
    rank = max(input.ndim, other.ndim)
    blocks, within = ((1,) * (rank - tensor.ndim) + tuple(tensor.shape) for tensor in (input, other))
    factors = input.reshape([size for count in blocks for size in (count, 1)])
    copies = other.reshape([size for count in within for size in (1, count)])
    return (factors * copies).reshape([count * size for count, size in zip(blocks, within)])


@composite("torch functional", autocast="cuda:widest")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[n] @ input2 + bias[n]` for each feature `n`, over the inputs' last dimension."""
    widths = (*input1.shape[-1:], *input2.shape[-1:])
    if weight.ndim != 3 or weight.shape[1:] != widths or input1.shape[:-1] != input2.shape[:-1]:
        raise RuntimeError(
            "bilinear needs shapes (*, A), (*, B) and (N, A, B), but got "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(
            f"bilinear needs a bias of shape ({weight.shape[0]},), but got {tuple(bias.shape)}"
        )
    for tensor in (input2, weight, input1 if bias is None else bias):
        require_one_dtype("bilinear", input1, tensor)
    weighted = inner(widened(input2), widened(weight))
    result = matmul(weighted, widened(input1).unsqueeze(-1)).squeeze(-1)
    return (result if bias is None else result + bias).to(input1.dtype)
