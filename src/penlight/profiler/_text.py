"""Numbers and tables as text."""

from __future__ import annotations

MICROSECONDS_IN = {"s": 1e6, "ms": 1e3, "us": 1.0}
_LEAST_WIDTH = 12


def amount_of_time(microseconds: float, unit: str | None = None) -> str:
    unit = unit or next((name for name, size in MICROSECONDS_IN.items() if microseconds >= size), "us")
    return f"{microseconds / MICROSECONDS_IN[unit]:.3f}{unit}"


def amount_of_memory(count: int) -> str:
    for power, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if abs(count) >= 1 << power:
            return f"{count / (1 << power):.2f} {unit}"
    return f"{count} B"


def clipped(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


def grid(columns: list[str], rows: list[list[str]], header: str | None = None) -> str:
    widths = [max(_LEAST_WIDTH, *map(len, cells)) for cells in zip(columns, *rows)]
    rule = ["-" * width for width in widths]
    lines = ["  ".join(map(str.rjust, cells, widths)) for cells in (rule, columns, rule, *rows, rule)]
    if header is not None:
        lines[:0] = ["=" * len(lines[0]), header]
    return "\n".join(lines) + "\n"
