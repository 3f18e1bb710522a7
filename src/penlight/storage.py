"""The bytes under tensors. Pickles name what is here."""

from penlight._core.storage import (
    TypedStorage,
    UntypedStorage,
    _load_from_bytes,
    _rebuild_storage,
    _rebuild_typed_storage,
    is_storage,
)

__all__ = [
    "TypedStorage",
    "UntypedStorage",
    "_load_from_bytes",
    "_rebuild_storage",
    "_rebuild_typed_storage",
    "is_storage",
]
