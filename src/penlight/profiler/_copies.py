"""Hidden layout copies: those that an op made unasked, because it could not use the strides it got."""

from __future__ import annotations

from dataclasses import dataclass

from penlight.profiler._text import amount_of_memory, grid

# A program that calls one of these has asked for its copy.
_ASKED_FOR = frozenset((
    "cat", "clone", "contiguous", "copy_", "flip", "repeat", "repeat_interleave", "roll", "setitem", "stack",
    "tensor", "tile", "to",
))  # fmt: skip


def is_hidden_in(op: str) -> bool:
    name = op.removeprefix("aten::")
    return name not in _ASKED_FOR and not name.endswith("_copy")


@dataclass
class LayoutCopy:
    """The copies that one line of the program caused `op` to make of tensors of one shape and layout."""

    file: str
    line: int
    op: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    count: int = 0
    bytes: int = 0  # of all of them


def copy_table(copies: list[LayoutCopy]) -> str:
    if not copies:
        return "Hidden layout copies: none\n"
    rows = [
        [
            *(amount_of_memory(copy.bytes), str(copy.count), copy.op),
            *(str(copy.shape), str(copy.strides), f"{copy.file}:{copy.line}"),
        ]
        for copy in copies
    ]
    total = amount_of_memory(sum(copy.bytes for copy in copies))
    columns = ["Bytes", "Copies", "Op", "Shape", "Strides", "Line"]
    return f"Hidden layout copies: {total}\n{grid(columns, rows)}"
