"""Shows a function to dispatch modes as a program that writes to no tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._aten.modes import TorchDispatchMode, no_dispatch, thread
from penlight._core.pytree import leaves_of, map_leaves


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


class _WithoutWrites(TorchDispatchMode):
    """A write becomes its out-of-place form. The memory is still written, unseen, for its aliases' sake."""

    def __init__(self) -> None:
        self.roots: dict[Any, Tensor] = {}  # by storage, the first tensor that was seen on it
        self.latest: dict[Any, Tensor] = {}  # by storage, the result that has the values of that tensor now

    def current(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        root, latest = self.roots.setdefault(storage, tensor), self.latest.get(storage)
        if latest is None:
            return tensor
        return (
            latest if _geometry(tensor) == _geometry(root) else latest.as_strided(*self._within(root, tensor))
        )

    def _within(self, root: Tensor, part: Tensor) -> tuple[Any, ...]:
        size, stride, offset = _geometry(part)
        offset -= root.storage_offset()
        last = offset + sum((length - 1) * step for length, step in zip(size, stride))
        if not (root.is_contiguous() and root.dtype is part.dtype and offset >= 0 and last < root.numel()):
            raise NotImplementedError("functionalize follows writes through views only of contiguous tensors")
        return size, stride, offset

    def __torch_dispatch__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        shown, named = map_leaves(Tensor, self.current, (tuple(args), dict(kwargs or {})))
        if func.is_view and args[0].untyped_storage() in self.latest:
            with no_dispatch():
                return func(*args, **(kwargs or {}))
        if not func._schema.is_mutable:
            results = func(*shown, **named)
            for result in leaves_of(Tensor, results):
                self.roots.setdefault(result.untyped_storage(), result)
            return results
        name = func.overloadpacket.__name__
        plain = getattr(getattr(penlight.ops.aten, name[:-1], None), func._overloadname, None)
        if not name.endswith("_") or plain is None or plain.is_view:
            raise NotImplementedError(f"functionalize has no form of {func} that does not write")
        target, storage = args[0], args[0].untyped_storage()
        root, values = self.roots[storage], plain(*shown, **named).to(target.dtype)
        with no_dispatch():
            target.copy_(values)
        if _geometry(target) != _geometry(root):
            places = penlight.arange(root.numel(), device=root.device).as_strided(*self._within(root, target))
            whole = self.latest.get(storage, root).view(-1)
            values = whole.scatter(0, places.reshape(-1), values.reshape(-1)).view(root.shape)
        self.latest[storage] = values.contiguous()
        return target


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """The function with the same results and effects, in which a dispatch mode sees no write.

    Only an argument that was written to gets a `copy_`, at the end.
    """
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(f"remove is 'mutations' or 'mutations_and_views', not {remove!r}")

    @functools.wraps(func, updated=())
    def functional(*args: Any, **kwargs: Any) -> Any:
        if not thread.stack:
            return func(*args, **kwargs)
        inputs = leaves_of(Tensor, (args, kwargs))
        if remove != "mutations" or (penlight.is_grad_enabled() and any(x.requires_grad for x in inputs)):
            raise NotImplementedError(
                "under a dispatch mode, functionalize keeps views and takes no gradients"
            )
        with _WithoutWrites() as mode:
            results = func(*args, **kwargs)
        results = map_leaves(Tensor, mode.current, results)
        for tensor in inputs:
            if tensor.untyped_storage() in mode.latest:
                tensor.copy_(mode.current(tensor))
        return results

    return functional
