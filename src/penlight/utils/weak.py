"""Weak references that compare by identity, which suits tensors, whose `==` is elementwise."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

__all__ = ["TensorWeakRef", "WeakIdKeyDictionary", "WeakIdRef", "WeakTensorKeyDictionary"]

TensorWeakRef = weakref.ref


class WeakIdRef(weakref.ref[Any]):
    """Equal to another reference only while both refer to one object."""

    __slots__ = ("_id",)

    def __init__(self, key: Any, callback: Callable[[Any], Any] | None = None) -> None:
        self._id = id(key)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, weakref.ref) and self() is other() is not None)

    def __ne__(self, other: object) -> bool:
        return not self == other


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    """A dict whose keys are told apart by identity, and whose entries go when their keys are freed."""

    def __init__(self, dict: Any = None, ref_type: Callable[..., Any] = WeakIdRef) -> None:
        self.data: MutableMapping[Any, Any] = {}
        self.ref_type, me = ref_type, weakref.ref(self)

        def remove(reference: Any) -> None:
            if (owner := me()) is not None:
                owner.data.pop(reference, None)

        self._remove = remove
        self.update(() if dict is None else dict)

    def __getitem__(self, key: Any) -> Any:
        return self.data[self.ref_type(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.data[self.ref_type(key, self._remove)] = value

    def __delitem__(self, key: Any) -> None:
        del self.data[self.ref_type(key)]

    def __contains__(self, key: object) -> bool:
        return type(key).__weakrefoffset__ != 0 and self.ref_type(key) in self.data

    def __iter__(self) -> Iterator[Any]:
        return (key for reference in list(self.data) if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self.data)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return {id(k): v for k, v in self.items()} == {id(k): v for k, v in other.items()}

    def copy(self) -> WeakIdKeyDictionary:
        return type(self)(self, self.ref_type)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> WeakIdKeyDictionary:
        from copy import deepcopy

        return type(self)([(key, deepcopy(value, memo)) for key, value in self.items()], self.ref_type)


WeakTensorKeyDictionary = WeakIdKeyDictionary
