"""The Kullback-Leibler divergence, by a registry of rules for pairs of classes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from penlight import Tensor
from penlight.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorates the rule for two classes. It serves their subclasses too, unless those have a closer one."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl takes classes, not {kind!r}")

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        _closest_rule.cache_clear()
        return rule

    return register


@cache
def _closest_rule(type_p: type, type_q: type) -> Callable[[Any, Any], Tensor]:
    names = f"{type_p.__name__} and {type_q.__name__}"
    pairs = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _KL_REGISTRY]
    if not pairs:
        raise NotImplementedError(f"no divergence is known for {names}; add one with register_kl")
    closest_to_q = min(pairs, key=lambda pair: type_q.__mro__.index(pair[1]))
    if _KL_REGISTRY[closest_to_q] is not _KL_REGISTRY[pairs[0]]:
        warnings.warn(
            f"two rules fit {names} equally well; register one for both", RuntimeWarning, stacklevel=3
        )
    return _KL_REGISTRY[pairs[0]]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`, for each pair in the broadcast batches."""
    classes: tuple[type, type] = type(p), type(q)
    return _closest_rule(*classes)(p, q)
