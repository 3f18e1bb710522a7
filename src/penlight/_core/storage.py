"""The bytes under tensors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import WeakValueDictionary

from penlight import _C
from penlight._core import dtypes, value_types
from penlight._core.defaults import resolve_device
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU
from penlight._names import upcalls
from penlight._platform import shared_memory

if TYPE_CHECKING:
    from penlight._platform.private_maps import PrivateMap

_LEAST_MAPPED = 1 << 17


class _Elements:
    """What the untyped and typed storages share: each acts as a row of elements."""

    def untyped(self) -> UntypedStorage:
        raise NotImplementedError

    def _element_type(self) -> dtypes.dtype:
        return dtypes.uint8

    def _over(self, storage: UntypedStorage) -> Any:
        """A storage of this kind over other bytes."""
        return storage

    def _as_tensor(self) -> Tensor:
        return _C.tensor_over(self.untyped(), self._element_type(), 0, (self.size(),), (1,))

    @property
    def device(self) -> value_types.device:
        return self.untyped()._device

    @property
    def is_cuda(self) -> bool:
        return self.device is value_types.CUDA

    is_sparse = False

    def nbytes(self) -> int:
        """The size in bytes."""
        return self.untyped()._bytes

    def element_size(self) -> int:
        """The size of one element in bytes."""
        return self._element_type().itemsize

    def size(self) -> int:
        """The number of elements."""
        return self.nbytes() // self.element_size()

    __len__ = size

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return _C.storage_address(self.untyped())

    def resizable(self) -> bool:
        """False if the memory is shared, mapped, or another object's."""
        return not self.untyped()._is_borrowed

    def resize_(self, size: int) -> Self:
        """Changes the number of elements, keeping those that fit. A tensor cut short raises when used."""
        _C.resize_storage(self.untyped(), size * self.element_size())
        return self

    def is_shared(self) -> bool:
        """Whether other processes can map the memory."""
        return self.untyped()._source is not None

    @property
    def filename(self) -> str | None:
        """The path, if `from_file` made this storage with `shared`."""
        source = self.untyped()._source
        return source.segment.filename if isinstance(source, shared_memory.Region) else None

    def share_memory_(self) -> Self:
        """Moves the bytes to memory that other processes can map. Earlier exports keep the old memory."""
        storage = self.untyped()
        if self.device is CPU and not isinstance(storage._source, shared_memory.Region):
            shared_memory.share(storage)
        return self

    def new(self) -> Self:
        """An empty storage of this kind."""
        return self._over(UntypedStorage(device=self.device))

    def _new_shared(self, size: int, *, device: value_types.DeviceLike | None = None) -> Self:
        """A shared storage of this kind. Many a `collate_fn` calls it."""
        return self._over(UntypedStorage(size * self.element_size(), device=device).share_memory_())

    def __getitem__(self, index: int | slice) -> Any:
        part = self._as_tensor()[index]
        if not isinstance(index, slice):
            return part.item()
        if index.step not in (None, 1):
            raise RuntimeError(f"a slice of a storage has no gaps, so its step cannot be {index.step}")
        if part.is_cuda:
            return self._over(_C.from_dlpack(_C.to_dlpack(part, False, False)).untyped_storage())
        if part.is_meta:
            return self._over(UntypedStorage(part.nbytes, device=value_types.META))
        storage = _C.borrow_memory(_C.export_memory(part, "share")).untyped_storage()
        if mapping := self.untyped()._private_map:
            storage._private_map = mapping
        return self._over(storage)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._as_tensor()[index] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def tolist(self) -> list[Any]:
        """The elements."""
        return self._as_tensor().tolist()

    def fill_(self, value: Any) -> Self:
        """Sets every element."""
        self._as_tensor().fill_(value)
        return self

    def copy_(self, source: _Elements, non_blocking: bool = False) -> Self:
        """Copies the bytes of a storage of the same size."""
        if source.nbytes() != self.nbytes():
            raise RuntimeError(
                f"cannot copy a storage of {source.nbytes()} bytes into one of {self.nbytes()}"
            )
        self.untyped()._as_tensor().copy_(source.untyped()._as_tensor())
        return self

    def clone(self) -> Self:
        """A copy in memory of its own."""
        return self._over(self.untyped()._as_tensor().clone().untyped_storage())

    __copy__ = clone

    def to(self, *, device: value_types.DeviceLike, non_blocking: bool = False) -> Self:
        """The storage on `device`."""
        return self._over(self.untyped()._as_tensor().to(device).untyped_storage())

    def cpu(self) -> Self:
        """The storage on the CPU."""
        return self.to(device=CPU)

    def cuda(self, device: value_types.DeviceLike | None = None, non_blocking: bool = False) -> Self:
        """The storage on the GPU."""
        return self._over(self.untyped()._as_tensor().cuda(device).untyped_storage())

    def is_pinned(self, device: value_types.DeviceLike | None = None) -> bool:
        """Whether the bytes are in host memory that the GPU can read directly."""
        return self._as_tensor().is_pinned()

    def byteswap(self, dtype: dtypes.dtype) -> None:
        """Reverses the bytes of each number of `dtype`."""
        width = dtype.itemsize // (2 if dtype.is_complex else 1)
        numbers = self.untyped()._as_tensor().view(self.nbytes() // width, width)
        numbers.copy_(numbers.flip(1))

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of this kind of storage; or given a kind or its name, the elements converted to that."""
        names = {f"torch.{kind.__name__}": kind for kind in STORAGE_TYPES.values()}
        if dtype is None:
            own = (name for name, kind in names.items() if isinstance(self, kind))
            return next(own, f"torch.storage.{type(self).__name__}")
        if (kind := names.get(dtype, dtype)) not in names.values():
            raise TypeError(f"expected a kind of storage, such as FloatStorage, or its name, not {dtype!r}")
        return self if isinstance(self, kind) else self._as_tensor().to(kind.dtype).storage()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.size()} {self._element_type()} on {self.device}>"


class UntypedStorage(_Elements, _C.StorageBase):
    """A run of bytes that any number of tensors view. It is made from a size, or from the bytes' values."""

    _private_map: PrivateMap | None = None

    def __new__(
        cls, size: int | Sequence[int] = 0, *, device: value_types.DeviceLike | None = None
    ) -> UntypedStorage:
        place = resolve_device(CPU if device is None else device)
        if hasattr(size, "__index__"):
            storage = _C.empty((size,), None, dtypes.uint8, place).untyped_storage()
        else:
            storage = _C.copy_as(_C.borrow_memory(bytes(size)), dtypes.uint8, None, place).untyped_storage()
        if cls is not UntypedStorage:
            storage.__class__ = cls
        return storage

    def untyped(self) -> UntypedStorage:
        """This storage."""
        return self

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Maps a file's first `nbytes`. With `shared`, writes reach the file, which is made or grown."""
        from penlight._platform import files, handles
        from penlight._platform.private_maps import PrivateMap

        try:
            descriptor = files.open_for_mapping(filename, shared)
        except OSError as error:
            raise RuntimeError(f"cannot map {os.fspath(filename)!r}: {error.strerror}") from error
        try:
            if shared and os.fstat(descriptor).st_size < nbytes:
                files.reserve(descriptor, nbytes)  # a hole would kill the process if the disk were full
            if shared:
                handle = handles.of_file(descriptor, nbytes)
                segment = shared_memory.adopt(handle, nbytes, path=os.fspath(filename))
                return segment.storage_at(0, nbytes)
            storage = _C.map_file(descriptor, nbytes, False).untyped_storage()
            storage._private_map = PrivateMap(filename, descriptor, storage.data_ptr(), nbytes)
            return storage
        finally:
            os.close(descriptor)

    @staticmethod
    def from_buffer(
        buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0, *, dtype: dtypes.dtype
    ) -> UntypedStorage:
        """A copy of `count` elements, or of all, that start `offset` bytes into a buffer."""
        if byte_order is None and dtype.itemsize > 1:
            raise RuntimeError(f"from_buffer: elements of {dtype} need a byte_order")
        if byte_order not in (None, "native", "little", "big"):
            raise ValueError(f"from_buffer: byte_order is 'native', 'little' or 'big', not {byte_order!r}")
        content = memoryview(buffer).cast("B")
        end = len(content) if count < 0 else offset + count * dtype.itemsize
        if not 0 <= offset <= end <= len(content) or (end - offset) % dtype.itemsize:
            raise ValueError(
                f"from_buffer: bytes {offset} to {end} of {len(content)} are no whole elements of {dtype}"
            )
        storage = UntypedStorage(content[offset:end])
        if byte_order == "big":
            storage.byteswap(dtype)
        return storage

    def _copy_of_mapped(self) -> UntypedStorage:
        """A copy that takes its pages from the file, and gives them back when it is freed, if it can."""
        mapping, nbytes = self._private_map, self.nbytes()
        if mapping is None or (pages := mapping.map_again(self.data_ptr(), nbytes)) is None:
            return self.clone()
        # A process may have only so many mappings, and the bytes are yet to be viewed as their dtype.
        is_fit = nbytes >= _LEAST_MAPPED and self.data_ptr() % dtypes.int64.itemsize == 0
        return (pages if is_fit else pages.clone()).untyped_storage()

    def _memory(self, access: str = "read") -> memoryview:
        """To read a storage on the GPU is to read a copy."""
        values = self._as_tensor()
        return memoryview(_C.export_memory(values.cpu() if access == "read" else values, access))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device is not value_types.META and (shared := shared_memory.reduce_if_sent(self)):
            return shared
        if self.device is value_types.META:
            return _rebuild_storage, (self.nbytes(),)
        return getattr, (PickledStorage.of(self, dtypes.uint8), "_untyped_storage")

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()


class _MatchesByDtype(type):
    """Makes every storage of float32 a FloatStorage, and so on."""

    def __instancecheck__(cls, value: Any) -> bool:
        if cls in STORAGE_TYPES.values():
            return isinstance(value, TypedStorage) and STORAGE_TYPES.get(value.dtype) is cls
        return super().__instancecheck__(value)


class TypedStorage(_Elements, metaclass=_MatchesByDtype):
    """An untyped storage seen as elements of one dtype. Checkpoints name its subclasses."""

    dtype: dtypes.dtype

    def __init__(
        self,
        size: int | Sequence[Any] = 0,
        *,
        dtype: dtypes.dtype | None = None,
        device: value_types.DeviceLike | None = None,
        wrap_storage: UntypedStorage | None = None,
        _internal: bool = False,  # in PyTorch it silences a warning
    ) -> None:
        self.dtype = dtype or getattr(self, "dtype", None) or _C.get_default_dtype()
        if wrap_storage is None:
            values = (
                _C.empty((size,), None, self.dtype, CPU)
                if isinstance(size, int)
                else _C.from_numbers(size, self.dtype)
            )
            wrap_storage = values.to(device or CPU).untyped_storage()
        self._untyped_storage = wrap_storage

    def untyped(self) -> UntypedStorage:
        """The same bytes, with no dtype."""
        return self._untyped_storage

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, size: int = 0) -> Self:
        """Maps a file's first `size` elements. See `UntypedStorage.from_file`."""
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize))

    @classmethod
    def from_buffer(
        cls, buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0
    ) -> Self:
        """A copy of a buffer's elements. See `UntypedStorage.from_buffer`."""
        return cls(
            wrap_storage=UntypedStorage.from_buffer(buffer, byte_order, count, offset, dtype=cls.dtype)
        )

    def _element_type(self) -> dtypes.dtype:
        return self.dtype

    def _legacy_class(self) -> type[TypedStorage]:
        return STORAGE_TYPES.get(self.dtype, TypedStorage)

    def _over(self, storage: UntypedStorage) -> TypedStorage:
        return TypedStorage(wrap_storage=storage, dtype=self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return TypedStorage, (), {"dtype": self.dtype, "_untyped_storage": self._untyped_storage}


class PickledStorage(TypedStorage):
    """What writes a storage's bytes into a plain pickle, as PyTorch reads them.

    A pickler keeps what it has written, and writes it once. So one of these serves all views of a storage.
    """

    _living: ClassVar[WeakValueDictionary[int, PickledStorage]] = WeakValueDictionary()

    @classmethod
    def of(cls, storage: UntypedStorage, dtype: dtypes.dtype) -> PickledStorage:
        """The storage's living one, of whatever dtype, or else a new one."""
        found = cls._living.get(id(storage))
        if found is None or storage.nbytes() % found.element_size():
            found = cls._living[id(storage)] = cls(wrap_storage=storage, dtype=dtype)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        if shared_memory.reduce_if_sent(self.untyped()):
            return super().__reduce__()
        content = upcalls.storage_bytes(
            STORAGE_TYPES[self.dtype], self.size(), str(self.device), self.untyped()._memory()
        )
        return _load_from_bytes, (content,)


STORAGE_TYPES: dict[dtypes.dtype, type[TypedStorage]] = {}


def _storage_type(name: str, dtype: dtypes.dtype) -> type[TypedStorage]:
    STORAGE_TYPES[dtype] = type(f"{name}Storage", (TypedStorage,), {"dtype": dtype, "__module__": "penlight"})
    return STORAGE_TYPES[dtype]


BoolStorage = _storage_type("Bool", dtypes.bool)
ByteStorage = _storage_type("Byte", dtypes.uint8)
CharStorage = _storage_type("Char", dtypes.int8)
ShortStorage = _storage_type("Short", dtypes.int16)
IntStorage = _storage_type("Int", dtypes.int32)
LongStorage = _storage_type("Long", dtypes.int64)
HalfStorage = _storage_type("Half", dtypes.float16)
BFloat16Storage = _storage_type("BFloat16", dtypes.bfloat16)
FloatStorage = _storage_type("Float", dtypes.float32)
DoubleStorage = _storage_type("Double", dtypes.float64)
ComplexFloatStorage = _storage_type("ComplexFloat", dtypes.complex64)
ComplexDoubleStorage = _storage_type("ComplexDouble", dtypes.complex128)


def is_storage(obj: object) -> bool:
    """Whether `obj` is a storage."""
    return isinstance(obj, _Elements)


# Plain pickles name the three functions below, so their names and parameters stay as they are.


def _rebuild_storage(content: bytes | int) -> UntypedStorage:
    return UntypedStorage(content, device=value_types.META if isinstance(content, int) else CPU)


def _rebuild_typed_storage(storage: UntypedStorage, dtype: dtypes.dtype) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype)


def _load_from_bytes(content: bytes) -> Any:
    """A storage in a plain pickle."""
    import io

    return upcalls.load(io.BytesIO(content))


for _pickled in (UntypedStorage, TypedStorage, _rebuild_storage, _rebuild_typed_storage, _load_from_bytes):
    _pickled.__module__ = "penlight.storage"
