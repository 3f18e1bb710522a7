"""The bytes under tensors."""

from __future__ import annotations

from penlight import _C


class UntypedStorage(_C.StorageBase):
    """A run of bytes that any number of tensors view."""

    def nbytes(self) -> int:
        """The size in bytes."""
        return self._bytes

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return _C.storage_address(self)

    def resize_(self, size: int) -> UntypedStorage:
        """Changes the size, and keeps the bytes that fit."""
        _C.resize_storage(self, size)
        return self
