"""The maps from free matrices to those with orthonormal columns (Lezcano-Casado, 2019)."""

from __future__ import annotations

import enum

import penlight
from penlight import Tensor, linalg
from penlight.nn.functional import pad
from penlight.nn.modules.module import Module


class _OrthMaps(enum.Enum):
    matrix_exp = 1
    cayley = 2
    householder = 3


def _identity(like: Tensor) -> Tensor:
    return penlight.eye(*like.shape[-2:], dtype=like.dtype, device=like.device)


def _orthonormal(tall: Tensor) -> Tensor:
    """Gram-Schmidt's result, so columns that are orthonormal already stay."""
    q, r = linalg.qr(tall)
    return q * penlight.where(r.diagonal(0, -2, -1).real < 0, -1, 1).unsqueeze(-2)


class _Orthogonal(Module):
    """With a trivialization, the result is `base` times the map's, and assignment moves `base`."""

    def __init__(self, weight: Tensor, orthogonal_map: _OrthMaps, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if weight.is_complex() and orthogonal_map is _OrthMaps.householder:
            raise ValueError("the householder map is for real matrices; choose 'matrix_exp' or 'cayley'")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _upright(self, matrix: Tensor) -> Tensor:
        """A wide matrix as a tall one, and back."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall = self._upright(X)
        rows, columns = tall.shape[-2:]
        if self.orthogonal_map is _OrthMaps.householder:
            vectors, signs = tall.tril(-1), tall.detach().diagonal(0, -2, -1).trunc()
            result = linalg.householder_product(
                vectors, 2 / (1 + vectors.square().sum(-2))
            ) * signs.unsqueeze(-2)
        else:
            lower = pad(tall.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.orthogonal_map is _OrthMaps.cayley:
                result = linalg.solve(_identity(skew) - skew / 2, _identity(skew) + skew / 2)[..., :columns]
            else:
                result = skew.matrix_exp()[..., :columns]
        return self._upright(self.base @ result if "base" in self._buffers else result)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"expected a matrix of shape {tuple(self.shape)}, but got {tuple(Q.shape)}")
        tall = self._upright(Q)
        if "base" in self._buffers:
            rest = tall.new_empty(*tall.shape[:-1], tall.shape[-2] - tall.shape[-1]).normal_()
            self.base = _orthonormal(penlight.cat([tall, rest], -1))
            return penlight.zeros_like(Q) - _identity(Q)  # which every map takes to the identity
        if self.orthogonal_map is not _OrthMaps.householder:
            raise NotImplementedError("this map can be assigned to only with use_trivialization=True")
        reflectors, scales = penlight.geqrf(tall)
        signs = reflectors.diagonal(0, -2, -1)
        signs.copy_(
            signs.sign() * penlight.where(scales == 0, -1, 1)
        )  # `forward` reflects even a finished column
        return self._upright(reflectors)
