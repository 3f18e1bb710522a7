"""The tensors that a program sees while it is captured, and those that describe a node's value.

Underneath, both are on the meta device, and the example's values are in a record. So code that goes round
the dispatcher finds no values to bake into the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from penlight import _C
from penlight._aten.modes import with_stack
from penlight._core import value_types
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import META
from penlight._dispatch.exporting import state
from penlight._dispatch.overrides import disabled_torch_function, without_modes
from penlight._graph.arguments import leaves
from penlight._graph.node import Node
from penlight._graph.symbols import Symbol, hint, origins_of, same

if TYPE_CHECKING:
    from penlight._graph.recorder import Recorder

_MOST_LISTED = 1024


class Varies(IntEnum):
    """With what a value can differ between two runs of the graph."""

    NEVER = 0
    WITH_STATE = 1
    WITH_INPUTS = 2


@contextmanager
def unwatched() -> Iterator[None]:
    """A block whose ops are not recorded."""
    with without_modes(), with_stack(()):
        yield


@dataclass(eq=False)
class Memory:
    """What a tensor shares with its views."""

    varies: Varies
    name: str | None = None  # in the model's state
    first: Node | None = None  # of an input or an older tensor: the node that reads it
    node: Node | None = None  # its present value, in a graph that has no writes
    outside: list[Tensor] = field(
        default_factory=list
    )  # the plain tensors, older than the capture, that it is
    is_written: bool = False
    scope: Any = None  # the graph, or the branch, that made it
    writers: set[object] | None = None  # the sides written through, once it has more than one
    twins: list[tuple[Memory, Any]] = field(default_factory=list)  # which it may be, at these coincidences


@dataclass(eq=False)
class Record:
    """What is known of a tensor. A view is `step` of its parent, so it can be made anew after a write."""

    real: Tensor
    shape: tuple[Any, ...]
    memory: Memory
    node: Node | None = None
    has_history: bool = False  # whether gradients may flow through it
    parent: Record | None = None
    step: Callable[[Tensor], Tensor] | None = None
    seen: Node | None = None  # the memory's node when this view's was made
    moves: Varies = Varies.NEVER  # with what the choice of its elements varies
    only_reshapes: bool = True  # its elements are all the memory's, in their order
    is_slice: bool = False  # of its parent
    side: object = None  # differs between views that may be copies at other sizes

    @property
    def varies(self) -> Varies:
        return max(self.moves, self.memory.varies)

    def coincidences(self) -> list[tuple[Any, Any]]:
        """Pairs of sizes whose equality can make it contiguous: a size and 1, or a slice and its whole."""
        pairs, view = [(size, 1) for size in self.shape], self
        while view.parent is not None:
            if view.is_slice:
                pairs += zip(view.shape[1:], view.parent.shape[1:])
            view = view.parent
        return [pair for pair in pairs if origins_of(*pair) and not same(*pair)]


class _Shaped(Tensor):
    """Its shape may have symbols."""

    __slots__ = ()
    is_meta = False

    is_cpu = property(lambda self: self.device.type == "cpu")
    is_cuda = property(lambda self: self.device.type == "cuda")

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[_C.wrap_dim(dim, self.ndim)]

    def numel(self) -> int:
        return math.prod(self.shape)

    nelement = numel


class Described(_Shaped):
    """A node's `meta["val"]`: a dtype, a device and a shape, with no values."""

    __slots__ = ()
    __torch_function__ = disabled_torch_function  # type: ignore[assignment]
    _sizes: value_types.Size
    _device: value_types.device

    shape = property(lambda self: self._sizes)
    device = property(lambda self: self._device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return described, (tuple(map(hint, self.shape)), self.dtype, self.device)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"FakeTensor(..., size={tuple(self.shape)}, dtype={self.dtype})"


def described(shape: Sequence[Any], type: dtype, device: value_types.device) -> Described:
    made = _C.alias_as(_C.empty(tuple(map(hint, shape)), None, type, META), Described)
    made._sizes, made._device = value_types.Size(shape), device
    return made


def _leaving(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.can_vary(self._record):
            self._recorder.guards.fail(
                f"{name.strip('_')}() takes values that depend on the inputs out of the graph, which would "
                "keep the example's; compute with tensors instead"
            )
        with unwatched():
            return getattr(self._record.real, name)(*args, **kwargs)

    return method


def _of_example(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        with unwatched():
            return getattr(self._record.real, name)(*args, **kwargs)

    return method


class Traced(_Shaped):
    __slots__ = ()
    _record: Record
    _recorder: Recorder

    shape = property(lambda self: value_types.Size(self._record.shape))
    device = property(lambda self: self._record.real.device)
    numpy, data_ptr, untyped_storage = map(_leaving, ("numpy", "data_ptr", "untyped_storage"))
    __dlpack__, _all_values = _leaving("__dlpack__"), _leaving("tolist")
    _is_dense, is_conj, is_neg = map(_of_example, ("_is_dense", "is_conj", "is_neg"))
    __repr__, __format__ = _of_example("__repr__"), _of_example("__format__")

    def become(self, record: Record) -> None:
        """For the in-place ops that change a tensor's shape."""
        Tensor.data.__set__(self, hollow(record))  # type: ignore[attr-defined]
        self._record = record

    def release(self) -> None:
        """Turns into a plain tensor of the example's values, for whoever has kept it after the capture."""
        del self._recorder
        Tensor.data.__set__(self, self.__dict__.pop("_record").real)  # type: ignore[attr-defined]
        self.__class__ = Tensor  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        traced = next(leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Traced))
        traced._recorder.guards.fail(f"{func.__name__} runs outside the trace, as on another thread")

    def item(self) -> Any:
        return self._recorder.item(self)

    def tolist(self) -> Any:
        if not self._recorder.can_vary(self._record) or self._record.real.numel() > _MOST_LISTED:
            return self._all_values()
        return [row.tolist() for row in self.unbind()] if self.ndim else self.item()

    def is_contiguous(self, *args: Any, **kwargs: Any) -> bool:
        """When a program asks, it tests each coincidence that could change the answer."""
        record = self._record
        with unwatched():
            answer = record.real.is_contiguous(*args, **kwargs)
        if (
            self._recorder.guards.op is not None
            or state.purpose == "trace"
            or (answer and record.only_reshapes)
        ):
            return answer
        pairs = [pair for pair in record.coincidences() if (hint(pair[0]) == hint(pair[1])) == answer]
        return answer if all(bool(left == right) == answer for left, right in pairs) else not answer

    def stride(self, dim: int | None = None) -> Any:
        self._recorder.fix_layout(self)
        return self._record.real.stride(dim)

    def storage_offset(self) -> int:
        self._recorder.fix_layout(self)
        return self._record.real.storage_offset()

    def as_subclass(self, cls: type) -> Any:
        if cls is not Tensor:
            self._recorder.guards.fail(f"a graph cannot follow a tensor that becomes a {cls.__name__}")
        return self.view_as(self)

    def __len__(self) -> int:
        len(self._record.real)
        return int(self._record.shape[0])

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, source: Tensor) -> None:
        self.become(self._recorder.record(source.detach()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


_C.set_traced_class(Traced)


def hollow(record: Record) -> Tensor:
    """Its dynamic sizes are not the example's, so code that reads them round `shape` fails the comparison."""
    real = record.real
    if not any(isinstance(size, Symbol) for size in record.shape):
        return _C.empty(real.shape, real.stride(), real.dtype, META)
    return _C.empty([hint(size) + isinstance(size, Symbol) for size in record.shape], None, real.dtype, META)
