"""What a library uses when it writes its own `Tracer.trace`, as PyTorch Geometric's `to_hetero` does."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar

from penlight import nn
from penlight.fx._watching import Watch, replace_members

T = TypeVar("T")
_orig_module_call, _orig_module_getattr = nn.Module.__call__, nn.Module.__getattr__


class _Bystander:
    """Leaves modules to the methods that the library puts in place."""

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    def getattr(self, name: str, value: Any, proxies: Any) -> Any:
        return value


class _Patcher(Watch):
    """Undoes its changes on exit. Unlike a plain trace's, those of `patch_method` act on all threads."""

    def __init__(self) -> None:
        super().__init__(_Bystander(), (), ())

    def __enter__(self) -> Self:
        self.start()
        return self

    def patch_method(
        self, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True
    ) -> None:
        if not (deduplicate and (cls, name) in self.keys):
            self.keys.add((cls, name))
            self.callback(replace_members([(cls, name, new_fn)]))


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    patcher.watch_wrapped()


def _autowrap_check(patcher: _Patcher, frame_dict: dict[str, Any], function_ids: Collection[int]) -> None:
    patcher.watch_scope(frame_dict, function_ids)


def compatibility(is_backward_compatible: bool) -> Callable[[T], T]:
    """Marks how stable a name is meant to be, which changes nothing about it."""
    return lambda member: member
