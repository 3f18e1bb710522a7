"""The `patch` of the modules that hold a compiler's settings."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any


@contextmanager
def patch(
    module: str, name: str | Mapping[str, Any] | None = None, value: Any = None, /, **more: Any
) -> Iterator[None]:
    """A block, or a decorated function, in which some settings differ. A name can have dots."""
    with ExitStack() as undo:
        for path, setting in ({name: value} if isinstance(name, str) else {**(name or {}), **more}).items():
            *groups, last = path.split(".")
            settings = vars(reduce(getattr, groups, sys.modules[module]))
            if last in settings:
                undo.callback(settings.update, {last: settings[last]})
            else:
                undo.callback(settings.pop, last, None)
            settings[last] = setting
        yield
