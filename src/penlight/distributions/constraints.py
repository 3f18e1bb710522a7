"""Sets of tensors: where a parameter is valid, and where a distribution has its values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions.utils import Real, diagonal

_TOLERANCE = 1e-6


class Constraint:
    """A set whose members span the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event in `value` is a member."""
        raise NotImplementedError(f"{type(self).__name__} does not define check()")

    def __repr__(self) -> str:
        bounds = ", ".join(f"{name}={value}" for name, value in vars(self).items() if name.endswith("_bound"))
        return f"{type(self).__name__.lstrip('_')}({bounds})"


class _Dependent(Constraint):
    """Stands for a set that depends on other parameters. Call it to say what is known of the set."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._traits = {"is_discrete": is_discrete, "event_dim": event_dim}

    def _trait(self, name: str) -> Any:
        if self._traits[name] is NotImplemented:
            raise NotImplementedError(f"{name} of this constraint depends on the distribution's parameters")
        return self._traits[name]

    is_discrete = property(lambda self: self._trait("is_discrete"))
    event_dim = property(lambda self: self._trait("event_dim"))

    def __call__(self, **traits: Any) -> Any:
        return _Dependent(**self._traits | traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("this constraint depends on parameters; check the one that an instance has")


class _DependentProperty(property, _Dependent):
    """A property that reads as a dependent constraint on the class."""

    def __init__(self, fn: Callable[[Any], Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, **self._traits)


def is_dependent(constraint: object) -> bool:
    """Whether the constraint only stands for one that depends on parameters."""
    return isinstance(constraint, _Dependent)


class _IndependentConstraint(Constraint):
    """Joins the last `reinterpreted_batch_ndims` batch dimensions into the event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        if not isinstance(base_constraint, Constraint) or reinterpreted_batch_ndims < 0:
            raise AssertionError("independent() takes a constraint and a count of at least 0")
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"an event has {self.event_dim} dimensions, but the value has {value.ndim}")
        count, each = self.reinterpreted_batch_ndims, self.base_constraint.check(value)
        return each.flatten(-count).all(-1) if count else each

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """The values that every component of a mixture can take."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint!r})"


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _Above(Constraint):
    def __init__(self, lower_bound: Real) -> None:
        self.lower_bound = lower_bound


class _GreaterThan(_Above):
    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_Above):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerGreaterThan(_Above):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value % 1 == 0)


class _LessThan(Constraint):
    def __init__(self, upper_bound: Real) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _IntegerLessThan(Constraint):
    is_discrete = True

    def __init__(self, upper_bound: Real) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value <= self.upper_bound) & (value % 1 == 0)


class _Between(Constraint):
    def __init__(self, lower_bound: Real, upper_bound: Real) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _Interval(_Between):
    """Has both its bounds."""


class _HalfOpenInterval(_Between):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value != self.upper_bound)


class _IntegerInterval(_Between):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return value == value.bool()


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _TOLERANCE)


class _Multinomial(Constraint):
    """Vectors of counts whose total is at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Real) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Square(Constraint):
    """Square matrices for which `_holds`."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        is_square = value.shape[-1] == value.shape[-2]
        squares = value.new_full(value.shape[:-2], is_square, dtype=penlight.bool)
        return squares & self._holds(value.detach()) if is_square else squares

    def _holds(self, value: Tensor) -> Any:
        return True


class _Symmetric(_Square):
    def _holds(self, value: Tensor) -> Tensor:
        return value.isclose(value.mT, atol=_TOLERANCE).flatten(-2).all(-1)


class _PositiveSemidefinite(_Symmetric):
    def _holds(self, value: Tensor) -> Tensor:
        return super()._holds(value) & (penlight.linalg.eigvalsh(value) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _holds(self, value: Tensor) -> Tensor:
        return super()._holds(value) & (penlight.linalg.cholesky_ex(value)[1] == 0)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value == value.tril()).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (diagonal(value) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        slack = 10 * value.shape[-1] * penlight.finfo(value.dtype).eps
        return super().check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= slack).all(-1)


class _Joined(Constraint):
    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)


class _Cat(_Joined):
    """A constraint for each run of `lengths` along `dim`."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return penlight.cat([part.check(piece) for part, piece in pairs], self.dim)


class _Stack(_Joined):
    """A constraint for each index along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        super().__init__(cseq, dim)
        self.event_dim += -self.event_dim > dim

    def check(self, value: Tensor) -> Tensor:
        pairs = zip(self.cseq, value.unbind(self.dim), strict=True)
        return penlight.stack([part.check(piece) for part, piece in pairs], self.dim)


dependent_property: Any = _DependentProperty
independent, cat, stack, multinomial = _IndependentConstraint, _Cat, _Stack, _Multinomial
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval

dependent, real, boolean, one_hot, simplex = _Dependent(), _Real(), _Boolean(), _OneHot(), _Simplex()
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = _GreaterThan(0.0), _GreaterThanEq(0.0), _Interval(0.0, 1.0)
nonnegative_integer, positive_integer = _IntegerGreaterThan(0), _IntegerGreaterThan(1)
square, symmetric = _Square(), _Symmetric()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
lower_triangular, lower_cholesky, corr_cholesky = _LowerTriangular(), _LowerCholesky(), _CorrCholesky()

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent",
    "dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular",
    "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite",
    "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square", "stack",
    "symmetric", "unit_interval",
]  # fmt: skip
