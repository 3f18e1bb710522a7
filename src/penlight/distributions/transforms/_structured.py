"""Transforms onto the simplex and onto sets of matrices."""

from __future__ import annotations

import math

import penlight
from penlight import Size, Tensor
from penlight.distributions import constraints
from penlight.distributions.transforms._base import Shape, Transform
from penlight.distributions.transforms._elementwise import TanhTransform
from penlight.distributions.utils import (
    diagonal,
    inside_unit,
    log_sigmoid,
    triangle_size,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)  # fmt: skip
from penlight.nn.functional import pad


def _with_event(shape: Shape, old: Shape, new: Shape) -> Size:
    """`shape` with `new` in place of `old`, which it must end with."""
    kept = len(shape) - len(old)
    if kept < 0 or tuple(shape[kept:]) != tuple(old):
        raise ValueError(f"expected a shape that ends with {tuple(old)}, but got {tuple(shape)}")
    return Size((*shape[:kept], *new))


def _length(shape: Shape) -> int:
    if not shape:
        raise ValueError("this transform maps vectors or matrices, so it needs at least one dimension")
    return shape[-1]


def _before(terms: Tensor) -> Tensor:
    """The sum of the terms before each."""
    return pad(terms.cumsum(-1), (1, -1))


class ReshapeTransform(Transform):
    """Gives the last dimensions another shape."""

    bijective = True
    _compared = ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"shapes {tuple(in_shape)} and {tuple(out_shape)} differ in their element count")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_with_event(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_event(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_event(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    """`softmax` along the last dimension. It is not one to one."""

    domain, codomain = constraints.real_vector, constraints.simplex
    _compared = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Shape) -> Shape:
        _length(shape)
        return shape

    inverse_shape = forward_shape


class StickBreakingTransform(Transform):
    """From n reals to n + 1 shares: each says how much to take of what is left. Zeros give equal shares."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True
    _compared = ()

    @staticmethod
    def _even_odds(like: Tensor) -> Tensor:
        return -penlight.arange(like.shape[-1], 0, -1, dtype=like.dtype, device=like.device).log()

    def _call(self, x: Tensor) -> Tensor:
        taken = inside_unit((x + self._even_odds(x)).sigmoid())
        return pad(taken, (0, 1), value=1) * pad((1 - taken).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        later = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=penlight.finfo(y.dtype).tiny)
        return y[..., :-1].log() - later.log() - self._even_odds(later)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + log_sigmoid(-x - self._even_odds(x))).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _length(shape) + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _length(shape) - 1))


class CorrCholeskyTransform(Transform):
    """From n (n - 1) / 2 reals to the Cholesky factor of an n by n correlation matrix.

    The `tanh` of each real is a partial correlation: the signed share of what is left of its row's length.
    """

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True
    _compared = ()

    @staticmethod
    def _log_left(x: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of the part of the squared length that each element leaves, and of what it finds."""
        leaves = TanhTransform().log_abs_det_jacobian(x, x)
        return leaves, _before(vec_to_tril_matrix(leaves, -1))

    def _call(self, x: Tensor) -> Tensor:
        found = self._log_left(x)[1]
        identity = penlight.eye(found.shape[-1], dtype=x.dtype, device=x.device)
        return (vec_to_tril_matrix(x.tanh(), -1) + identity) * (found / 2).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        found = y.square().flip(-1).cumsum(-1).flip(-1)
        return (tril_matrix_to_vec(y, -1) / tril_matrix_to_vec(found, -1).sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        leaves, found = self._log_left(x)
        return (leaves + tril_matrix_to_vec(found, -1) / 2).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        size = triangle_size(_length(shape), -1)
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Shape) -> Shape:
        size = _length(shape)
        return _with_event(shape, (size, size), (size * (size - 1) // 2,))


class LowerCholeskyTransform(Transform):
    """The lower triangle, with `exp` of the diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain: constraints.Constraint = constraints.lower_cholesky
    _compared = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + diagonal(x).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + diagonal(y).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite
    _compared = ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(penlight.linalg.cholesky(y))
