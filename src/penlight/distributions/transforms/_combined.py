"""Transforms made of others: in turn, side by side, or over larger events."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions.constraints import Constraint
from penlight.distributions.transforms._base import Shape, Transform
from penlight.distributions.utils import _sum_rightmost


def with_event_dim(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint over events of at least that many dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


def _cached(parts: Iterable[Transform], cache_size: int) -> list[Transform]:
    parts = list(parts)
    if not all(isinstance(part, Transform) for part in parts):
        raise AssertionError(f"expected transforms, but got {parts}")
    return [part.with_cache(cache_size) for part in parts] if cache_size else parts


def _rank_change(part: Transform) -> int:
    return part.codomain.event_dim - part.domain.event_dim


class ComposeTransform(Transform):
    """Applies `parts` from first to last."""

    _compared = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)

    def _event_dims(self) -> list[int]:
        """The least rank of an event before each part and after the last, such that no part splits one."""
        changes = [0]
        for part in self.parts:
            changes.append(changes[-1] + _rank_change(part))
        first = max((part.domain.event_dim - change for part, change in zip(self.parts, changes)), default=0)
        return [first + change for change in changes]

    @property
    def domain(self) -> Constraint:
        return with_event_dim(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @property
    def codomain(self) -> Constraint:
        if not self.parts:
            return constraints.real
        return with_event_dim(self.parts[-1].codomain, self._event_dims()[-1])

    @property
    def bijective(self) -> bool:
        return all(part.bijective for part in self.parts)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        return reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for at, (part, event_dim) in enumerate(zip(self.parts, self._event_dims()), 1):
            image = y if at == len(self.parts) else part(x)
            terms.append(
                _sum_rightmost(part.log_abs_det_jacobian(x, image), event_dim - part.domain.event_dim)
            )
            x = image
        return reduce(penlight.add, terms) if terms else penlight.zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return reduce(lambda shape, part: part.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return reduce(lambda shape, part: part.inverse_shape(shape), reversed(self.parts), shape)

    def __repr__(self) -> str:
        return "ComposeTransform(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """The same map, with `reinterpreted_batch_ndims` more dimensions in each event."""

    _compared = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        (self.base_transform,) = _cached([base_transform], cache_size)
        self.reinterpreted_batch_ndims, self.bijective = reinterpreted_batch_ndims, base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    @staticmethod
    def _whole(value: Tensor, constraint: Constraint) -> Tensor:
        if value.ndim < constraint.event_dim:
            raise ValueError(
                f"an event has {constraint.event_dim} dimensions, but the value has {value.ndim}"
            )
        return value

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._whole(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._whole(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


class _SideBySide(Transform):
    """Cuts a tensor along `dim`, and applies a transform to each piece."""

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _cached(tseq, cache_size), dim
        self.bijective = all(part.bijective for part in self.transforms)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _each(self, *values: Tensor) -> Iterator[tuple[Any, ...]]:
        return zip(self.transforms, *map(self._cut, values))

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in self._each(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([part.inv(piece) for part, piece in self._each(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim, dim = max(part.domain.event_dim for part in self.transforms), self.dim % x.ndim
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(a, b), event_dim - part.domain.event_dim)
            for part, a, b in self._each(x, y)
        ]
        return reduce(penlight.add, terms) if dim >= x.ndim - event_dim else self._join(terms, dim)


class CatTransform(_SideBySide):
    """A transform for each run of `lengths` along `dim`."""

    _compared = ("transforms", "dim", "lengths")

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"got {len(self.lengths)} lengths for {len(self.transforms)} transforms")
        self.length = sum(self.lengths)
        self.domain = constraints.cat([part.domain for part in self.transforms], dim, self.lengths)
        self.codomain = constraints.cat([part.codomain for part in self.transforms], dim, self.lengths)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        if value.shape[self.dim] != self.length:
            raise AssertionError(f"dimension {self.dim} of {tuple(value.shape)} must have size {self.length}")
        return value.split(self.lengths, self.dim)

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return penlight.cat(pieces, dim)


class StackTransform(_SideBySide):
    """A transform for each index along `dim`."""

    _compared = ("transforms", "dim")

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([part.domain for part in self.transforms], dim)
        self.codomain = constraints.stack([part.codomain for part in self.transforms], dim)

    def _cut(self, value: Tensor) -> Sequence[Tensor]:
        if value.shape[self.dim] != (count := len(self.transforms)):
            raise AssertionError(f"dimension {self.dim} of {tuple(value.shape)} must have size {count}")
        return value.unbind(self.dim)

    def _join(self, pieces: list[Tensor], dim: int) -> Tensor:
        return penlight.stack(pieces, dim)
