"""Flags are a module's variables, which programs read and assign."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def holding(namespace: dict[str, Any], **flags: Any) -> Iterator[None]:
    """Sets the flags that are not None for the length of a block."""
    wanted = {name: value for name, value in flags.items() if value is not None}
    before = {name: namespace[name] for name in wanted}
    namespace.update(wanted)
    try:
        yield
    finally:
        namespace.update(before)
