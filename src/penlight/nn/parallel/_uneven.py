"""DistributedDataParallel within a `Join`, where any rank may have run out of inputs, even the first."""

from __future__ import annotations

from typing import TYPE_CHECKING

from penlight import tensor
from penlight.distributed._buckets import broadcast_tensors
from penlight.distributed._reductions import all_reduce
from penlight.distributed.algorithms.join import JoinHook

if TYPE_CHECKING:
    from penlight.nn.parallel.distributed import DistributedDataParallel


def _poll(model: DistributedDataParallel, *answers: bool) -> list[list[int]]:
    """For each question, the ranks that say yes."""
    group = model.process_group
    rows = [[answer and rank == group.rank() for rank in range(group.size())] for answer in answers]
    all_reduce(table := tensor(rows, device="cpu"), group=group)
    return [[rank for rank, yes in enumerate(row) if yes] for row in table.tolist()]


def begin_step(model: DistributedDataParallel, copies_buffers: bool, will_reduce: bool) -> list[int]:
    """Copies the buffers from a rank that still trains, and returns the ranks whose gradients are to come."""
    copying, reducing = _poll(model, copies_buffers, will_reduce)
    if copying:
        buffers = model._shared(model.module.named_buffers())
        broadcast_tensors(list(buffers.values()), model.process_group, copying[-1])
    return reducing


class Shadow(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self.model = model

    def main_hook(self) -> None:
        if begin_step(self.model, False, False):
            self.model.reducer.contribute_zeros()

    def post_hook(self, is_last_joiner: bool) -> None:
        model = self.model
        last, copying = _poll(model, is_last_joiner, is_last_joiner and model.require_forward_param_sync)
        model.require_forward_param_sync = bool(copying)  # the ranks' last passes may have differed in kind
        tensors = model._shared(model.module.named_parameters())
        if model.broadcast_buffers:
            tensors |= model._shared(model.module.named_buffers())
        broadcast_tensors(list(tensors.values()), model.process_group, last[-1])
