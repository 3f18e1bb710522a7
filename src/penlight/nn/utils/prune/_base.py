"""The hook that sets `name` to `name_orig * name_mask` before each call, and the one that stacks several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import penlight
from penlight import Tensor

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module


def hook_for(module: Module, name: str) -> tuple[int, BasePruningMethod] | tuple[None, None]:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key, hook
    return None, None


def scores_for(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(
            f"importance_scores must have shape {tuple(tensor.shape)}, not {tuple(importance_scores.shape)}"
        )
    return tensor if importance_scores is None else importance_scores


class BasePruningMethod(ABC):
    """A subclass defines `compute_mask`, and sets `PRUNING_TYPE` to say what it sees of a pruned tensor.

    `unstructured` sees the elements left, `structured` the slices left along its `dim`, and `global` all.
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with more zeros where the scores `t` say so."""

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        """The pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prunes `module.name` by `cls(*args, **kwargs)`, on top of any earlier pruning."""
        method, (key, earlier) = cls(*args, **kwargs), hook_for(module, name)
        method._tensor_name = name
        if earlier is None:
            tensor: Any = module.get_parameter(name)
            before = penlight.ones_like(tensor)
        else:
            method = PruningContainer(
                *(earlier if isinstance(earlier, PruningContainer) else [earlier]), method
            )
            tensor, before = earlier.apply_mask(module), getattr(module, f"{name}_mask").clone()
        mask = method.compute_mask(scores_for(tensor, importance_scores), default_mask=before)
        if key is None:
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
        else:
            del module._forward_pre_hooks[key]
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of a tensor."""
        before = penlight.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(scores_for(t, importance_scores), default_mask=before)

    def remove(self, module: Module) -> None:
        """Makes the tensor a parameter again, with its zeros. The hook is the caller's to remove."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).detach()
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        module.register_parameter(name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[Any, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Appends a method for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a pruning method, but got {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"these methods prune {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return narrowed_mask(self._pruning_methods[-1], t, default_mask)


def narrowed_mask(method: Any, scores: Tensor, before: Tensor) -> Tensor:
    """The mask after `method` has pruned among what the mask `before` leaves."""
    mask = before.to(scores.dtype, copy=True)
    left: Any = ...
    if method.PRUNING_TYPE == "unstructured":
        left = mask == 1
    elif method.PRUNING_TYPE == "structured":
        has_any = mask.movedim(method.dim, 0).reshape(mask.shape[method.dim], -1).any(1)
        left = (*[slice(None)] * (method.dim % mask.ndim), has_any)
    elif method.PRUNING_TYPE != "global":
        raise ValueError(
            f"PRUNING_TYPE is 'unstructured', 'structured' or 'global', not {method.PRUNING_TYPE!r}"
        )
    mask[left] = method.compute_mask(scores[left], default_mask=mask[left]).to(mask.dtype)
    return mask
