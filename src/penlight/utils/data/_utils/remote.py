"""A worker process as the loader sees it."""

from __future__ import annotations

import contextlib
import pickle
import socket
import time
import weakref
from collections import deque
from typing import Any

from penlight._platform import at_fork, shared_memory, streams
from penlight._platform.processes import describe_exit
from penlight.utils.data._utils import slabs
from penlight.utils.data._utils.channel import Channel
from penlight.utils.data._utils.failure import Failure
from penlight.utils.data._utils.serving import Job, Reply, serve

_SECONDS_TO_TERMINATE = 1.0

_running: weakref.WeakSet[RemoteWorker] = weakref.WeakSet()


def _close_inherited() -> None:
    """A worker learns that the loader is gone when its ends close, so no fork may keep them open."""
    for each in list(_running):
        each.close()
    _running.clear()


at_fork(after_in_child=_close_inherited)


class RemoteWorker:
    """Tasks go to it by `ask`, and their outcomes gather in `outcomes`, in the same order."""

    def __init__(self, context: Any, job: Job) -> None:
        self.id = job.id
        self.outcomes: deque[tuple[int, Any]] = deque()
        self.unanswered = 0
        self.is_gone = False
        self._unwanted = 0  # answers to an abandoned epoch
        self._starts_epoch, self._is_dismissed = True, False
        self._slabs = slabs.Borrower()
        self._segments: list[shared_memory.Segment] = []
        ours, theirs = streams.socket_pair()
        self.channel = Channel(ours, blocking=False)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            lifeline, self._lifeline = context.Pipe(duplex=False)
            _running.add(self)
            with lifeline:
                self.process = context.Process(target=serve, args=(job, theirs, lifeline), daemon=True)
                self.process.start()
            on_failure.pop_all()

    def begin_epoch(self) -> None:
        self.outcomes.clear()
        self._unwanted, self._starts_epoch = self.unanswered, True

    def ask(self, pickled_keys: bytes) -> None:
        message = pickle.dumps((self._starts_epoch, pickled_keys, self._slabs.released()))
        self._starts_epoch = False
        self.unanswered += 1
        with contextlib.suppress(ConnectionError):  # reading finds that it has died
            self.channel.send(message)

    def dismiss(self) -> None:
        """Lets it exit as soon as it has answered, while the program is busy with the last batches."""
        if streams.OUTLIVES_SENDER and not self._is_dismissed and not self.channel.unsent:
            self._is_dismissed = True
            with contextlib.suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_WR)

    @property
    def has_died(self) -> bool:
        return self.is_gone and (self.unanswered > 0 or not self._is_dismissed)

    def cause_of_death(self) -> str:
        self.process.join(_SECONDS_TO_TERMINATE)
        code = self.process.exitcode
        hint = "; the system does that when memory runs out" if code == -9 else ""
        how = "closed its connection" if code is None else describe_exit(code)
        return f"DataLoader worker {self.id} (pid {self.process.pid}) {how} before its work was done{hint}"

    def exchange(self) -> None:
        """Sends and receives all that it can without waiting."""
        with contextlib.suppress(ConnectionError):
            self.channel.flush()
        try:
            while message := self.channel.receive():
                self._accept(message[1], *pickle.loads(message[0]))
        except EOFError:
            self.is_gone = True

    def _accept(self, handle: Any, kind: int, *fields: Any) -> None:
        if kind == Reply.SLAB:
            self._slabs.add(fields[0], fields[1], handle)
        elif kind == Reply.SEGMENT:
            self._segments.append(shared_memory.adopt(handle, fields[1], fields[0], keep=False))
        else:
            dropped, lent, content = fields
            for number in dropped:
                del self._slabs.mapped[number]
            buffers = [self._slabs.borrow(*each) for each in lent]
            self.unanswered -= 1
            if self._unwanted:
                self._unwanted -= 1
            else:
                self.outcomes.append(
                    self._unpack(content, buffers) if kind == Reply.BATCH else (kind, content)
                )
            self._segments.clear()

    def _unpack(self, pickled: bytes | None, buffers: list[Any]) -> tuple[int, Any]:
        try:
            return Reply.BATCH, pickle.loads(pickled or buffers.pop(), buffers=buffers)
        except Exception as error:
            return Reply.FAILURE, Failure(
                error, f"while a batch of DataLoader worker {self.id} was unpickled"
            )

    def close(self) -> None:
        """Closes the loader's ends, which kills the worker if it still runs."""
        self.channel.close()
        self._lifeline.close()
        self.outcomes.clear()
        self._slabs.mapped.clear()


def stop_workers(workers: list[RemoteWorker], seconds: float) -> None:
    """Gives the workers some time to finish the batch in hand, and then ends them."""
    try:
        for each in workers:
            with contextlib.suppress(OSError):  # outside Linux, if the worker has gone
                each.channel.socket.shutdown(socket.SHUT_RDWR)
        for patience in (seconds, _SECONDS_TO_TERMINATE):
            deadline = time.monotonic() + patience
            for each in workers:
                each.process.join(max(deadline - time.monotonic(), 0))
            for each in workers:
                each.process.terminate()
    finally:
        for each in workers:
            each.close()
            each.process.kill()
            each.process.join()
        workers.clear()
