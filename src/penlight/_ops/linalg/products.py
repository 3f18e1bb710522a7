"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Number
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.pointwise.arithmetic import conjugate


def require_ranks(name: str, tensors: tuple[Tensor, Tensor], ranks: tuple[int, int]) -> None:
    if (tensors[0].ndim, tensors[1].ndim) != ranks:
        raise RuntimeError(
            f"{name} needs tensors of {ranks[0]} and {ranks[1]} dimensions, but their shapes are "
            f"{tuple(tensors[0].shape)} and {tuple(tensors[1].shape)}"
        )


def require_one_dtype(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype:
        raise RuntimeError(
            f"{name} needs one dtype, but got {first.dtype} and {second.dtype}; convert a tensor with to()"
        )


def require_broadcast_to(name: str, addend: Tensor, shape: Ints) -> None:
    pairs = zip(reversed(addend.shape), reversed(shape))
    if addend.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(
            f"{name}: shape {tuple(addend.shape)} does not broadcast to that of the product, {tuple(shape)}"
        )


def _product(name: str, left: Tensor, right: Tensor) -> Spec:
    shapes = f"shapes {tuple(left.shape)} and {tuple(right.shape)} cannot be multiplied"
    if left.ndim == 0 or right.ndim == 0:
        raise RuntimeError(f"{name}: {shapes}; scale by a 0-d tensor with *")
    depth = right.shape[-2 if right.ndim > 1 else 0]
    if left.shape[-1] != depth:
        raise RuntimeError(f"{name}: {shapes}, since the sizes to sum over are {left.shape[-1]} and {depth}")
    require_one_dtype(name, left, right)
    require_kind(name, left.dtype, "int float complex")
    batch = _C.broadcast_shapes([left.shape[:-2], right.shape[:-2]])
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return Spec((*batch, *left.shape[-2:-1], *columns), left.dtype)


def _strict_product(name: str, rank: int) -> Callable[[Tensor, Tensor], Spec]:
    def rule(left: Tensor, right: Tensor) -> Spec:
        require_ranks(name, (left, right), (rank, rank))
        if left.shape[:-2] != right.shape[:-2]:
            raise RuntimeError(
                f"{name} needs batches of one size, but got {left.shape[0]} and {right.shape[0]}; "
                "matmul broadcasts"
            )
        return _product(name, left, right)

    return rule


def _with_addend(name: str, product: Spec, addend: Tensor, factor: Tensor) -> Spec:
    assert product.shape is not None
    require_one_dtype(name, addend, factor)
    require_broadcast_to(name, addend, tuple(product.shape))
    return product


def _strict_product_added(name: str, rank: int) -> Callable[..., Spec]:
    product = _strict_product(name, rank)

    def rule(addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number) -> Spec:
        if (beta.imag or alpha.imag) and not addend.is_complex():
            raise RuntimeError(
                f"{name}: beta={beta} and alpha={alpha} cannot scale tensors of {addend.dtype}"
            )
        return _with_addend(name, product(left, right), addend, left)

    return rule


def _linear_rule(input: Tensor, weight: Tensor, bias: Tensor | None) -> Spec:
    if weight.ndim > 2:
        raise RuntimeError(
            f"linear needs a weight of 1 or 2 dimensions, but its shape is {tuple(weight.shape)}"
        )
    product = _product("linear", input, weight.t())
    return product if bias is None else _with_addend("linear", product, bias, input)


@primitive(
    lambda input, other: _product("matmul", input, other),
    "torch Tensor linalg",
    needs="blas",
    autocast="lower",
    tangent="input*other",
    batching="product",
)
def matmul(xp: ArrayModule, input: Array, other: Array) -> Array:
    """The product over the last two dimensions; the others broadcast.

    A vector counts as a row on the left and as a column on the right, and that dimension is then dropped.
    """
    return xp.matmul(input, other)


@primitive(_strict_product("mm", 2), needs="blas", autocast="lower", tangent="input*mat2", batching="product")
def mm(xp: ArrayModule, input: Array, mat2: Array) -> Array:
    """The product of two matrices."""
    return xp.matmul(input, mat2)


@primitive(
    _strict_product("bmm", 3), needs="blas", autocast="lower", tangent="input*mat2", batching="product"
)
def bmm(xp: ArrayModule, input: Array, mat2: Array) -> Array:
    """The products of two equally long batches of matrices."""
    return xp.matmul(input, mat2)


def _add_product(
    xp: ArrayModule, addend: Array, left: Array, right: Array, beta: Number, alpha: Number
) -> Array:
    total = xp.zeros((), addend.dtype)
    if alpha != 0:
        total = xp.asarray(alpha).astype(addend.dtype) * xp.matmul(left, right)
    return total + xp.asarray(beta).astype(addend.dtype) * addend if beta != 0 else total


@primitive(
    _strict_product_added("addmm", 2),
    inplace=True,
    needs="blas",
    autocast="lower",
    tangent="mat1*mat2 + input",
    batching="scaled_product",
)
def addmm(
    xp: ArrayModule, input: Array, mat1: Array, mat2: Array, *, beta: Number = 1, alpha: Number = 1
) -> Array:
    """`beta * input + alpha * mm(mat1, mat2)`. A term whose factor is zero is left out, even if it is NaN."""
    return _add_product(xp, input, mat1, mat2, beta, alpha)


@primitive(
    _strict_product_added("baddbmm", 3),
    inplace=True,
    needs="blas",
    autocast="lower",
    tangent="batch1*batch2 + input",
    batching="scaled_product",
)
def baddbmm(
    xp: ArrayModule, input: Array, batch1: Array, batch2: Array, *, beta: Number = 1, alpha: Number = 1
) -> Array:
    """`beta * input + alpha * bmm(batch1, batch2)`. A term whose factor is zero is left out."""
    return _add_product(xp, input, batch1, batch2, beta, alpha)


@primitive(_linear_rule, "functional", needs="blas", autocast="lower", tangent="input*weight + bias")
def linear(xp: ArrayModule, input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input @ weight.T + bias`."""
    product = xp.matmul(input, weight.T)
    return product if bias is None else product + bias


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(prod(tensor.shape[:-1]), tensor.shape[-1])


@composite()
def _sum_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """The sum of the outer products of their rows, taken in pairs."""
    return mm(_as_rows(left).t(), _as_rows(right))


@composite()
def _sum_rows(input: Tensor) -> Tensor:
    """The sum over every dimension but the last."""
    return _as_rows(input).sum((0,))


# `Tensor.conj` is an op, which the backward pass of a small real layer can do without.
def _conj(tensor: Tensor) -> Tensor:
    return tensor.conj() if tensor.is_complex() else tensor


def _scaled(grad: Tensor, factor: Number) -> Tensor:
    return grad if factor == 1 else grad * conjugate(factor)


def _left_gradient(grad: Tensor, right: Tensor) -> Tensor:
    """For a left operand that is no vector."""
    return matmul(grad, _conj(right).mT) if right.ndim > 1 else grad.unsqueeze(-1) * _conj(right)


def _right_gradient(grad: Tensor, left: Tensor, right_rank: int) -> Tensor:
    """For a left operand that is no vector, unless the right one has no batch."""
    if right_rank == 1:
        return _sum_outer_products(_conj(left), grad.unsqueeze(-1)).squeeze(-1)
    return _sum_outer_products(_conj(left), grad) if right_rank == 2 else matmul(_conj(left).mT, grad)


@derivative(matmul, "input")
def _(grad: Tensor, input_shape: Ints, other: Tensor) -> Tensor:
    if len(input_shape) == 2 and other.ndim > 2 and prod(input_shape) > other.shape[-1] * sum(input_shape):
        return _sum_outer_products(grad.mT, _conj(other).mT)  # less room than a product for each matrix
    return _left_gradient(grad.unsqueeze(-2) if len(input_shape) == 1 and other.ndim > 2 else grad, other)


@derivative(matmul, "other")
def _(grad: Tensor, input: Tensor, other_shape: Ints) -> Tensor:
    if input.ndim == 1 and len(other_shape) > 2:
        input, grad = input.unsqueeze(0), grad.unsqueeze(-2)
    return _right_gradient(grad, input, len(other_shape))


@derivative(mm, "input")
@derivative(bmm, "input")
def _(grad: Tensor, mat2: Tensor) -> Tensor:
    return _left_gradient(grad, mat2)


@derivative(mm, "mat2")
@derivative(bmm, "mat2")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return _right_gradient(grad, input, input.ndim)


def _bias_gradient(grad: Tensor, bias_shape: Ints) -> Tensor:
    return _sum_rows(grad) if len(bias_shape) == 1 else grad


@derivative(addmm, "input")
@derivative(baddbmm, "input")
def _(grad: Tensor, input_shape: Ints, beta: Number) -> Tensor:
    return _scaled(_bias_gradient(grad, input_shape), beta)


@derivative(addmm, "mat1")
def _(grad: Tensor, mat2: Tensor, alpha: Number) -> Tensor:
    return _scaled(_left_gradient(grad, mat2), alpha)


@derivative(addmm, "mat2")
def _(grad: Tensor, mat1: Tensor, alpha: Number) -> Tensor:
    return _scaled(_right_gradient(grad, mat1, 2), alpha)


@derivative(baddbmm, "batch1")
def _(grad: Tensor, batch2: Tensor, alpha: Number) -> Tensor:
    return _scaled(_left_gradient(grad, batch2), alpha)


@derivative(baddbmm, "batch2")
def _(grad: Tensor, batch1: Tensor, alpha: Number) -> Tensor:
    return _scaled(_right_gradient(grad, batch1, 3), alpha)


@derivative(linear, "input")
def _(grad: Tensor, weight: Tensor) -> Tensor:
    return matmul(grad, _conj(weight)) if weight.ndim == 2 else _left_gradient(grad, weight)


@derivative(linear, "weight")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return (
        _sum_outer_products(grad, _conj(input))
        if grad.ndim == input.ndim
        else _right_gradient(grad, input, 1)
    )


@derivative(linear, "bias")
def _(grad: Tensor, bias_shape: Ints) -> Tensor:
    return _bias_gradient(grad, bias_shape)


@composite(autocast="cuda:lower")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    require_ranks("mv", (input, vec), (2, 1))
    return matmul(input, vec)


@composite(autocast="cuda:widest")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements."""
    require_ranks("dot", (input, tensor), (1, 1))
    return matmul(input, tensor)


@composite(autocast="cuda:widest")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Like `dot`, with the first vector conjugated."""
    require_ranks("vdot", (input, other), (1, 1))
    return matmul(_conj(input), other)


@composite(inplace="Tensor torch", autocast="cuda:lower")
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`. A term whose factor is zero is left out."""
    require_ranks("addmv", (mat, vec), (2, 1))
    require_broadcast_to("addmv", input, mat.shape[:1])
    return addmm(input, vec.unsqueeze(0), mat.t(), beta=beta, alpha=alpha).squeeze(0)


@composite(inplace=True, autocast="lower")
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`. A term whose factor is zero is left out."""
    _strict_product("addbmm", 3)(batch1, batch2)
    return addmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta=beta, alpha=alpha)
