"""Hooks that choose how the tensors which backward needs are kept until then."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import without_history

HookPair: TypeAlias = tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]


class _ThreadHooks(_thread._local):
    stack: tuple[HookPair, ...] = ()
    refusal: str | None = None


_hooks = _ThreadHooks()


def _set_stack(stack: tuple[HookPair, ...]) -> None:
    _hooks.stack = stack
    _C.set_packing(bool(stack))


class saved_tensors_hooks:
    """While it is entered, ops keep `pack_hook(tensor)` for backward, which gets `unpack_hook` of that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        if _hooks.refusal is not None:
            raise RuntimeError(_hooks.refusal)
        _set_stack((*_hooks.stack, (self.pack_hook, self.unpack_hook)))

    def __exit__(self, *exception: object) -> None:
        _set_stack(_hooks.stack[:-1])


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors in main memory, and brings each back to its device for the backward pass."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> tuple[Tensor, Any]:
            return without_history(tensor).cpu() if tensor.is_cuda else without_history(tensor), tensor.device

        super().__init__(pack, lambda packed: packed[0].to(packed[1]))


class allow_mutation_on_saved_tensors(saved_tensors_hooks):
    """While it is entered, ops keep copies for backward, so that a later write to a tensor does no harm."""

    def __init__(self) -> None:
        super().__init__(lambda tensor: without_history(tensor).clone(), lambda copy: copy)


_AS_THEY_ARE: HookPair = (lambda tensor: tensor, lambda tensor: tensor)


class keeping_tables:
    """For ops that save only small constants. Backward does not free those, so it can run again."""

    def __init__(self, input: Tensor) -> None:
        self._is_recording = input.requires_grad and _C.is_grad_enabled()

    def __enter__(self) -> None:
        if self._is_recording:
            _set_stack((*_hooks.stack, _AS_THEY_ARE))

    def __exit__(self, *exception: object) -> None:
        if self._is_recording:
            _set_stack(_hooks.stack[:-1])


class disable_saved_tensors_hooks:
    """While it is entered, any use of `saved_tensors_hooks` raises `error_message`."""

    def __init__(self, error_message: str) -> None:
        self._message = error_message

    def __enter__(self) -> None:
        if _hooks.stack:
            raise RuntimeError(self._message)
        self._outer, _hooks.refusal = _hooks.refusal, self._message

    def __exit__(self, *exception: object) -> None:
        _hooks.refusal = self._outer


class SavedTensor:
    """A tensor's values as the innermost hooks pack them, or as they are if there are none."""

    def __init__(self, tensor: Tensor, user: str = "backward") -> None:
        self._packed, self._unpack = tensor, None
        if stack := _hooks.stack:
            pack, self._unpack = stack[-1]
            recording = _C.set_grad_enabled(False)
            _set_stack(())
            try:
                self._packed = pack(tensor)
            finally:
                _set_stack(stack)
                _C.set_grad_enabled(recording)
        self._user, self._shape, self._dtype = user, tensor.shape, tensor.dtype
        self._version = self._packed._version if isinstance(self._packed, Tensor) else None

    def unpack(self) -> Tensor:
        if self._version is not None and self._packed._version != self._version:
            raise RuntimeError(
                f"{self._user} needs a tensor of shape {tuple(self._shape)} that has been modified by an "
                "inplace operation since it was saved; use the out-of-place form, or clone() before the write"
            )
        if self._unpack is None:
            return self._packed
        tensor = self._unpack(self._packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an unpack hook must return a tensor, but returned {type(tensor).__name__}")
        if tensor.shape != self._shape or tensor.dtype is not self._dtype:
            raise RuntimeError(
                f"an unpack hook gave shape {tuple(tensor.shape)} and {tensor.dtype} for a tensor of shape "
                f"{tuple(self._shape)} and {self._dtype}"
            )
        return without_history(tensor)


class GradientEdge(NamedTuple):
    """Where a tensor's gradient goes. `grad` and `backward` take one in place of the tensor."""

    node: Any
    output_nr: int
    ownership_token: Any = None


class SavedVariable(SavedTensor):
    """A `SavedTensor` that comes back with its history."""

    def __init__(self, tensor: Tensor, user: str = "backward") -> None:
        super().__init__(tensor, user)
        self._edge = gradient_edge(tensor) if self._unpack and tensor.requires_grad else None

    def unpack(self) -> Tensor:
        values = super().unpack()
        return values if self._edge is None else _C.with_history(values, *self._edge)


def gradient_edge(tensor: Tensor) -> tuple[Any, int]:
    """The node that a tensor's gradient goes to, and which of its outputs the tensor is."""
    probe = _C.NodeBase()
    recording = _C.set_grad_enabled(True)
    _C.connect(probe, (tensor,))
    _C.set_grad_enabled(recording)
    return probe.next_functions[0]


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """The tensor's place in the graph, which keeps none of its memory unless it is a leaf."""
    if not tensor.requires_grad:
        raise RuntimeError("the tensor does not require grad, so it is not part of any graph")
    return GradientEdge(*gradient_edge(tensor))


def _once_each(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    done: dict[int, Any] = {}
    return lambda item: done[id(item)] if id(item) in done else done.setdefault(id(item), change(item))


class pack_saved:
    """All that an op's node saves, with the tensors packed. It is true if there are any to free."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        from penlight._core.pytree import map_leaves  # a step without hooks does not load it

        self._count = 0
        self._values = map_leaves(Tensor, _once_each(self._pack), values)

    def _pack(self, tensor: Tensor) -> SavedTensor:
        self._count += _hooks.stack[-1] is not _AS_THEY_ARE
        return SavedTensor(tensor)

    def __bool__(self) -> bool:
        return self._count > 0

    def unpack(self) -> tuple[Any, ...]:
        from penlight._core.pytree import map_leaves

        return map_leaves(SavedTensor, _once_each(SavedTensor.unpack), self._values)
