"""A group's MPI communicator: notes between its ranks, and flat contiguous tensors.

Every operation begins with an exchange of notes, in which each rank says what it is about to do. That is how
ranks that disagree all get the same error before any data moves, and how a wait knows whom it is waiting for.
"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU
from penlight.distributed._types import DistBackendError
from penlight.distributed._work import Steps

if TYPE_CHECKING:
    from penlight.distributed._job import Job

NOTE_TAG = 0  # the program's tag t is 2t + 2, and the odd tags carry what its messages announce
LONGEST_ANNOUNCEMENT = 4096  # bytes

# A request keeps its memory alive. MPI may still write to that of an operation which has been given up.
_unfinished: dict[int, Any] = {}


def _keep(request: Any) -> Any:
    _unfinished[id(request)] = request
    return request


def _finish(request: Any, awaited: Sequence[int] = (), status: Any = None) -> Steps[None]:
    _keep(request)
    while not request.Test(status):
        yield awaited
    del _unfinished[id(request)]


class Channel:
    """Without a `job` there is one rank, and MPI is not involved."""

    def __init__(self, ranks: Sequence[int], rank: int, job: Job | None = None, comm: Any = None) -> None:
        self.ranks, self.rank, self.job, self.comm = ranks, rank, job, comm
        self.mpi: Any = None if job is None else job.mpi
        self.tag_count = 0 if job is None else job.mpi.COMM_WORLD.Get_attr(job.mpi.TAG_UB) // 2
        self._serials = itertools.count()

    def _memory(self, flat: Tensor, access: str, datatype: Any = None) -> list[Any]:
        return [_C.export_memory(flat, access), datatype or self.mpi.BYTE]

    def _numbers(self, flat: Tensor, access: str) -> list[Any]:
        name = repr(flat.dtype).removeprefix("torch.").upper()
        name = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}.get(name, f"{name}_T")
        return self._memory(flat, access, getattr(self.mpi, name))

    def _trade(self, notes: dict[int, Any]) -> Steps[dict[int, Any]]:
        pending = [peer for peer in notes if peer != self.rank]
        requests = [_keep(self.comm.Isend(pickle.dumps(notes[peer]), peer, NOTE_TAG)) for peer in pending]
        received = {}
        while pending:
            status = self.mpi.Status()
            for peer in pending:
                if message := self.comm.Improbe(peer, NOTE_TAG, status):
                    received[peer] = bytearray(status.Get_count(self.mpi.BYTE))
                    requests.append(_keep(message.Irecv(received[peer])))
            if pending := [peer for peer in pending if peer not in received]:
                yield [self.ranks[peer] for peer in pending]
        for request in requests:
            yield from _finish(request)
        return {peer: pickle.loads(received[peer]) if peer in received else notes[peer] for peer in notes}

    def agree(
        self, title: str, details: Sequence[Any], peers: Sequence[int] | None = None
    ) -> Steps[list[Any]]:
        """Gives each rank its item of `details`, and returns one from each. All must have the same title."""
        peers = range(len(self.ranks)) if peers is None else peers
        notes = yield from self._trade({peer: (title, detail) for peer, detail in zip(peers, details)})
        first = notes[peers[0]][0]
        for peer, (theirs, _) in notes.items():
            if theirs != first:
                raise DistBackendError(
                    f"the ranks are out of step: rank {self.ranks[peers[0]]} is in {first}, "
                    f"but rank {self.ranks[peer]} is in {theirs}"
                )
        return [detail for _, detail in notes.values()]

    def share(self, title: str, detail: Any = None) -> Steps[list[Any]]:
        """`agree`, with one detail for all."""
        return self.agree(title, [detail] * len(self.ranks))

    def broadcast(self, flat: Tensor, root: int) -> Steps[None]:
        if self.job and flat.numel():
            access = "read" if self.rank == root else "write"
            yield from _finish(self.comm.Ibcast(self._memory(flat, access), root))

    def reduce(self, flat: Tensor, op: str, root: int | None) -> Steps[None]:
        """Leaves the result in `flat`: at the root, or without one at every rank."""
        if not (self.job and flat.numel()):
            return
        in_place, combine = self.mpi.IN_PLACE, getattr(self.mpi, op)
        if root is None:
            yield from _finish(self.comm.Iallreduce(in_place, self._numbers(flat, "write"), combine))
        elif root == self.rank:
            yield from _finish(self.comm.Ireduce(in_place, self._numbers(flat, "write"), combine, root))
        else:
            yield from _finish(self.comm.Ireduce(self._numbers(flat, "read"), None, combine, root))

    def reduce_scatter(self, flat: Tensor, op: str, counts: list[int]) -> Steps[Tensor]:
        if not (self.job and flat.numel()):
            return flat
        part = flat.new_empty(counts[self.rank])
        memories = self._numbers(flat, "read"), self._numbers(part, "write")
        yield from _finish(self.comm.Ireduce_scatter(*memories, counts, getattr(self.mpi, op)))
        return part

    def all_to_all(self, flat: Tensor, spans: list[tuple[int, int]], counts: list[int]) -> Steps[Tensor]:
        """Sends each rank its (count, start) of `flat`, and returns the `counts` received, end to end."""
        if not self.job:
            return flat
        received, size = flat.new_empty(sum(counts) + 1), flat.element_size()  # MPI refuses two null pointers
        layout = tuple([value * size for value in values] for values in zip(*spans))
        outgoing = [_C.export_memory(flat, "read"), layout, self.mpi.BYTE]
        incoming = [_C.export_memory(received, "write"), [count * size for count in counts], self.mpi.BYTE]
        yield from _finish(self.comm.Ialltoallv(outgoing, incoming))
        return received[:-1]

    def send(self, label: Any, flat: Tensor, peer: int, tag: int) -> Steps[None]:
        data_tag = next(self._serials) % self.tag_count * 2 + 1
        announcement = pickle.dumps((label, flat.nbytes, data_tag))
        heard = _keep(self.comm.Issend(announcement, peer, 2 * tag + 2))
        sent = _keep(self.comm.Isend(self._memory(flat, "read"), peer, data_tag))
        yield from _finish(heard, [self.ranks[peer]])
        yield from _finish(sent)

    def receive(self, peer: int | None, tag: int) -> Steps[tuple[Any, Tensor, int]]:
        """The next message's label, its bytes and its sender."""
        announcement, status = bytearray(LONGEST_ANNOUNCEMENT), self.mpi.Status()
        request = self.comm.Irecv(announcement, self.mpi.ANY_SOURCE if peer is None else peer, 2 * tag + 2)
        awaited = [rank for at, rank in enumerate(self.ranks) if at != self.rank and peer in (None, at)]
        yield from _finish(request, awaited, status)
        label, nbytes, data_tag = pickle.loads(announcement)
        flat = _C.empty((nbytes,), None, dtypes.uint8, CPU)
        yield from _finish(self.comm.Irecv(self._memory(flat, "write"), status.source, data_tag))
        return label, flat, status.source
