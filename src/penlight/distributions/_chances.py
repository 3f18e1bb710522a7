"""The base of distributions that take `probs` or `logits`, and compute the other when it is read."""

from __future__ import annotations

from typing import Any

from penlight import Size, Tensor
from penlight.distributions import constraints
from penlight.distributions.distribution import Distribution
from penlight.distributions.utils import lazy_property, logits_to_probs, probs_to_logits

BINARY = {"probs": constraints.unit_interval, "logits": constraints.real}
CATEGORICAL = {"probs": constraints.simplex, "logits": constraints.real_vector}


def either(probs: Any, logits: Any) -> dict[str, Any]:
    if (probs is None) == (logits is None):
        raise ValueError("give exactly one of probs and logits")
    return {"logits": logits} if probs is None else {"probs": probs}


def normalized(probs: Tensor | None, logits: Tensor | None) -> tuple[str, Tensor]:
    """Which of the two is given, and its values scaled to a total probability of one."""
    ((name, weights),) = either(probs, logits).items()
    if weights.ndim == 0:
        raise ValueError(f"{name} needs a last dimension for the categories, but is 0-d")
    return name, weights / weights.sum(-1, True) if name == "probs" else weights - weights.logsumexp(-1, True)


class _GivenChances:
    """Reads as whichever of `probs` and `logits` is at hand. A subclass may assign its own."""

    def __get__(self, instance: Any, owner: type) -> Any:
        return (
            self
            if instance is None
            else getattr(instance, "probs" if "probs" in vars(instance) else "logits")
        )


class WithChances(Distribution):
    arg_constraints: Any = BINARY
    _is_binary = True

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a success, or the log-probability of each category."""
        return probs_to_logits(self.probs, self._is_binary)

    _param: Any = _GivenChances()

    def _new(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._param.new(*args, **kwargs)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs`."""
        return self._param.shape


class WithCategories(WithChances):
    arg_constraints = CATEGORICAL
    _is_binary = False

    def _take_weights(
        self, probs: Tensor | None, logits: Tensor | None, validate_args: bool | None, vectors: bool = True
    ) -> None:
        name, weights = normalized(probs, logits)
        vars(self)[name], self._num_events = weights, weights.shape[-1]
        Distribution.__init__(self, weights.shape[:-1], weights.shape[-1:] if vectors else (), validate_args)
