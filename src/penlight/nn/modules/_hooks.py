"""Hooks around a module's forward and backward passes, for one module or for all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import penlight
from penlight._core.hooks import RemovableHandle
from penlight.nn.modules import _members
from penlight.nn.modules._members import Members

Hook = Callable[..., Any]
HookTable = OrderedDict[int, Any]

_global_forward_pre_hooks: HookTable = OrderedDict()
_global_forward_hooks: HookTable = OrderedDict()
_global_forward_hooks_with_kwargs: HookTable = OrderedDict()
_global_forward_hooks_always_called: HookTable = OrderedDict()
_global_backward_pre_hooks: HookTable = OrderedDict()
_global_backward_hooks: HookTable = OrderedDict()
_global_node_hooks: HookTable = OrderedDict()

penlight._C._watch_global_module_hooks(
    (
        _global_forward_pre_hooks,
        _global_forward_hooks,
        _global_backward_pre_hooks,
        _global_backward_hooks,
        _global_node_hooks,
    )
)


def add_hook(
    table: HookTable, hook: Hook, prepend: bool = False, *flags: tuple[HookTable, bool]
) -> RemovableHandle:
    """Enters `hook` in `table`, and its key in each table of `flags` that is paired with True."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, but got {type(hook).__name__}")
    flagged = [marks for marks, wanted in flags if wanted]
    handle = RemovableHandle(table, extra_dict=flagged)
    table[handle.id] = hook
    for marks in flagged:
        marks[handle.id] = True
    if prepend:
        table.move_to_end(handle.id, last=False)
    return handle


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, args)` before the forward pass of every module."""
    return add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Calls `hook(module, args, output)` after the forward pass of every module."""
    flags = (
        (_global_forward_hooks_with_kwargs, with_kwargs),
        (_global_forward_hooks_always_called, always_call),
    )
    return add_hook(_global_forward_hooks, hook, False, *flags)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, grad_output)` before the backward pass of every module."""
    return add_hook(_global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, grad_input, grad_output)` after the backward pass of every module."""
    return add_hook(_global_backward_hooks, hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, grad_input, grad_output)` with the gradients of every module's last op."""
    return add_hook(_global_node_hooks, hook)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, parameter)` whenever a parameter is registered; it may return another."""
    return add_hook(_members._global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, buffer)` whenever a buffer is registered; it may return another."""
    return add_hook(_members._global_buffer_registration_hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Calls `hook(module, name, child)` whenever a child is registered; it may return another."""
    return add_hook(_members._global_module_registration_hooks, hook)


class _CallSignature:
    """What `inspect.signature` gives for a module, which it cannot learn from the native call."""

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None or owner.__call__ is not Members.__call__ or "__wrapped__" in vars(module):
            raise AttributeError("__signature__")
        import inspect

        return inspect.signature(lambda *args, **kwargs: None)


class Hooks(Members):
    """The part of Module that runs hooks. The native call goes straight to `forward` when there are none."""

    _forward_pre_hooks: HookTable
    _forward_pre_hooks_with_kwargs: HookTable
    _forward_hooks: HookTable
    _forward_hooks_with_kwargs: HookTable
    _forward_hooks_always_called: HookTable
    _backward_pre_hooks: HookTable
    _backward_hooks: HookTable
    _is_full_backward_hook: bool | None
    _compiled_call_impl = None
    __signature__ = _CallSignature()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls._call_impl is not Hooks._call_impl and cls.__call__ is Members.__call__:
            cls.__call__ = Hooks._wrapped_call_impl  # type: ignore[method-assign, assignment]
        super().__init_subclass__(**kwargs)

    def _wrapped_call_impl(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_impl(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs])` before forward; it may return new ones."""
        return add_hook(
            self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs)
        )

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs], output)` after forward; it may return a new output."""
        flags = (
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        )
        return add_hook(self._forward_hooks, hook, prepend, *flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` before backward; it may return a new `grad_output`."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)` after backward; it may return a new `grad_input`."""
        return self._add_backward_hook(hook, prepend, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Like `register_full_backward_hook`, but sees only the gradients of the module's last op."""
        return self._add_backward_hook(hook, prepend=False, full=False)

    def _add_backward_hook(self, hook: Hook, prepend: bool, full: bool) -> RemovableHandle:
        if self._backward_hooks and self._is_full_backward_hook is not full:
            raise RuntimeError(
                "a module takes register_backward_hook or register_full_backward_hook, not both"
            )
        handle = add_hook(self._backward_hooks, hook, prepend)
        self._is_full_backward_hook = full
        return handle

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        call = _HookedCall(self, args, kwargs)
        try:
            return call.run()
        except Exception:
            call.run_remaining_hooks()
            raise


class _HookedCall:
    """One call of a module. It remembers how far it got, for the hooks that run even after an error."""

    def __init__(self, module: Hooks, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs
        self.output: Any = None
        self.called: set[int] = set()

    def run(self) -> Any:
        module = self.module
        for key, hook in [*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()]:
            self.run_pre_hook(key, hook)
        before = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        after, on_node = [*_global_backward_hooks.values()], [*_global_node_hooks.values()]
        (after if module._is_full_backward_hook else on_node).extend(module._backward_hooks.values())
        if not (before or after or on_node):
            return self.forward()

        from penlight.nn.modules import _backward_hooks

        taps = _backward_hooks.GradientTaps(module, before, after)
        self.args = taps.tap_inputs(self.args)
        output = taps.tap_outputs(
            _backward_hooks.with_plain_products(self.forward) if on_node else self.forward()
        )
        _backward_hooks.hook_last_node(module, output, on_node)
        return output

    def forward(self) -> Any:
        self.output = self.module.forward(*self.args, **self.kwargs)
        for key, hook in self.forward_hooks():
            self.run_forward_hook(key, hook)
        return self.output

    def forward_hooks(self) -> list[tuple[int, Hook]]:
        return [*_global_forward_hooks.items(), *self.module._forward_hooks.items()]

    def run_pre_hook(self, key: int, hook: Hook) -> None:
        if key not in self.module._forward_pre_hooks_with_kwargs:
            if (args := hook(self.module, self.args)) is not None:
                self.args = args if isinstance(args, tuple) else (args,)
        elif (both := hook(self.module, self.args, self.kwargs)) is not None:
            if not (isinstance(both, tuple) and len(both) == 2):
                raise RuntimeError(f"a pre-hook with kwargs must return None or (args, kwargs), not {both!r}")
            self.args, self.kwargs = both

    def run_forward_hook(self, key: int, hook: Hook) -> None:
        self.called.add(key)
        with_kwargs = (
            key in self.module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs
        )
        inputs = (self.args, self.kwargs) if with_kwargs else (self.args,)
        if (output := hook(self.module, *inputs, self.output)) is not None:
            self.output = output

    def run_remaining_hooks(self) -> None:
        due = {*_global_forward_hooks_always_called, *self.module._forward_hooks_always_called} - self.called
        for key, hook in self.forward_hooks():
            if key in due:
                try:
                    self.run_forward_hook(key, hook)
                except Exception as error:  # the first error is the one to raise
                    import warnings

                    warnings.warn(f"an always_call hook failed after another error: {error!r}", stacklevel=3)
