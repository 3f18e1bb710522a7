"""`join`, for uneven inputs, and ready-made communication hooks."""

from typing import Any

from penlight._names.discovery import submodule


def __getattr__(name: str) -> Any:
    if name in ("Join", "Joinable", "JoinHook"):
        return getattr(submodule(__name__, "join"), name)
    return submodule(__name__, name)
