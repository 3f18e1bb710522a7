"""Only `join`, for uneven inputs."""

from typing import Any

from penlight._names.discovery import submodule


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
