"""Norms of matrices, the `norm` functions that take matrices or vectors, and condition numbers."""

from __future__ import annotations

from math import inf

from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.rules import require_kind, wrap_dims
from penlight._ops.linalg.common import require_matrices, require_shape
from penlight._ops.linalg.linear_systems import inv_ex
from penlight._ops.linalg.svd import svdvals
from penlight._ops.reductions.common import reduced_shape
from penlight._ops.reductions.statistics import in_norm_type, vector_norm

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, inf, -inf)


def _require_order(name: str, order: float | str) -> None:
    if order not in _ORDERS:
        raise RuntimeError(f"{name}: the order of a matrix norm is one of {_ORDERS}, but got {order!r}")


@composite("linalg", autocast="cuda:float32")
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """`"fro"`, `"nuc"`, or the largest column sum (1), singular value (2) or row sum (inf).

    A negative order takes the smallest.
    """
    require_shape("linalg.matrix_norm", input)
    require_kind("a norm", input.dtype, "float complex")
    _require_order("linalg.matrix_norm", ord)
    if len(dim) != 2:
        raise RuntimeError(f"a matrix norm needs two dimensions, but got dim={dim}")
    if ord == "fro":
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    matrices = in_norm_type(input, dtype).movedim(wrap_dims(dim, input.ndim), (-2, -1))
    sizes = (
        svdvals(matrices) if ord in ("nuc", 2, -2) else vector_norm(matrices, 1, -2 if ord in (1, -1) else -1)
    )
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape(reduced_shape(input.shape, dim, True)).clone() if keepdim else result


@named(
    "norm",
    "`vector_norm` over one dimension and `matrix_norm` over two. With no `ord` or `dim`, the 2-norm of all.",
    "linalg",
    autocast="cuda:float32",
    unique_name="linalg_norm",
)
def _(
    input: Tensor,
    ord: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    if ord is None and dim is None:
        return vector_norm(input, 2, None, keepdim, dtype=dtype)
    dims = tuple(range(input.ndim)) if dim is None else dim
    if len(dims) not in (1, 2):
        raise RuntimeError(f"linalg.norm works over one or two dimensions, but got {dims}; see vector_norm")
    if ord is not None and (isinstance(ord, str) or len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@composite(autocast="cuda:float32")
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: dtype | None = None,
) -> Tensor:
    """`linalg.vector_norm` of order `p`, which is 2 for `"fro"`; `"nuc"` sums the singular values."""
    if p == "nuc":
        return matrix_norm(input, p, tuple(range(input.ndim)) if dim is None else dim, keepdim, dtype=dtype)
    if isinstance(p, str) and (p != "fro" or len(dim or ()) > 2):
        raise RuntimeError(
            f"norm takes a number, or 'fro' or 'nuc' with up to two dimensions; got p={p!r}, dim={dim}"
        )
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@composite("linalg", autocast="cpu:float32")
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """A matrix's norm of order `p`, by default 2, times that of its inverse."""
    p = 2 if p is None else p
    _require_order("linalg.cond", p)
    require_matrices("linalg.cond", input, square=p not in (2, -2))
    if not input.numel():
        return input.real.sum((-2, -1))
    if p in (2, -2):
        values = svdvals(input)
        return values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    inverse, info = inv_ex(input)
    singular = info != 0
    inverse = inverse.masked_fill(singular[..., None, None], 0)
    return (matrix_norm(input, p) * matrix_norm(inverse, p)).masked_fill(singular, inf)
