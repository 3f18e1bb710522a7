"""The handle that every `register_*hook` method returns."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

_ids = itertools.count()


class RemovableHandle:
    """Holds a fresh key, `id`, for a table of hooks. `remove()` takes it out of that and any extra tables."""

    __module__ = "penlight.utils.hooks"

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else [extra_dict] if isinstance(extra_dict, dict) else extra_dict
        self._tables = [hooks_dict, *extras]
        self.id = next(key for key in _ids if key not in hooks_dict)  # an unpickled table has keys of its own

    def hooks_dict_ref(self) -> dict[int, Any]:
        """The table that the hook is in."""
        return self._tables[0]

    @property
    def extra_dict_ref(self) -> tuple[Callable[[], dict[int, Any]], ...]:
        """For each extra table, a function that gives it."""
        return tuple(partial(self._tables.__getitem__, at) for at in range(1, len(self._tables)))

    def remove(self) -> None:
        """Removes the hook. A second call does nothing."""
        for table in self._tables:
            table.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._tables[0], self.id, tuple(self._tables[1:])

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        table, self.id, *extras = state
        self._tables = [table, *(extras[0] if extras else ())]

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
