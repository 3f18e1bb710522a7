"""Chooses the device of each storage that is loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from penlight._core import value_types
from penlight._core.defaults import resolve_device
from penlight._core.storage import UntypedStorage

MapLocation: TypeAlias = Callable[[Any, str], Any] | value_types.device | str | dict[str, str] | None


def _available(location: str) -> str:
    try:
        return resolve_device(location).type
    except RuntimeError as error:
        raise RuntimeError(
            f"the checkpoint's tensors would go to {location}, but {error}; pass map_location='cpu'"
        ) from None


def default_restore_location(storage: Any, location: str) -> Any:
    """The storage on the device that `location` names. A `map_location` function can call this."""
    return storage.to(device=_available(location))


def location_tag(storage: Any) -> str:
    """What a checkpoint calls the storage's device."""
    return str(storage.device)


class Placement:
    """Applies a `map_location`."""

    def __init__(self, mapping: MapLocation) -> None:
        if not (callable(mapping) or isinstance(mapping, value_types.device | str | dict | None)):
            raise TypeError(f"map_location is a device, a dict or a function, not {type(mapping).__name__}")
        self._mapping = mapping
        self.in_callers_code = False  # an error there is no sign of damage

    def place(self, location: str | bytes, fetch_to: Callable[[str], UntypedStorage]) -> UntypedStorage:
        """The storage that was saved from `location`. `fetch_to` reads it to `cpu` or `meta`."""
        mapping, saved = self._mapping, location.decode() if isinstance(location, bytes) else location
        if callable(mapping):
            storage = fetch_to("cpu")
            self.in_callers_code = True
            chosen = mapping(storage, saved)
            storage = (default_restore_location(storage, saved) if chosen is None else chosen).untyped()
            self.in_callers_code = False
            return storage
        wanted = mapping.get(saved, saved) if isinstance(mapping, dict) else mapping or saved
        device = _available(str(wanted))
        return fetch_to("cpu").cuda() if device == "cuda" else fetch_to(device)
