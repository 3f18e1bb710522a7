"""Ops that programs define in Python, each with its own derivative."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial, update_wrapper
from typing import Any

import penlight
from penlight._core.pytree import tree_leaves
from penlight._names.discovery import submodule
from penlight.autograd import Function
from penlight.ops import _defined

Callback = Callable[..., Any]


class CustomOpDef:
    """A function that autograd treats as one step. `custom_op` makes it."""

    def __init__(self, name: str, fn: Callback, device_types: str | Sequence[str] | None) -> None:
        update_wrapper(self, fn)
        self._name, self._signature = name, inspect.signature(fn)
        self._kernels: dict[str | None, Callback] = {}
        self._backward: Callback | None = None
        self._setup_context: Callback | None = None
        self.default = self
        self.register_kernel(device_types, fn)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._name})>"

    def register_kernel(self, device_types: str | Sequence[str] | None, fn: Callback | None = None) -> Any:
        """Sets the function for the given kinds of device, or with None for all but meta."""
        if fn is None:
            return partial(self.register_kernel, device_types)
        single = device_types is None or isinstance(device_types, str)
        kinds: Any = [device_types] if single else device_types
        self._kernels.update(dict.fromkeys(kinds, fn))
        return fn

    def register_fake(self, fn: Callback) -> Callback:
        """Sets the function for tensors on the meta device."""
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Callback, /, *, setup_context: Callback | None = None) -> None:
        """Sets the derivative, with the two functions that an `autograd.Function` has."""
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if penlight.is_tensor(leaf)]
        kind = next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
        kernel = self._kernels.get(kind) or (None if kind == "meta" else self._kernels.get(None))
        if kernel is None:
            raise NotImplementedError(f"{self._name} has no function for the {kind} device")
        tracked = [tensor for tensor in tensors if tensor.requires_grad]
        if not (tracked and penlight.is_grad_enabled()):
            with penlight.no_grad():
                return kernel(*bound.args, **bound.kwargs)
        if not all(any(tensor is arg for arg in bound.args) for tensor in tracked):
            raise NotImplementedError(
                f"{self._name}: gradients reach only tensors that are positional arguments"
            )
        return self._step(kernel, bound.kwargs).apply(*bound.args)

    def _step(self, kernel: Callback, keywords: dict[str, Any]) -> type[Function]:
        op = self

        class CustomOp(Function):
            @staticmethod
            def forward(ctx: Any, *inputs: Any) -> Any:
                output = kernel(*inputs, **keywords)
                if op._setup_context:
                    extra = {"keyword_only_inputs": keywords} if keywords else {}
                    op._setup_context(ctx=ctx, inputs=inputs, output=output, **extra)
                return output

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                if op._backward is None:
                    raise RuntimeError(f"{op._name} has no derivative; give it one with register_autograd")
                return op._backward(ctx, *gradients)

        return CustomOp


def custom_op(
    name: str,
    fn: Callback | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Sequence[str] | None = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Defines the op `NAMESPACE::NAME`. Writes are seen as they happen, so no schema is needed."""
    if fn is None:
        return partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    if name.count("::") != 1:
        raise ValueError(f"an op is named 'namespace::name', but got {name!r}")
    _defined[name] = CustomOpDef(name, fn, device_types)
    return _defined[name]


def _find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _defined:
        raise RuntimeError(f"there is no op {op}; define it with custom_op first")
    return _defined[op] if isinstance(op, str) else op


def register_kernel(
    op: str | CustomOpDef, device_types: str | Sequence[str] | None, func: Callback | None = None, /
) -> Any:
    """Sets an op's function for the given kinds of device."""
    return _find(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Callback | None = None, /, **options: Any) -> Any:
    """Sets an op's function for the meta device. Libraries also name compiled ops, which are passed over."""
    if func is None:
        return partial(register_fake, op)
    return func if isinstance(op, str) and op not in _defined else _find(op).register_fake(func)


impl_abstract = register_fake


def register_autograd(
    op: str | CustomOpDef, backward: Callback, /, *, setup_context: Callback | None = None, lib: Any = None
) -> None:
    """Sets an op's derivative."""
    _find(op).register_autograd(backward, setup_context=setup_context)


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
