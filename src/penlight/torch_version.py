"""`__version__`, which is the version of PyTorch that penlight follows. `version.penlight` is its own."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

_PATTERN = re.compile(r"v?(\d+(?:\.\d+)*)[._-]?(dev|a|b|rc|post)?(\d*)(?:\.dev\d+)?(?:\+([\w.]+))?")
_STAGES = ("dev", "a", "b", "rc", None, "post")


def _rank(version: object) -> tuple[Any, ...] | None:
    """Orders versions as Python's packaging rules do."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    if not (match := _PATTERN.fullmatch(text)):
        return None
    release = [int(part) for part in match[1].split(".")]
    while release and release[-1] == 0:
        release.pop()
    return release, _STAGES.index(match[2]), int(match[3] or 0), match[4] or ""


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        mine, theirs = _rank(self), _rank(other)
        return compare(mine, theirs) if mine and theirs else compare(str(self), other)

    return method


class TorchVersion(str):
    """A string that compares as a version, with strings, tuples of numbers and `packaging` versions."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__ = _comparison(operator.eq)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


__version__ = TorchVersion("2.13.0+penlight")
