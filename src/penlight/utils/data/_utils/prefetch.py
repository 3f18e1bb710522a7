"""A pass over a DataLoader whose batches are made ahead by workers. It needs no thread in any process."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import multiprocessing.util
import os
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from penlight._platform.processes import ready_sockets
from penlight.utils.data._utils import packing
from penlight.utils.data._utils.remote import RemoteWorker, stop_workers
from penlight.utils.data._utils.serving import Job, Reply
from penlight.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

_SECONDS_TO_FINISH = 5.0
_SECONDS_BETWEEN_CHECKS = 0.5
_NO_MORE = object()


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Each worker has `prefetch_factor` tasks, and gets the next when one of its batches is taken."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._prefetch_factor = loader.prefetch_factor or 0
        if self._prefetch_factor < 1:
            raise AssertionError(
                f"DataLoader: workers need a prefetch_factor of 1 or more, not {loader.prefetch_factor}"
            )
        super().__init__(loader)
        self._timeout, self._in_order, self._persistent = (
            loader.timeout,
            loader.in_order,
            loader.persistent_workers,
        )
        self._turns: deque[RemoteWorker] = deque()  # who has each task, in the sampler's order
        self._remotes: list[RemoteWorker] = []
        self._pid = os.getpid()
        multiprocessing.util.Finalize(
            self, stop_workers, (self._remotes, _SECONDS_TO_FINISH), exitpriority=10
        )
        context = loader.multiprocessing_context or multiprocessing.get_context()
        with self._stopping_on_error():
            for number in range(loader.num_workers):
                job = Job(
                    number, loader.num_workers, self._base_seed, self._dataset_fetcher, loader.worker_init_fn
                )
                self._remotes.append(RemoteWorker(context, job))
            self._reset(loader, first_iter=True)

    @property
    def _workers(self) -> list[Any]:
        return [each.process for each in self._remotes]

    def _has_workers(self) -> bool:
        return bool(self._remotes) and self._pid == os.getpid()

    def _shutdown_workers(self) -> None:
        if self._has_workers():
            stop_workers(self._remotes, _SECONDS_TO_FINISH)

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """For a step that cannot be taken up again: Ctrl-C in its midst may have lost a message."""
        try:
            yield
        except BaseException:
            stop_workers(self._remotes, 0)
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """Begins an epoch. The first has called iter() twice by now, so that seeds act as in PyTorch."""
        super()._reset(loader, first_iter)
        self._turns.clear()
        for each in self._remotes:
            each.begin_epoch()
        for each in self._remotes * self._prefetch_factor:
            self._assign(each)

    def _assign(self, remote: RemoteWorker) -> None:
        keys = next(self._sampler_iter, _NO_MORE)
        if keys is not _NO_MORE:
            pickled = packing.dumps(keys)
            with self._stopping_on_error():
                remote.ask(pickled)
                self._turns.append(remote)
            return
        self._sampler_iter = iter(())
        if not self._persistent:
            for each in self._remotes:
                each.dismiss()

    def _exchange(self, seconds: float) -> None:
        """Waits until a worker has something to say, or for `seconds`."""
        present = {each.channel.socket: each for each in self._remotes if not each.is_gone}
        ready = ready_sockets({end: bool(each.channel.unsent) for end, each in present.items()}, seconds)
        with self._stopping_on_error():
            for end in ready:
                present[end].exchange()
            # A process that a worker has forked may hold the channel open after the worker's death.
            for each in () if ready else present.values():
                if not each.process.is_alive():
                    each.exchange()
                    each.is_gone = True

    def _await_outcome(self) -> RemoteWorker:
        deadline, is_late = time.monotonic() + (self._timeout or math.inf), False
        while True:
            for each in (self._turns[0],) if self._in_order else self._turns:
                if each.outcomes:
                    return each
            for each in self._remotes:
                if each.has_died:
                    with self._stopping_on_error():
                        raise RuntimeError(each.cause_of_death())
            if is_late:
                raise RuntimeError(f"DataLoader timed out: no batch came within {self._timeout} s")
            self._exchange(min(max(deadline - time.monotonic(), 0), _SECONDS_BETWEEN_CHECKS))
            is_late = time.monotonic() >= deadline

    def _next_data(self) -> Any:
        while self._turns:
            if not self._has_workers():
                raise RuntimeError(
                    "this pass over the DataLoader has lost its workers; begin another with iter()"
                )
            remote = self._await_outcome()
            if remote.outcomes[0][0] != Reply.END:
                self._assign(remote)
            self._turns.remove(remote)
            kind, content = remote.outcomes.popleft()
            if kind == Reply.FAILURE:
                raise content.exception()
            if kind == Reply.BATCH:
                return content
        if not self._persistent:
            self._shutdown_workers()
        raise StopIteration
