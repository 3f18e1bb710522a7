"""Saving a module's state to a dict, and loading it back."""

from __future__ import annotations

from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from penlight.nn.modules._hooks import HookTable, add_hook
from penlight.nn.modules._members import Members
from penlight.nn.parameter import is_lazy

if TYPE_CHECKING:
    from penlight import Tensor
    from penlight._core.hooks import RemovableHandle
    from penlight.nn.modules._hooks import Hook


_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(namedtuple("_IncompatibleKeys", ["missing_keys", "unexpected_keys"])):
    """The keys that a load did not find, and those that it did not use."""

    __module__ = "penlight.nn.modules.module"
    __slots__ = ()

    def __repr__(self) -> str:
        return super().__repr__() if any(self) else "<All keys matched successfully>"


class _WrappedHook:
    """A hook that is given its module first, without keeping the module alive."""

    __module__ = "penlight.nn.modules.module"

    def __init__(self, hook: Hook, module: object = None) -> None:
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hook(self.module(), *args, **kwargs) if self.with_module else self.hook(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        module = self.module() if self.with_module else None
        return {"hook": self.hook, "with_module": self.with_module, "module": module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state["with_module"]
        if self.with_module:
            import weakref

            self.module = weakref.ref(state["module"])


class State(Members):
    """The part of Module that makes and loads state dicts."""

    _version = 1
    _state_dict_pre_hooks: HookTable
    _state_dict_hooks: HookTable
    _load_state_dict_pre_hooks: HookTable
    _load_state_dict_post_hooks: HookTable

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any picklable object in the state dict."""
        raise RuntimeError(
            f"{type(self).__name__} has no extra state: it does not override get_extra_state()"
        )

    def set_extra_state(self, state: Any) -> None:
        """Takes back what `get_extra_state` gave."""
        raise RuntimeError(
            f"{type(self).__name__} has no extra state: it does not override set_extra_state()"
        )

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before this module's state is gathered."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)`, which may edit the dict in place."""
        return add_hook(self._state_dict_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, ...)` with the arguments of `_load_from_state_dict`, before it loads."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)` after loading; it may edit both lists of keys."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _persistent_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in [*self._parameters.items(), *self._buffers.items()]:
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They share memory with the module's."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in [*self._state_dict_pre_hooks.values()]:
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in [*self._state_dict_hooks.values()]:
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                destination = replacement
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own entries, and adds what is wrong to the three lists."""
        from penlight.nn.modules import _loading

        for hook in [*self._load_state_dict_pre_hooks.values()]:
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        missing, unexpected = _loading.load_own_entries(self, state_dict, prefix, local_metadata, error_msgs)
        if strict:
            missing_keys += missing
            unexpected_keys += unexpected

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies a state in, or with `assign` adopts its tensors.

        A `strict` load that fails changes no tensor. Any other loads what fits before it raises.
        """
        from penlight.nn.modules import _loading

        return _loading.load(self, state_dict, strict, assign)
