"""Maps from unconstrained values onto a constraint's set.

`biject_to` gives a bijection with a Jacobian. `transform_to` may give a cheaper map that is only onto.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from penlight.distributions import constraints, transforms
from penlight.distributions.constraints import Constraint
from penlight.distributions.transforms import Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory: TypeAlias = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, it gives the transform that is registered for the constraint's class."""

    def __init__(self) -> None:
        self._registry: dict[type, Factory] = {}

    def register(self, constraint: Constraint | type, factory: Factory | None = None) -> Any:
        """Has `factory(constraint)` make the transform. Without `factory`, this is a decorator."""
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"expected a constraint or its class, but got {constraint!r}")
        if factory is None:
            return lambda factory: self.register(kind, factory)
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {constraint!r}")
        return self._registry[type(constraint)](constraint)


def _half_line(bound: Any, direction: int) -> Transform:
    return transforms.ComposeTransform(
        [transforms.ExpTransform(), transforms.AffineTransform(bound, direction)]
    )


def _interval(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return transforms.SigmoidTransform()
    stretch = transforms.AffineTransform(low, high - low)
    return transforms.ComposeTransform([transforms.SigmoidTransform(), stretch])


def _with_shared_maps() -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(constraints.real, lambda c: transforms.identity_transform)
    to.register(constraints.greater_than, lambda c: _half_line(c.lower_bound, 1))
    to.register(constraints.greater_than_eq, lambda c: _half_line(c.lower_bound, 1))
    to.register(constraints.less_than, lambda c: _half_line(c.upper_bound, -1))
    to.register(constraints.interval, _interval)
    to.register(constraints.half_open_interval, _interval)
    to.register(constraints.corr_cholesky, lambda c: transforms.CorrCholeskyTransform())
    to.register(constraints.cat, lambda c: transforms.CatTransform([*map(to, c.cseq)], c.dim, c.lengths))
    to.register(constraints.stack, lambda c: transforms.StackTransform([*map(to, c.cseq)], c.dim))
    to.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(to(c.base_constraint), c.reinterpreted_batch_ndims),
    )
    return to


biject_to, transform_to = _with_shared_maps(), _with_shared_maps()
biject_to.register(constraints.simplex, lambda c: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda c: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda c: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda c: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda c: transforms.PositiveDefiniteTransform())
