"""Zeroes parts of a parameter by a mask, which training then leaves in place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import penlight
from penlight import Tensor
from penlight.nn.modules.module import Module
from penlight.nn.utils.prune._base import (
    BasePruningMethod,
    PruningContainer,
    hook_for,
    narrowed_mask,
    scores_for,
)
from penlight.nn.utils.prune._methods import (
    CustomFromMask,
    Identity,
    L1Unstructured,
    LnStructured,
    RandomStructured,
    RandomUnstructured,
)  # fmt: skip

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity",
    "is_pruned", "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip

M = TypeVar("M", bound=Module)

for _kind in (
    BasePruningMethod, CustomFromMask, Identity, L1Unstructured, LnStructured, PruningContainer,
    RandomStructured, RandomUnstructured,
):  # fmt: skip
    _kind.__module__ = __name__  # as pickles name it


def identity(module: M, name: str) -> M:
    """Gives `name` a mask of ones, as a pruned state dict needs."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: M, name: str, amount: float) -> M:
    """Prunes elements at random. `amount` is an integer count, or a fraction of those left."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: M, name: str, amount: float, importance_scores: Tensor | None = None) -> M:
    """Prunes the elements of least magnitude, or whose `importance_scores` have the least."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: M, name: str, amount: float, dim: int) -> M:
    """Prunes whole slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> M:
    """Prunes the slices along `dim` whose norm of order `n` is least."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    """Prunes where `mask` is 0."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes by `pruning_method(**kwargs)` among the elements of all the `(module, name)` pairs together."""
    method, pairs = pruning_method(**kwargs), list(parameters)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(
            f"global pruning needs an unstructured method, which {pruning_method.__name__} is not"
        )
    scores = [scores_for(getattr(*pair), (importance_scores or {}).get(pair)) for pair in pairs]
    masks = [getattr(m, f"{name}_mask", penlight.ones_like(x)) for (m, name), x in zip(pairs, scores)]
    mask = narrowed_mask(
        method, *(penlight.cat([x.detach().flatten() for x in each]) for each in (scores, masks))
    )
    for (module, name), part, like in zip(pairs, mask.split([x.numel() for x in scores]), scores):
        custom_from_mask(module, name, part.view_as(like))


def remove(module: M, name: str) -> M:
    """Makes `name` a plain parameter again, with its zeros."""
    key, hook = hook_for(module, name)
    if key is None or hook is None:
        raise ValueError(f"'{name}' of {type(module).__name__} is not pruned")
    hook.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether any tensor of the module or of its descendants has a mask."""
    hooks = (hook for layer in module.modules() for hook in layer._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
