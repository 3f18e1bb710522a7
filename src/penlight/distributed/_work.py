"""Operations in progress, and the polling that moves them on.

An operation is a generator that starts MPI's nonblocking calls and yields until they are done. MPI's own
waits spin, and heed neither a timeout, Ctrl-C nor a dead rank. A thread that waits polls for all operations,
and a background thread does so while the program is busy with something else.
"""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Generator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from penlight._core.grad_mode import inference_mode
from penlight._platform import at_fork
from penlight.distributed._types import DistBackendError, DistNetworkError, seconds_of

if TYPE_CHECKING:
    from penlight.distributed._groups import ProcessGroup
    from penlight.futures import Future

T = TypeVar("T")
Steps: TypeAlias = Generator[Sequence[int], None, T]  # yields the ranks awaited, or none while data moves

SPIN_SECONDS = 0.02  # for ranks that have not arrived; a core that has slept comes back slowly
TRANSFER_SPIN_SECONDS = 0.5  # for data, which moves only as fast as it is polled
SHORTEST_NAP, LONGEST_NAP = 2e-4, 5e-3
BACKGROUND_NAP = 1e-3  # at least, since each poll takes the GIL from the program
NAP_SHARE = 1 / 32  # of the time waited so far, which bounds what sleeping adds to it
CHECK_AFTER_SECONDS = 0.05

mpi_lock = threading.RLock()
_active: list[Work] = []
_background: threading.Thread | None = None
_is_polling = False


class Work:
    """A handle on an operation that was started with `async_op=True`, `isend` or `irecv`."""

    def __init__(
        self, name: str, steps: Steps[Any], group: ProcessGroup, seconds: float, queued: bool
    ) -> None:
        """A `queued` operation begins when the group's earlier ones have ended."""
        self._name, self._steps, self._group, self._seconds = name, steps, group, seconds
        self._awaited: Sequence[int] = ()
        self._began = self._changed = 0.0
        self._done = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._futures: list[Future[Any]] = []
        self._senders: Sequence[int] = ()
        with mpi_lock:
            self._previous = group._last_work if queued else None
            if queued:
                group._last_work = self
            _active.append(self)
        _poll()

    def _advance(self) -> None:
        if self._previous is not None and not self._previous._done:
            return
        now = time.monotonic()
        self._previous, self._began = None, self._began or now
        try:
            if self._group._failure is not None:
                raise DistNetworkError(f"{self._name}: the group has failed earlier: {self._group._failure}")
            awaited = next(self._steps)
            if awaited != self._awaited or not self._changed:
                self._awaited, self._changed = awaited, now
            self._check_prospects(now - self._began)
        except StopIteration as stop:
            self._done, self._value = True, stop.value
        except BaseException as error:
            self._done, self._error = True, error
            if not isinstance(error, DistBackendError):  # the ranks are no longer in step
                self._group._failure = self._group._failure or repr(error)
            if not isinstance(error, Exception):
                raise

    def _check_prospects(self, waited: float) -> None:
        if waited > self._seconds:
            what = f"ranks {list(self._awaited)}" if self._awaited else "data"
            raise DistNetworkError(f"{self._name} timed out after {self._seconds:g} s, waiting for {what}")
        job = self._group._channel.job
        if waited < CHECK_AFTER_SECONDS or job is None:
            return
        missed = job.missed()
        lost = [rank for rank in self._group._ranks if missed.get(rank) is False]
        if self._awaited:
            lost = list(self._awaited) if missed.keys() >= set(self._awaited) else []
        if lost:
            raise DistNetworkError(f"{self._name} cannot finish, because rank {lost[0]} has ended")

    def _nap(self) -> float:
        return min(max((time.monotonic() - self._changed) * NAP_SHARE, SHORTEST_NAP), LONGEST_NAP)

    def is_completed(self) -> bool:
        """Whether the operation has ended, well or badly."""
        if not self._done:
            _poll()
        return self._done

    def is_success(self) -> bool:
        """Whether nothing has gone wrong so far."""
        return self._error is None

    def exception(self) -> BaseException | None:
        """What went wrong, if anything."""
        return self._error

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Blocks until the operation has ended, and raises what went wrong. After `timeout` it goes on."""
        if not self._block(seconds_of(timeout) or math.inf):
            raise DistNetworkError(f"{self._name} has not ended within {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def _block(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not self.is_completed():
            now, running = time.monotonic(), self
            if now > deadline:
                return False
            while (previous := running._previous) is not None:
                running = previous
            if now - running._changed < (SPIN_SECONDS if running._awaited else TRANSFER_SPIN_SECONDS):
                os.sched_yield()
            else:
                time.sleep(running._nap() if running._awaited else SHORTEST_NAP)
        return True

    def result(self) -> Any:
        """The list of tensors that the operation has written."""
        if not self._done:
            raise RuntimeError(f"{self._name} has not ended; call wait() first")
        self.wait()
        return self._value

    def source_rank(self) -> int:
        """The rank in the group that a finished `irecv` heard from."""
        if not self._senders:
            raise RuntimeError("only a finished irecv has a source rank")
        return self._senders[0]

    def get_future(self) -> Future[Any]:
        """A future of `result()`."""
        from penlight.futures import Future

        future: Future[Any] = Future()
        with mpi_lock:
            if self._done:
                self._settle(future)
            else:
                future._hurry = self._block
                self._futures.append(future)
        return future

    def _settle(self, future: Future[Any]) -> None:
        if self._error is None:
            future.set_result(self._value)
        else:
            future.set_exception(self._error)

    def _in_background(self) -> Work:
        global _background
        with mpi_lock:
            if _active and _background is None:
                _background = threading.Thread(target=_poll_until_idle, name="penlight-mpi", daemon=True)
                _background.start()
        return self


def _poll() -> None:
    global _is_polling
    with mpi_lock:
        if _is_polling:
            raise RuntimeError("a signal handler cannot communicate while the code it interrupted does")
        try:
            _is_polling = True
            with inference_mode():  # in which any tensor can be written to
                for work in _active:
                    if not work._done:
                        work._advance()
        finally:
            _is_polling = False
        ended = [work for work in _active if work._done]
        _active[:] = [work for work in _active if not work._done]
    for work in ended:  # without the lock, since callbacks may communicate and wait
        while work._futures:
            work._settle(work._futures.pop(0))


def _poll_until_idle() -> None:
    global _background
    while True:
        with mpi_lock:
            if not _active:
                _background = None
                return
            nap = min(work._nap() for work in _active)
        time.sleep(max(nap, BACKGROUND_NAP))
        _poll()


def abandon_all(patience: float) -> bool:
    """Stops all polling, for a process that is exiting. Returns whether any work is left undone."""
    deadline = time.monotonic() + patience
    while _active and time.monotonic() < deadline:
        _poll()
    with mpi_lock:
        undone, thread = bool(_active), _background
        _active.clear()
    if thread is not None:
        thread.join(1)
    return undone


def _forget_parent() -> None:
    global mpi_lock, _background, _is_polling
    mpi_lock, _background, _is_polling = threading.RLock(), None, False
    _active.clear()


at_fork(after_in_child=_forget_parent)
