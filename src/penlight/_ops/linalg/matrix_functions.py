"""Powers and exponentials of matrices, chains of products, and products of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import comb, nan, perm

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.rules import require_kind, widened
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import identity_like, require_shape
from penlight._ops.linalg.elimination import in_double
from penlight._ops.linalg.linear_systems import inv
from penlight._ops.linalg.products import require_one_dtype
from penlight._ops.shape.joins import cat, stack

# Padé's approximation of this degree is exact to double precision for norms under one half.
_PADE_DEGREE = 7


@composite("linalg torch Tensor", autocast="cpu:lower")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    require_shape("matrix_power", input, square=True)
    if n < 0:
        return matrix_power(inv(input), -n)
    if n <= 1:
        return input.clone() if n else input.clone().copy_(identity_like(input))
    result = input
    for digit in f"{n:b}"[1:]:
        result = result @ result @ input if digit == "1" else result @ result
    return result


def _matrix_exp_rule(input: Tensor) -> Spec:
    require_shape("matrix_exp", input, square=True)
    require_kind("matrix_exp", input.dtype, "float complex")
    return Spec(input.shape, input.dtype)


@primitive(_matrix_exp_rule, "linalg torch Tensor", needs="blas", batching="matrices")
def matrix_exp(xp: ArrayModule, input: Array) -> Array:
    """The sum of `matrix_power(input, k) / k!` over every `k`."""
    if input.shape[-1] == 1:
        return xp.exp(input)
    norms = abs(in_double(input)).sum(-2, keepdims=True).max(-1, keepdims=True)
    finite = xp.isfinite(norms)
    halvings = xp.where(finite, xp.frexp(norms)[1] + 1, 0).clip(0)
    small = xp.where(finite, in_double(input), 0) * 0.5**halvings
    square, identity = small @ small, xp.eye(input.shape[-1])
    weights = [comb(_PADE_DEGREE, k) / perm(2 * _PADE_DEGREE, k) for k in range(_PADE_DEGREE + 1)]
    powers = [identity, square, fourth := square @ square, fourth @ square]
    even, odd = (sum(weight * power for weight, power in zip(weights[at::2], powers)) for at in (0, 1))
    odd = small @ odd
    result = xp.linalg.solve(even - odd, even + odd)
    for done in range(int(halvings.max())):
        result = xp.where(halvings > done, result @ result, result)
    return xp.where(finite, result, nan)


@derivative(matrix_exp, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    size, adjoint, grad = input.shape[-1], widened(input).mH, widened(grad)
    # The corner is linear in the gradient, whose size would otherwise cost halvings, and with them digits.
    scale = grad.detach().abs().sum((-2, -1), True).clamp_min(1)
    blocks = cat([cat([adjoint, grad / scale], -1), cat([adjoint.new_zeros(input.shape), adjoint], -1)], -2)
    return matrix_exp(blocks)[..., :size, size:] * scale


def _chain(matrices: Sequence[Tensor]) -> Tensor:
    sizes = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least count of multiplications for a run of the matrices, and where to split it for that."""
        plans = [
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sizes[start] * sizes[at] * sizes[stop], at)
            for at in range(start + 1, stop)
        ]
        return min(plans, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        split = cheapest(start, stop)[1]
        return matrices[start] if split == start else product(start, split).mm(product(split, stop))

    return product(0, len(matrices))


@composite("linalg", autocast="lower")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the cheapest order. The first and last may be vectors."""
    if len(tensors) < 2:
        raise RuntimeError(f"linalg.multi_dot needs at least two tensors, but got {len(tensors)}")
    first, *middle, last = tensors
    matrices = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if any(matrix.ndim != 2 for matrix in matrices):
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise RuntimeError(
            f"linalg.multi_dot needs matrices, or vectors at the ends, but got shapes {shapes}"
        )
    return _chain(matrices).reshape((*first.shape[:-1], *last.shape[1:]))


@composite("torch", autocast="lower")
def chain_matmul(*matrices: Tensor) -> Tensor:
    """The older form of `linalg.multi_dot`, for one or more matrices."""
    if not all(isinstance(matrix, Tensor) for matrix in matrices):
        raise TypeError("chain_matmul() takes tensors, each as an argument of its own")
    if not matrices or any(matrix.ndim != 2 for matrix in matrices):
        raise RuntimeError(
            f"chain_matmul needs matrices, but got ranks {[matrix.ndim for matrix in matrices]}"
        )
    return multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


@composite("linalg", autocast="lower")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """`(x.conj() * y).sum(dim)`."""
    require_kind("linalg.vecdot", x.dtype, "float complex")
    require_one_dtype("linalg.vecdot", x, y)
    return (widened(x).conj() * widened(y)).sum(dim).to(x.dtype)


@composite("linalg", unique_name="linalg_cross")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors of three elements along `dim`. Other dimensions broadcast."""
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"cross needs tensors of one rank with a size of 3 at dimension {dim}, but the shapes are "
            f"{tuple(input.shape)} and {tuple(other.shape)}"
        )
    require_one_dtype("cross", input, other)
    a, b = widened(input).unbind(dim), widened(other).unbind(dim)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim).to(input.dtype)


@named(
    "cross",
    "`linalg.cross`, by default along the first dimension of size 3.",
    "torch Tensor",
    autocast="cuda:widest",
)
def _(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross needs a dimension of size 3, but the shape is {tuple(input.shape)}")
    return cross(input, other, dim=input.shape.index(3) if dim is None else dim)


def _powers(x: Tensor, count: int) -> Tensor:
    factors = x.unsqueeze(-1).expand(*x.shape, count).clone()
    factors[..., :1] = 1
    return factors.cumprod(-1)


@composite("linalg", unique_name="linalg_vander")
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of each element from 0 to `N - 1`, along a new dimension. By default N is their count."""
    require_kind("linalg.vander", x.dtype, "int float complex")
    x = x if x.ndim else x.unsqueeze(0)
    N = x.shape[-1] if N is None else N
    if N < 2:
        raise RuntimeError(f"linalg.vander needs two or more columns, but N is {N}")
    return _powers(x, N)


@named("vander", "The powers of a vector's elements, from `N - 1` down to 0 unless `increasing`.", "torch")
def _(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if x.ndim != 1 or (N is not None and N < 0):
        raise RuntimeError(f"vander needs a vector and an N of 0 or more, but got {tuple(x.shape)} and {N}")
    powers = _powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(-1)


@named(
    "diagonal",
    "`Tensor.diagonal`, by default of the last two dimensions.",
    "linalg",
    unique_name="linalg_diagonal",
)
def _(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return A.diagonal(offset, dim1, dim2)
