"""The tensors that are older than a capture: a model's weights, buffers and other constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._graph.guards import Unsupported
from penlight._graph.traced import Memory, Record, Traced, Varies


def _key(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor._lazy


class Older:
    """Finds the record of a plain tensor. What the capture writes to one, `restore` takes back."""

    def __init__(self, state: Mapping[str, Tensor], varies: Varies) -> None:
        self._records: dict[Any, dict[Any, Record]] = {}  # by storage, and then by geometry
        self._hollow: dict[Any, Record] = {}
        self._before: dict[Record, tuple[Tensor, int]] = {}
        self._classes: list[tuple[Tensor, type]] = []
        self.state: dict[str, Record] = {}
        for name, tensor in state.items():
            if not tensor.is_meta and not _C.dispatches(tensor) and tensor.layout is Tensor.layout:
                record = self.state[name] = self.record(tensor)
                if record.memory.name is None:
                    record.memory.name, record.memory.varies = name, varies

    def note(self, traced: Traced) -> None:
        """`weight.data = traced` passes no hook, and leaves the weight on the meta storage of `traced`."""
        if traced._record.varies < Varies.WITH_INPUTS:
            hollow = _C.alias_as(traced, Tensor)
            self._hollow[hollow.untyped_storage(), *_key(hollow)] = traced._record

    def record(self, tensor: Tensor) -> Record:
        if tensor.is_meta:
            record = self._hollow.get((tensor.untyped_storage(), *_key(tensor)))
            if record is not None and record.varies < Varies.WITH_INPUTS:
                return record
            raise Unsupported(
                "a tensor has no values: it is on the meta device, or was made outside the trace"
            )
        if _C.dispatches(tensor):
            raise Unsupported(f"{type(tensor).__name__} has a __torch_dispatch__ of its own")
        sharers, key = self._records.setdefault(tensor.untyped_storage(), {}), _key(tensor)
        if key not in sharers:
            real = _C.alias_as(tensor.data, Tensor)  # with a version counter of its own
            real = real.clone() if real.is_inference() else real
            sharers[key] = Record(real, tuple(real.shape), Memory(Varies.NEVER), None, tensor.requires_grad)
            self._refuse_shared_writes(sharers)
        outside = sharers[key].memory.outside
        if not any(tensor is known for known in outside):
            outside.append(tensor)
        return sharers[key]

    def _refuse_shared_writes(self, sharers: dict[Any, Record]) -> None:
        if len(sharers) > 1 and any(record.memory.is_written for record in sharers.values()):
            raise Unsupported(
                "it writes to memory that several tensors shared before the export; clone() them"
            )

    def back_up(self, base: Record) -> None:
        if base not in self._before:
            self._before[base] = base.real.clone(), base.real._version

    def written(self, base: Record, recorder: Any) -> None:
        self._refuse_shared_writes(self._records.get(base.real.untyped_storage(), {}))
        for tensor in base.memory.outside:
            if recorder.can_vary(base) and not isinstance(tensor, Traced):  # so that tolist() is noticed
                self._classes.append((tensor, type(tensor)))
                tensor.__class__ = Traced
                vars(tensor).update(_record=base, _recorder=recorder)

    def changed(self) -> list[Record]:
        return [record for record in self._before if record.memory.is_written]

    def restore(self) -> None:
        for tensor, cls in self._classes:
            del tensor.__dict__["_record"], tensor.__dict__["_recorder"]
            tensor.__class__ = cls
        for record, (values, version) in self._before.items():
            if record.real._version != version:
                record.real.copy_(values)
