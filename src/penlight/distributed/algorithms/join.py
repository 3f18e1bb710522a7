"""Lets ranks take different numbers of steps: those that are done answer the collectives of the others."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import penlight
from penlight.distributed._groups import get_world_size
from penlight.distributed._reductions import all_reduce
from penlight.distributed._work import Work

__all__ = ["Join", "JoinHook", "Joinable"]


class _JoinConfig(NamedTuple):
    """PyTorch's pickles of a DistributedDataParallel name this."""

    enable: bool
    throws: bool
    is_first: bool


_OUTSIDE = _JoinConfig(False, False, False)


class JoinHook:
    """What a `Joinable` does on a rank that has run out of steps."""

    def main_hook(self) -> None:
        """Takes part in the collectives of one step of the other ranks."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Runs when every rank is done."""


class Joinable(abc.ABC):
    """Something that communicates in each step, and calls `Join.notify_join_context` before it does."""

    _join_config = _OUTSIDE

    @abc.abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook:
        """It gets the extra keywords of `Join`."""

    @property
    @abc.abstractmethod
    def join_device(self) -> penlight.device:
        """The device that it communicates on."""

    @property
    @abc.abstractmethod
    def join_process_group(self) -> Any:
        """The group that it communicates in."""


def _count_busy(first: Joinable, is_busy: bool) -> Work:
    """Its result is the number of ranks that are still within the `with` block."""
    group, count = first.join_process_group, penlight.tensor([int(is_busy)], device="cpu")
    work = all_reduce(count, group=group, async_op=True)
    assert work is not None
    work.wait()
    if first._join_config.throws and 0 < int(count) < get_world_size(group):
        raise RuntimeError(
            f"only {int(count)} of {get_world_size(group)} ranks have inputs left, and "
            "throw_on_early_termination is set"
        )
    return work


class Join:
    """A rank that leaves this scope runs the hooks of `joinables` for each step that others still take."""

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if not joinables:
            raise ValueError("Join needs at least one Joinable")
        if any(each.join_process_group != joinables[0].join_process_group for each in joinables):
            raise ValueError("Join needs Joinables that all use one process group")
        self._joinables, self._enable, self._throws = list(joinables), enable, throw_on_early_termination
        self._hooks = [each.join_hook(**kwargs) for each in joinables]

    def __enter__(self) -> None:
        for at, joinable in enumerate(self._joinables):
            joinable._join_config = _JoinConfig(self._enable, self._throws, at == 0)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        try:
            if error is not None or not self._enable:
                return
            is_last = True
            while _count_busy(self._joinables[0], False).result()[0]:
                is_last = False
                for hook in self._hooks:
                    hook.main_hook()
            for hook in self._hooks:
                hook.post_hook(is_last)
        finally:
            for joinable in self._joinables:
                joinable._join_config = _OUTSIDE

    @staticmethod
    def notify_join_context(joinable: Joinable) -> Work | None:
        """Tells the others that this rank takes another step. Only the first `Joinable`'s call counts."""
        config = joinable._join_config
        return _count_busy(joinable, True) if config.enable and config.is_first else None
