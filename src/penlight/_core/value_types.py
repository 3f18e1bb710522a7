"""The small value types that describe a tensor: its size, device and memory format."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias, overload

from penlight import _C
from penlight._core.dtypes import dtype as dtype
from penlight._names import upcalls

Number: TypeAlias = bool | int | float | complex
Ints: TypeAlias = Sequence[int]


class SymbolicNumber:
    """The base of the numbers that stand for dynamic sizes during an export. A Size keeps them."""


def is_expected(condition: Any) -> bool:
    """For a condition that a program declares. If it is symbolic, the graph under capture will check it."""
    return condition.expected() if hasattr(type(condition), "expected") else bool(condition)


def _as_size(value: SupportsIndex) -> Any:
    return value if type(value) is int or isinstance(value, SymbolicNumber) else operator.index(value)


if TYPE_CHECKING:
    _SizeBase = tuple[int, ...]
else:
    _SizeBase = _C.SizeBase


class Size(_SizeBase):
    """A tensor's shape."""

    __module__ = "penlight"
    __slots__ = ()

    def __new__(cls, sizes: Iterable[SupportsIndex] = ()) -> Size:
        return super().__new__(cls, map(_as_size, sizes))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (tuple(self),)

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: SupportsIndex) -> int: ...
        @overload
        def __getitem__(self, index: slice) -> Size: ...
        def __getitem__(self, index: Any) -> Any: ...

    def __add__(self, other: tuple[int, ...]) -> Size:  # type: ignore[override]
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: tuple[Any, ...]) -> tuple[Any, ...]:
        if not isinstance(other, tuple):
            return NotImplemented
        return Size((*other, *self)) if all(type(size) is int for size in other) else (*other, *self)

    def __mul__(self, times: SupportsIndex) -> Size:
        return Size(tuple(self) * times)

    __rmul__ = __mul__

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)


class device:
    """Where a tensor lives. Any of PyTorch's devices can be named, but few of them hold tensors."""

    __module__ = "penlight"
    __slots__ = ("index", "type")
    _KNOWN = ("cpu", "meta", "cuda", "mps", "xpu", "xla", "hip", "hpu", "ipu", "mtia", "vulkan", "lazy")
    type: str
    index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        if isinstance(type, int):
            if upcalls.gpu_absence():
                raise RuntimeError(f"device {type} would be an accelerator, and there is none; use 'cpu'")
            type = f"cuda:{type}"
        if not isinstance(type, str | device):
            raise TypeError(f"a device is named by a string such as 'cpu', not by {type!r}")
        kind, colon, number = str(type).partition(":")
        if kind not in self._KNOWN or (colon and not (number.isascii() and number.isdigit())):
            raise RuntimeError(  # array-api-compat reads the types from between these words
                f"{type!r} names no device. Expected one of {', '.join(self._KNOWN)} device types, "
                "with or without an index, as in 'cuda:0'"
            )
        if index is not None and (colon or index < 0):
            raise RuntimeError(f"a device takes one index, of 0 or more, but got {type!r} and {index}")
        self.type, self.index = kind, int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def __enter__(self) -> device:
        from penlight._core.defaults import enter_device

        enter_device(self)
        return self

    def __exit__(self, *exception: object) -> None:
        from penlight._core.defaults import leave_device

        leave_device()


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Constant):
    """An order of dimensions in memory."""

    __module__ = "penlight"


class layout(_Constant):
    """How elements are stored: `strided`, or one of the sparse layouts."""

    __module__ = "penlight"


DeviceLike: TypeAlias = device | str | int

# A tensor's device is one of these three objects.
CPU, META, CUDA = device("cpu"), device("meta"), device("cuda", 0)
_C.set_devices(CPU, META, CUDA)

strided = layout("strided")

contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
