"""Tensors that are older than the trace, and writes. ONNX has no writes, so each makes a new value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from penlight import _C, Tensor
from penlight.onnx._graph import Graph, Unsupported, Value
from penlight.onnx._guards import Guards
from penlight.onnx._traced import Memory, Record, Traced


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


class Memories:
    """Finds each tensor's record. What a trace writes to an older tensor, `restore` takes back."""

    def __init__(self, graph: Graph, guards: Guards, state: Mapping[str, Tensor], state_varies: bool) -> None:
        self._graph, self._guards = graph, guards
        self._older: dict[Any, dict[Any, Record]] = {}  # by storage, and then by geometry
        self._hollow: dict[Any, Record] = {}
        self._before: dict[Memory, Tensor] = {}
        self._classes: list[tuple[Tensor, type]] = []
        self.state: list[Value] = []
        for name, tensor in state.items():
            if not tensor.is_meta and (memory := self.record(tensor).memory).name is None:
                memory.name, memory.varies = name, state_varies
                memory.value = Value(name, tensor.dtype, tuple(tensor.shape), data=tensor.detach())
                self.state.append(memory.value)

    def note(self, traced: Traced) -> None:
        """`weight.data = traced` passes no hook, and leaves the weight on the meta storage of `traced`."""
        if not traced._record.varies:
            hollow = _C.alias_as(traced, Tensor)
            self._hollow[hollow.untyped_storage(), *_geometry(hollow)] = traced._record

    def record(self, tensor: Tensor) -> Record:
        if isinstance(tensor, Traced):
            if (tensor._record.memory.writers or set()) - {tensor._record.side}:
                self._guards.fail(
                    "this reads what was written through contiguous() or reshape(), which may copy where a "
                    "dynamic size is not 1, so the graph could be wrong; use an example with larger sizes"
                )
            return tensor._record
        if tensor.is_meta:
            record = self._hollow.get((tensor.untyped_storage(), *_geometry(tensor)))
            if record is not None and not record.varies:
                return record
            raise Unsupported(
                "a tensor has no values: it is on the meta device, or was made outside the trace"
            )
        sharers = self._older.setdefault(tensor.untyped_storage(), {})
        geometry = _geometry(tensor)
        if geometry not in sharers:
            real = _C.alias_as(tensor.data, Tensor)  # with a version counter of its own
            sharers[geometry] = Record(real, tuple(real.shape), Memory(real, None, False), self._guards)
            self._refuse_shared_writes(sharers)
        record = sharers[geometry]
        if not any(tensor is known for known in record.memory.outside):
            record.memory.outside.append(tensor)
        return record

    def _refuse_shared_writes(self, sharers: dict[Any, Record]) -> None:
        if len(sharers) > 1 and any(record.memory in self._before for record in sharers.values()):
            raise Unsupported(
                "it writes to memory that several tensors shared before the export; clone() them"
            )

    def _prepare_outside(self, memory: Memory, varies: bool) -> None:
        sharers = self._older[memory.real.untyped_storage()]
        if memory not in self._before:
            self._before[memory] = memory.real.clone()
            self._refuse_shared_writes(sharers)
            if memory.name is not None:
                self._guards.warn(
                    f"the model changes its {memory.name}, but every run of the graph starts afresh"
                )
        for tensor in memory.outside:
            if varies and not isinstance(tensor, Traced):  # so that item() on it is noticed
                self._classes.append((tensor, type(tensor)))
                tensor.__class__, tensor._record = Traced, next(iter(sharers.values()))  # type: ignore[attr-defined]

    def write(self, target: Record, source: Record) -> None:
        """Puts `source` over `target`, whose shape and dtype it has."""
        graph, memory = self._graph, target.memory
        varies, value = target.varies or source.varies, None
        if not (target.is_constant and source.is_constant):
            value, shape = source.value(graph), (memory.value or memory.real).shape
            if not target.only_reshapes:
                whole = graph.reshape(memory.value or graph.constant(memory.real), [None])
                places = graph.reshape(target.view_of(graph.positions(shape)), [None])
                value = graph.op("ScatterElements", whole, places, graph.reshape(value, [None]))
            value = graph.reshape(value, shape)
        if memory.outside:
            self._prepare_outside(memory, varies)
        if memory.writers is not None:
            memory.writers.add(target.side)
        target.real.copy_(source.real)
        memory.value, memory.varies = value, varies

    def restore(self) -> None:
        for tensor, cls in self._classes:
            del tensor.__dict__["_record"]
            tensor.__class__ = cls
        for memory, values in self._before.items():
            memory.real.copy_(values)
