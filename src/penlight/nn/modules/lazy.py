"""The base of layers that take the shapes of their parameters from their first input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight.nn.common_types import Device, DType
from penlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin:
    """Calls `initialize_parameters` with the first input, and then turns into `cls_to_become`."""

    cls_to_become: type | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Pickles name these two methods, so they have PyTorch's names and parameters.
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialises the placeholders, given the arguments of the first call."""
        raise NotImplementedError(f"{type(self).__name__} is lazy, so it must define initialize_parameters()")

    def has_uninitialized_params(self: Any) -> bool:
        """Whether any parameter or buffer of this module is still a placeholder."""
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def _defer(self: Any, *names: str, device: Device, dtype: DType) -> None:
        for name in names:
            if getattr(self, name) is not None:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=device, dtype=dtype))

    def _materialize(self: Any, **shapes: Sequence[int]) -> None:
        waiting = [name for name in shapes if is_lazy(getattr(self, name))]
        for name in waiting:
            getattr(self, name).materialize(shapes[name])
        if waiting:
            self.reset_parameters()

    def _lazy_load_hook(self: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, tensor in self._persistent_tensors():
            source = state_dict.get(prefix + name)
            if is_lazy(tensor) and isinstance(source, penlight.Tensor) and not is_lazy(source):
                tensor.materialize(source.shape)

    def _infer_parameters(self: Any, module: Any, args: tuple[Any, ...], kwargs: Any = None) -> None:
        self.initialize_parameters(*args, **(kwargs or {}))
        if self.has_uninitialized_params():
            raise RuntimeError(
                f"{type(self).__name__}.initialize_parameters() left some placeholders as they were"
            )
        for handle in ("_load_hook", "_initialize_hook"):
            self.__dict__.pop(handle).remove()
        if self.cls_to_become is not None:
            self.__class__ = self.cls_to_become


class LazyLayer(LazyModuleMixin):
    """The base of the built-in lazy layers."""

    def reset_parameters(self: Any) -> None:
        """Draws the parameters, once they have shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]
