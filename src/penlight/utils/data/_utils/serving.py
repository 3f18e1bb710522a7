"""A worker's life: it answers each list of keys with a batch, until the loader closes the channel.

The loader sends `(starts_epoch, keys, slabs given back)`. The worker sends tuples that begin with a `Reply`.
"""

from __future__ import annotations

import contextlib
import gc
import math
import os
import pickle
import random
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy.random  # here, so that forked workers find it loaded

import penlight
from penlight import _C, Tensor
from penlight._core.dtypes import dtype
from penlight._core.value_types import Ints
from penlight._platform.processes import exit_on_hang_up, kill_on_close
from penlight._platform.shared_memory import Segment
from penlight.utils.data._utils import packing, slabs, worker
from penlight.utils.data._utils.channel import Channel
from penlight.utils.data._utils.failure import Failure
from penlight.utils.data._utils.fetch import Fetcher


class Reply:
    SLAB = 0  # number and size, with a handle
    SEGMENT = 1  # key and size, with a handle: shared memory that the next batch refers to
    BATCH = 2  # slabs to forget, slabs lent, and the pickle, or None if it is in the last slab
    FAILURE = 3  # slabs to forget, slabs lent, and a Failure
    END = 4  # slabs to forget, slabs lent, and None: the stream has no more


@dataclass
class Job:
    id: int
    num_workers: int
    base_seed: int
    fetcher: Fetcher
    init_fn: Callable[[int], object] | None


def _seed(job: Job) -> int:
    """Seeds Python's, penlight's and NumPy's generators to the states that PyTorch's workers begin with."""
    seed = job.base_seed + job.id
    random.seed(seed)
    penlight.manual_seed(seed)
    numpy.random.seed(worker._generate_state(job.base_seed, job.id))
    return seed


def _handle_signals(end: socket.socket, lifeline: Connection) -> None:
    kill_on_close(lifeline)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Ctrl-C is the main process's to handle, and it may go on. If it does not, it need not wait for a sample.
    signal.signal(
        signal.SIGINT, lambda *_: threading.Thread(target=exit_on_hang_up, args=(end,), daemon=True).start()
    )


class _Server:
    def __init__(self, job: Job, end: socket.socket) -> None:
        self._job, self._channel = job, Channel(end, blocking=True)
        self._slabs = slabs.Lender(self._announce_slab)
        self._thread = (os.getpid(), threading.get_ident())
        self._lent: list[tuple[int, int]] = []

    def _announce_slab(self, number: int, nbytes: int, handle: int) -> None:
        self._channel.send_handle(pickle.dumps((Reply.SLAB, number, nbytes)), handle)

    def _pass_on(self, segment: Segment) -> None:
        message = pickle.dumps((Reply.SEGMENT, segment.key, len(segment.memory)))
        with segment.opened() as handle:
            self._channel.send_handle(message, handle)

    def new_batch(self, shape: Ints, dtype: dtype) -> Tensor:
        nbytes = math.prod(shape) * dtype.itemsize
        is_serving_thread = (os.getpid(), threading.get_ident()) == self._thread
        if not is_serving_thread or (memory := self._slabs.take(nbytes)) is None:
            return worker.private_batch(shape, dtype)
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
        return _C.tensor_over(memory.untyped_storage(), dtype, 0, shape, strides)

    def _in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if lent := self._slabs.lend(buffer.raw()):
            self._lent.append(lent)
        return lent is None

    def _failure(self, error: Exception, doing: str = "") -> Failure:
        return Failure(error, f"in DataLoader worker process {self._job.id}{doing}")

    def _answer(self, pickled_keys: bytes) -> tuple[int, Any]:
        try:
            batch = self._job.fetcher.fetch(pickle.loads(pickled_keys))
        except Exception as error:
            if isinstance(error, StopIteration) and self._job.fetcher.is_stream:
                return Reply.END, None
            return Reply.FAILURE, self._failure(error)
        try:
            pickled = packing.dumps(batch, self._in_band, self._pass_on)
        except Exception as error:
            return Reply.FAILURE, self._failure(error, ", which could not send its batch")
        return Reply.BATCH, pickled if self._in_band(pickle.PickleBuffer(pickled)) else None

    def _attempt(self, step: Callable[..., object], *args: object) -> Failure | None:
        try:
            step(*args)
        except Exception as error:
            return self._failure(error)
        return None

    def run(self) -> None:
        job = self._job
        unstarted = failure = self._attempt(job.init_fn, job.id) if job.init_fn else None
        while message := self._channel.receive():
            starts_epoch, pickled_keys, given_back = pickle.loads(message[0])
            for number, reusable in given_back:
                self._slabs.give_back(number, reusable)
            if starts_epoch:
                failure = unstarted or self._attempt(job.fetcher.rewind)
            self._lent = []
            kind, content = (Reply.FAILURE, failure) if failure else self._answer(pickled_keys)
            self._channel.send(pickle.dumps((kind, self._slabs.end_batch(), self._lent, content)))


def serve(job: Job, end: socket.socket, lifeline: Connection) -> None:
    """The main function of a worker process."""
    _handle_signals(end, lifeline)
    end.set_inheritable(False)
    gc.freeze()  # a collection would write to, and so copy, every page of the parent's objects
    _C.empty_cache()  # so would the use of its spare blocks
    penlight.set_num_threads(1)
    server = _Server(job, end)
    worker._worker_info = worker.WorkerInfo(job.id, job.num_workers, _seed(job), job.fetcher.dataset)
    worker.new_batch = server.new_batch
    with contextlib.suppress(EOFError, ConnectionError):
        server.run()
