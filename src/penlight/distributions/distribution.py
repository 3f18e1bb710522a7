"""What every distribution has: shapes, validation, and `expand`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, Self, TypeAlias

import penlight
from penlight import Size, Tensor
from penlight._dispatch.levels import all_slices
from penlight.distributions import constraints
from penlight.distributions.utils import Real, _sum_rightmost, broadcast_all, lazy_property

Shape: TypeAlias = Sequence[int]
NO_DIMS = Size()


def _holds(constraint: constraints.Constraint, value: Any) -> bool:
    value = penlight.as_tensor(value).detach()
    return value.is_meta or bool(all_slices(constraint.check(value)).all())


class Distribution:
    """A batch of distributions of one kind. Samples have shape `sample_shape + batch_shape + event_shape`.

    With `validate_args`, which is the default, parameters are checked against `arg_constraints`, and values
    against `support`.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = NO_DIMS, event_shape: Shape = NO_DIMS, validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()
        super().__init__()  # a subclass may also be a Module

    def _take(self, validate_args: bool | None, **parameters: Real) -> None:
        """Initialises a distribution of scalars, whose parameters broadcast to the batch shape."""
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Sets what `validate_args=None` means."""
        if value not in (True, False):
            raise ValueError(f"expected True or False, but got {value!r}")
        Distribution._validate_args = value

    def _lacks(self, what: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {what}")

    def _declared(self, what: str) -> Any:
        try:
            return getattr(self, what)
        except NotImplementedError:
            warnings.warn(
                f"{type(self).__name__} has no {what} to validate by; pass validate_args=False", stacklevel=4
            )

    def _is_lazy(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), lazy_property)

    def _validate_parameters(self) -> None:
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            if constraints.is_dependent(constraint) or (self._is_lazy(name) and name not in vars(self)):
                continue
            if not _holds(constraint, value := getattr(self, name)):
                raise ValueError(
                    f"{type(self).__name__}: {name} must satisfy {constraint!r}, but is\n{value}"
                )

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"a value must be a tensor, not {type(value).__name__}")
        whole, start = self._batch_shape + self._event_shape, value.ndim - len(self._event_shape)
        clash = any(a != b and 1 not in (a, b) for a, b in zip(value.shape[::-1], whole[::-1]))
        if clash or start < 0 or value.shape[start:] != self._event_shape:
            raise ValueError(
                f"a value of shape {tuple(value.shape)} does not fit {type(self).__name__} with batch shape "
                f"{tuple(self._batch_shape)} and event shape {tuple(self._event_shape)}"
            )
        if (support := self._declared("support")) is not None and not _holds(support, value):
            raise ValueError(f"a value is outside the support {support!r} of {self!r}:\n{value}")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = NO_DIMS) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: Any, _instance: Any = None) -> Any:
        """The object that `expand` fills in."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            self._lacks("expand(), which a subclass with an __init__ of its own must define")
        return object.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions, repeated to a larger batch shape without copying their parameters."""
        family = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(("penlight.", "torch.")))
        if family in (Distribution, ExponentialFamily):
            self._lacks("expand()")
        new, batch_shape = self._get_checked_instance(family, _instance), Size(batch_shape)
        for name, value in vars(self).items():
            if name not in vars(new) and (name in self.arg_constraints or not self._is_lazy(name)):
                vars(new)[name] = self._expanded(name, value, batch_shape)
        new._batch_shape = batch_shape
        return new

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        if isinstance(value, Distribution):
            return value.expand(batch_shape)
        if isinstance(value, Tensor) and name in self.arg_constraints:
            return value.expand((*batch_shape, *value.shape[len(self._batch_shape) :]))
        return value

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    arg_constraints: Any = property(
        lambda self: self._lacks("arg_constraints"), doc="Valid parameters, by name."
    )
    support: Any = property(lambda self: self._lacks("support"), doc="The constraint that values satisfy.")
    mean: Any = property(lambda self: self._lacks("mean"), doc="The expected value.")
    mode: Any = property(lambda self: self._lacks("mode"), doc="The most probable value.")
    variance: Any = property(lambda self: self._lacks("variance"), doc="The variance of each element.")
    stddev: Any = property(lambda self: self.variance.sqrt(), doc="The standard deviation of each element.")

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        """Draws values that have no gradient."""
        with penlight.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        """Draws values that are differentiable in the parameters."""
        self._lacks("differentiable samples; use sample()")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        self._lacks("log_prob()")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of at most `value`."""
        self._lacks("cdf()")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile function, which undoes `cdf`."""
        self._lacks("icdf()")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. Without `expand`, batch sizes are 1."""
        self._lacks("enumerate_support()")

    def _listed(self, values: Tensor, expand: bool) -> Tensor:
        column = values.reshape(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return column.expand(-1, *self._batch_shape, *self._event_shape) if expand else column

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        self._lacks("entropy()")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def __repr__(self) -> str:
        values = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in values.items())
        return f"{type(self).__name__}({', '.join(shown)})"


class ExponentialFamily(Distribution):
    """A density `exp(<t(x), θ> - F(θ) + k(x))`.

    A subclass that gives θ as `_natural_params`, F as `_log_normalizer` and the mean of k as
    `_mean_carrier_measure` gets its entropy and its divergences by differentiating F.
    """

    _natural_params: Any = property(lambda self: self._lacks("_natural_params"))
    _mean_carrier_measure: Any = property(lambda self: self._lacks("entropy()"))

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        self._lacks("_log_normalizer()")

    def _mean_exponent(self, other: ExponentialFamily) -> Tensor:
        """The mean under this distribution of `<t(x), θ> - F(θ)` with the other's θ."""
        own, others = tuple(self._natural_params), other._natural_params
        means = penlight.func.grad(lambda params: self._log_normalizer(*params).sum())(own)
        terms = (_sum_rightmost(m * x, m.ndim - len(self._batch_shape)) for m, x in zip(means, others))
        return sum(terms, -other._log_normalizer(*others))

    def entropy(self) -> Tensor:
        return -self._mean_carrier_measure - self._mean_exponent(self)
