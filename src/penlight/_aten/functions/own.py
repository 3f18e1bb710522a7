"""The table of functions that are written for ATen alone.

Each gets every argument of its schema, defaults too: by position, or by name after the schema's `*`.
"""

from __future__ import annotations

from collections.abc import Callable

from penlight._dispatch.registry import EXPORTS, F, Function

OWN: dict[str, Function] = {}  # by `name`, or by `name.overload`
torch, functional = EXPORTS["torch"], EXPORTS["functional"]


def own(names: str = "") -> Callable[[F], F]:
    """Enters a function under the given names, or else under its own."""

    def enter(function: F) -> F:
        OWN.update(dict.fromkeys(names.split() or [function.__name__], function))
        return function

    return enter


def numbered(what: str, number: int, *choices: str) -> str:
    """ATen says some choices by number."""
    if number not in range(len(choices)):
        raise RuntimeError(f"{what} must be one of {dict(enumerate(choices))}, not {number}")
    return choices[number]
