"""The parts of a tensor's text, for subclasses that write their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from penlight._core import printing
from penlight._core.printing import set_printoptions as set_printoptions
from penlight._core.tensor import Tensor


class _Options:
    """The settings of `set_printoptions` as attributes."""

    def __init__(self) -> None:
        self.__dict__ = printing._options


PRINT_OPTS: Any = _Options()


@contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """A block with these arguments of `set_printoptions`."""
    before = dict(printing._options)
    set_printoptions(**options)
    try:
        yield
    finally:
        printing._options.update(before)


def _tensor_str(self: Tensor, indent: int) -> str:
    return printing._values_text(self, indent)


def _add_suffixes(tensor_str: str, suffixes: list[str], indent: int, force_newline: bool) -> str:
    return printing.closed_with(tensor_str, indent, suffixes, force_newline)


def _str_intern(inp: Tensor, *, tensor_contents: str | None = None) -> str:
    if tensor_contents is None:
        return printing.tensor_text(inp)
    opening = "tensor(" if type(inp) is Tensor else f"{type(inp).__name__}("
    notes = [*printing._notes(inp), *printing._history(inp)]
    return printing.closed_with(opening + tensor_contents, len(opening), notes)


_str = _str_intern
