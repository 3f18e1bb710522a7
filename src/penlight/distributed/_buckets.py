"""Many tensors laid end to end, so that one collective serves them all."""

from __future__ import annotations

from collections.abc import Sequence

import penlight
from penlight import _C, Tensor
from penlight._core.value_types import META
from penlight.distributed._collectives import broadcast
from penlight.distributed._groups import ProcessGroup

BROADCAST_BYTES = 64 << 20


def partition(tensors: Sequence[Tensor], limits: Sequence[int]) -> list[list[Tensor]]:
    """Runs of one dtype, in the order in which they fill. The last limit, in bytes, repeats."""
    full: list[list[Tensor]] = []
    filling: dict[object, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        run, nbytes = filling.pop(tensor.dtype, ([], 0))
        run.append(tensor)
        if nbytes + tensor.nbytes < limits[min(len(full), len(limits) - 1)]:
            filling[tensor.dtype] = run, nbytes + tensor.nbytes
        else:
            full.append(run)
    return full + [run for run, _ in filling.values()]


def broadcast_tensors(tensors: Sequence[Tensor], group: ProcessGroup, source: int = 0) -> None:
    """Gives every rank the source's values. Equal tensors are not written to, so graphs stay valid."""
    with penlight.inference_mode():
        for run in partition(tensors, [BROADCAST_BYTES]):
            flat = penlight.cat([tensor if tensor.ndim == 1 else tensor.reshape(-1) for tensor in run])
            if group.rank() == source:
                broadcast(flat, group=group, group_src=source)
                continue
            memory = memoryview(_C.export_memory(flat.view(penlight.uint8), "read"))
            own, start = bytes(memory), 0
            broadcast(flat, group=group, group_src=source)
            if own.startswith(memory):  # memoryview's own comparison goes item by item
                continue
            for tensor, new in zip(run, flat.split(list(map(Tensor.numel, run)))):
                if not own.startswith(memory[start : start + tensor.nbytes], start):
                    tensor.copy_(new if tensor.ndim == 1 else new.view_as(tensor))
                start += tensor.nbytes


def strides_of(parameter: Tensor) -> tuple[int, ...]:
    """The layout that a parameter's gradient has."""
    if parameter._is_dense() and not parameter.is_contiguous():
        return parameter.stride()
    return _C.empty(parameter.shape, None, parameter.dtype, META).stride()


class GradBucket:
    """The gradients that are reduced together, as a communication hook sees them."""

    def __init__(self, parameters: list[Tensor], index: int, is_last: bool) -> None:
        self._parameters, self._index, self._is_last = parameters, index, is_last
        self._flat = self._buffer = parameters[0].detach().new_zeros(sum(map(Tensor.numel, parameters)))
        self._views: list[Tensor] = []
        start = 0
        for parameter in parameters:
            self._views.append(self._flat.as_strided(parameter.shape, strides_of(parameter), start))
            start += parameter.numel()

    def index(self) -> int:
        """The bucket's place in the order of reduction."""
        return self._index

    def is_last(self) -> bool:
        """Whether no bucket follows this one in a backward pass."""
        return self._is_last

    def buffer(self) -> Tensor:
        """All the gradients, flat."""
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        """Changes what `buffer` returns, for this backward pass."""
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        """A view of the flat gradients for each parameter."""
        return list(self._views)

    def parameters(self) -> list[Tensor]:
        """The parameters that the gradients belong to."""
        return list(self._parameters)
