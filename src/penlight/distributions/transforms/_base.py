"""What every transform has: an inverse, a cache of the latest pair of values, and equality."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

from penlight import Tensor

Shape: TypeAlias = Sequence[int]


def _same(first: Any, second: Any) -> bool:
    equal = first == second
    return bool(equal.all() if isinstance(equal, Tensor) else equal)


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, the inverse of the latest result is the very tensor that gave it, and the reverse.
    """

    domain: Any
    codomain: Any
    bijective: Any = False
    _compared: tuple[str, ...] | None = None  # the attributes that make two equal; None compares identity

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size is 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        self._inv: Any = None
        super().__init__()  # a subclass may also be a Module

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}

    @property
    def event_dim(self) -> int:
        """How many dimensions the map couples, if it keeps their number."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("this transform changes the rank; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse, which shares this transform's cache."""
        inverse = self._inv() if self._inv else None
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)
        return inverse

    def _inverted(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where an elementwise map rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with that `cache_size`."""
        if cache_size == self._cache_size:
            return self
        other = copy.copy(self)
        vars(other).update(vars(Transform(cache_size)))
        return other

    def __eq__(self, other: object) -> bool:
        if self._compared is None or type(other) is not type(self):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._compared)

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call()")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse()")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much the map stretches volume at `x`, whose image is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the image of a tensor of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the inverse's image of a tensor of this shape."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _compared = ("inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._forward = transform

    domain = property(lambda self: self.inv.codomain)
    codomain = property(lambda self: self.inv.domain)
    bijective = property(lambda self: self.inv.bijective)
    sign = property(lambda self: self.inv.sign)
    inv = property(lambda self: self._forward)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self.inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self.inv!r})"
