"""The tensors that a model sees while it is traced, and the memory that they share.

Underneath, a Traced is on the meta device, and the example's values are in its record. So code that goes
round the dispatcher finds no values to bake into the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from penlight import _C, Tensor
from penlight._core import value_types
from penlight._core.value_types import META
from penlight._dispatch.overrides import without_modes
from penlight.onnx._arguments import leaves, mapped
from penlight.onnx._graph import Graph, Value
from penlight.onnx._guards import Guards
from penlight.onnx._sites import is_called_by_penlight
from penlight.onnx._symbols import Symbol


@dataclass(eq=False)
class Memory:
    """A tensor that is no view. It has no `value` while it holds a constant that needs no name."""

    real: Tensor
    value: Value | None
    varies: bool  # with the graph's inputs
    name: str | None = None  # in the model's state
    outside: list[Tensor] = field(default_factory=list)  # the plain tensors, older than the trace, that it is
    writers: set[object] | None = None  # the sides written through, once it has more than one


@dataclass(eq=False)
class Record:
    """What is known of a tensor. A view is `step` of its parent, so it is computed anew after each write."""

    real: Tensor
    shape: tuple[Any, ...]
    memory: Memory
    guards: Guards
    parent: Record | None = None
    step: Callable[[Value], Value] | None = None
    only_reshapes: bool = True  # its elements are all the memory's, in their order
    moves: bool = False  # which elements it views varies
    side: object = None  # differs between views that may be copies at other sizes
    _cached: tuple[Value, Value] | None = None

    @property
    def varies(self) -> bool:
        return self.moves or self.memory.varies

    @property
    def is_constant(self) -> bool:
        return self.memory.value is None and not self.moves

    def view_of(self, whole: Value) -> Value:
        if self.parent is None or self.step is None:
            return whole
        if self._cached is None or self._cached[0] is not whole:
            self._cached = whole, self.step(self.parent.view_of(whole))
        return self._cached[1]

    def value(self, graph: Graph) -> Value:
        if self.is_constant:
            return graph.constant(self.real)
        if self.parent is not None and self.step is not None and self.memory.value is None:
            return self.step(self.parent.value(graph))
        assert self.memory.value is not None
        return self.view_of(self.memory.value)


def _leaving(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if self._record.varies:
            self._record.guards.value_leaves(f"{name.strip('_')}()")
        with without_modes():
            return getattr(self._record.real, name)(*args, **kwargs)

    return method


class Traced(Tensor):
    __slots__ = ()
    _record: Record

    device, is_cpu, is_cuda = (
        property(attrgetter(f"_record.real.{name}")) for name in ("device", "is_cpu", "is_cuda")
    )
    is_meta = False

    item, tolist, numpy, data_ptr = map(_leaving, ("item", "tolist", "numpy", "data_ptr"))
    untyped_storage, __dlpack__ = _leaving("untyped_storage"), _leaving("__dlpack__")
    __bool__, __int__, __float__, __index__ = map(_leaving, ("__bool__", "__int__", "__float__", "__index__"))

    @staticmethod
    def of(record: Record) -> Traced:
        traced = _C.alias_as(_hollow(record.real), Traced)
        traced._record = record
        return traced

    def become(self, record: Record) -> None:
        """For the in-place ops that change a tensor's shape."""
        Tensor.data.__set__(self, _hollow(record.real))  # type: ignore[attr-defined]
        self._record = record

    def release(self) -> None:
        """Turns into a plain tensor of the example's values, for whoever has kept it after the trace."""
        Tensor.data.__set__(self, self.__dict__.pop("_record").real)  # type: ignore[attr-defined]
        self.__class__ = Tensor  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        traced = next(leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced))
        traced._record.guards.fail(f"{func.__name__} runs outside the trace, as on another thread")

    @property
    def shape(self) -> value_types.Size:  # type: ignore[override]
        return value_types.Size(self._record.shape)

    def size(self, dim: int | None = None) -> Any:
        if dim is None:
            return self.shape
        self._record.real.size(dim)
        return self._record.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        """Ops ask only to choose a layout. A program might compute with the answer."""
        if not is_called_by_penlight():
            for size in self._record.shape:
                int(size)
        return self._record.real.stride(dim)

    def storage_offset(self) -> int:
        if not is_called_by_penlight():
            for size in (self._record.memory.value or self._record.real).shape:
                int(size)
        return self._record.real.storage_offset()

    def numel(self) -> int:
        return math.prod(self._record.shape)

    nelement = numel

    def __len__(self) -> int:
        len(self._record.real)
        return int(self._record.shape[0])

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, source: Tensor) -> None:
        self.become(source.detach()._record)  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __repr__(self) -> str:
        with without_modes():
            return repr(self._record.real)

    def __format__(self, spec: str) -> str:
        with without_modes():
            return format(self._record.real, spec)


def _hollow(real: Tensor) -> Tensor:
    return _C.empty(real.shape, real.stride(), real.dtype, META)


def for_example(value: Any) -> Any:
    """Arguments or results as they are for the example."""

    def concrete(leaf: Any) -> Any:
        return (
            leaf._record.real if isinstance(leaf, Traced) else leaf.hint if isinstance(leaf, Symbol) else leaf
        )

    return mapped(concrete, value)
