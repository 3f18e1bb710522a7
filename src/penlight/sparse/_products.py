"""Matrix products with sparse operands."""

from __future__ import annotations

from typing import Any

import penlight
from penlight._core.absent_types import sparse_coo, sparse_csr
from penlight._core.tensor import Tensor
from penlight._ops.linalg.sparse_products import _sampled_product, _sparse_extremes, _sparse_product
from penlight.autograd.function import Function
from penlight.sparse._elementwise import add
from penlight.sparse._entries import Entries, check_range, listed, matches
from penlight.sparse._shapes import transpose
from penlight.sparse._tensors import (
    SparseTensor,
    entries_of,
    handles,
    is_tracked,
    refuse,
    tensor_of,
    terms_of,
)


class Mm(Function):
    """A product that gives its sparse factor a gradient at every place, as if it were dense."""

    @staticmethod
    def forward(ctx: Any, sparse: Tensor, dense: Tensor) -> Tensor:
        ctx.save_for_backward(sparse, dense)
        return _matmul(sparse, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        sparse, dense = ctx.saved_tensors
        return grad @ dense.mH, _matmul(sparse.mT.conj(), grad) if ctx.needs_input_grad[1] else None


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    is_cast = not tensor.is_meta and tensor.is_floating_point() and tensor.dtype is not penlight.float64
    return (
        tensor.to(penlight.get_autocast_dtype(kind))
        if is_cast and penlight.is_autocast_enabled(kind)
        else tensor
    )


def _check(left: Tensor, right: Tensor) -> None:
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise RuntimeError(
            f"shapes {tuple(left.shape)} and {tuple(right.shape)} are not matrices that can be multiplied"
        )
    if (left.dtype, left.device) != (right.dtype, right.device):
        raise RuntimeError(
            f"a product needs one dtype and device, not {left.dtype} on {left.device} and "
            f"{right.dtype} on {right.device}"
        )
    if any(isinstance(each, SparseTensor) and each.dense_dim() for each in (left, right)):
        refuse("a product with dense dimensions", RuntimeError)


def _checked_places(entries: Entries) -> Tensor:
    check_range(coordinates := entries.coordinates(), entries.shape)
    return coordinates


def _both_sparse(left: Entries, right: Entries) -> Tensor:
    (rows, inner), (depth, columns) = map(_checked_places, (left, right))
    mine, theirs = matches(inner, depth)
    places, shape = penlight.stack((rows[mine], columns[theirs])), (left.shape[0], right.shape[1])
    layout = sparse_coo if left.layout is sparse_coo else sparse_csr
    terms = listed(places, left.values[mine] * right.values[theirs], shape)
    return tensor_of(terms.coalesced().in_layout(layout), "SparseSparseMatmul")


def _product(left: Tensor, right: Tensor, masked: bool) -> Tensor:
    _check(left, right)
    if not isinstance(right, SparseTensor):
        if not isinstance(left, SparseTensor):
            return left.mm(right)
        if not masked and is_tracked(left):
            return Mm.apply(left, right)
        own = terms_of(left)
        rows, columns = own.axes()
        return _sparse_product(own.values, rows, columns, right, len(left))
    if isinstance(left, SparseTensor):
        return _both_sparse(terms_of(left), terms_of(right))
    return _product(transpose(right, 0, 1), left.t(), masked).t().contiguous()


def _reduced(sparse: Tensor, dense: Tensor, reduce: str) -> Tensor:
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in ("mean", "amax", "amin"):
        raise RuntimeError(f"sparse.mm: reduce is sum, mean, amax or amin, not {reduce!r}")
    if (
        not isinstance(sparse, SparseTensor)
        or isinstance(dense, SparseTensor)
        or not dense.is_floating_point()
    ):
        refuse("reduce, but for a sparse matrix times a dense one of floats,")
    _check(sparse, dense)
    own, height = entries_of(sparse), len(sparse)
    own = own if own.layout is sparse_csr else own.in_layout(sparse_coo)  # so that the rows are in order
    rows, columns = _checked_places(own)
    if reduce == "mean":
        counts = rows.bincount(minlength=height).clamp(min=1)
        return _sparse_product(own.values, rows, columns, dense, height) / counts.unsqueeze(1)
    with penlight.no_grad():
        best, chosen = _sparse_extremes(own.values, rows, columns, dense, height, reduce == "amax")
    if not is_tracked(own.values, dense):
        return best
    # Of equal terms, the first alone gets the gradient. A row with none reads the zeros that are added here.
    sources = penlight.cat((columns, columns.new_full((1,), len(dense))))[chosen]
    factors = penlight.cat((dense, dense.new_zeros(1, dense.shape[1]))).gather(0, sources)
    return penlight.cat((own.values, own.values.new_zeros(1)))[chosen] * factors


def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """The product, with a sparse gradient for a sparse factor. `reduce` can be mean, amax or amin."""
    return _product(sparse, dense, True) if reduce == "sum" else _reduced(sparse, dense, reduce)


@handles("mm")
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`mm` under an older name."""
    return _product(_autocast(input), _autocast(mat2), False)


def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """The product of a sparse and a dense matrix, as a sparse tensor of dense rows."""
    _check(mat1, mat2)
    if mat1.layout is not sparse_coo or isinstance(mat2, SparseTensor):
        refuse("hspmm, but for a matrix in COO times a dense one,")
    own = terms_of(mat1)
    used, rows = own.places[0][0].unique(return_inverse=True)
    values = _sparse_product(own.values, rows, own.places[0][1], mat2, len(used))
    return tensor_of(listed(used.unsqueeze(0), values, (len(mat1), mat2.shape[1]), True))


@handles("mv")
def _mv(input: Tensor, vec: Tensor) -> Tensor:
    if isinstance(vec, SparseTensor):
        refuse("a product with a sparse vector")
    return spmm(input, vec.unsqueeze(-1)).squeeze(1)


@handles("bmm")
def _bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if not input.is_sparse or isinstance(mat2, SparseTensor):
        refuse("bmm, but for a batch in COO times a dense one,")
    if (
        input.sparse_dim() != 3
        or input.ndim != 3
        or mat2.ndim != 3
        or mat2.shape[:2] != input.shape[::2]
        or input.dtype is not mat2.dtype
    ):
        raise RuntimeError(
            f"bmm cannot multiply {tuple(input.shape)} of {input.dtype} by "
            f"{tuple(mat2.shape)} of {mat2.dtype}"
        )
    if is_tracked(input):
        return Mm.apply(input, mat2)
    own, (count, height, depth) = terms_of(input), input.shape
    which, rows, columns = _checked_places(own)
    flat = _sparse_product(
        own.values, which * height + rows, which * depth + columns, mat2.flatten(0, 1), count * height
    )
    return flat.view(count, height, mat2.shape[2])


@handles("matmul")
def _matmul(input: Tensor, other: Tensor) -> Tensor:
    if input.ndim == other.ndim == 2:
        return spmm(input, other)
    if input.ndim == 2 and not isinstance(other, SparseTensor) and other.ndim:
        if other.ndim == 1:
            return _mv(input, other)
        columns = other.movedim(-2, 0)
        return (
            spmm(input, columns.flatten(1)).view(len(input), *columns.shape[1:]).movedim(0, -2).contiguous()
        )
    if other.ndim == 2 and not isinstance(input, SparseTensor) and input.ndim:
        return spmm(input.unsqueeze(0).flatten(0, -2), other).view(*input.shape[:-1], other.shape[1])
    return _bmm(input, other)


@handles("linear")
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _matmul(input, weight.t())
    return product if bias is None else product + _autocast(bias)


def _plus(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    if input.dtype is not product.dtype:
        raise RuntimeError(f"addmm needs one dtype, not {input.dtype} and {product.dtype}")
    input = input if isinstance(input, SparseTensor) else input.expand(product.shape)
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    is_sparse = isinstance(input, SparseTensor) or isinstance(product, SparseTensor)
    return add(product, input, alpha=beta) if is_sparse else product.add(input, alpha=beta)


@handles("addmm")
def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus(_autocast(input), spmm(mat1, mat2), beta, alpha)


@handles("addmv")
def _addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _plus(_autocast(input), _mv(mat, vec), beta, alpha)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * mat + alpha * sparse.mm(mat1, mat2)`."""
    return _plus(mat, mm(mat1, mat2), beta, alpha)


def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, computed only at the entries of the sparse `input`."""
    if (
        not isinstance(input, SparseTensor)
        or isinstance(mat1, SparseTensor)
        or isinstance(mat2, SparseTensor)
    ):
        refuse("sampled_addmm, but for a sparse input and dense factors,")
    _check(mat1, mat2)
    if input.shape != (len(mat1), mat2.shape[1]) or input.dense_dim() or input.dtype is not mat1.dtype:
        raise RuntimeError(
            f"sampled_addmm: the product is {(len(mat1), mat2.shape[1])} of {mat1.dtype}, but the input "
            f"{tuple(input.shape)} of {input.dtype}"
        )
    own = entries_of(input)
    rows, columns = own.axes()
    return tensor_of(
        own.holding(_plus(own.values, _sampled_product(mat1, mat2.t(), rows, columns), beta, alpha))
    )


dsmm = spmm
