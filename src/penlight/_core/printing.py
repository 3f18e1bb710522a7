"""A tensor's text, character for character as PyTorch shows it. Only the elements on show are read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._names import upcalls

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_options: dict[str, Any] = _PROFILES["default"] | {"sci_mode": None}

# Magnitudes that pass one of these are shown with exponents.
_WIDEST_RATIO, _LARGEST_PLAIN, _SMALLEST_PLAIN = 1e3, 1e8, 1e-4


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors are shown. `profile` is `default`, `short` or `full`, and the others override it.

    A tensor of more than `threshold` elements shows only `edgeitems` at each end of each dimension.
    `sci_mode` forces exponents on or off; None, which every call without it restores, lets the values say.
    """
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"the profile must be one of {', '.join(_PROFILES)}, but got {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


class _Column:
    """One notation and one width for all the given real numbers."""

    def __init__(self, values: list[Any], floating: bool) -> None:
        self.spec: str | None = None
        if floating:
            values = [value for value in values if value and math.isfinite(value)]
            self.spec = self._notation(values)
        self.width = max(map(len, map(self.bare, values)), default=1)

    @staticmethod
    def _notation(values: list[float]) -> str:
        scientific = _options["sci_mode"] if values else False
        if scientific is None:
            least, most = min(map(abs, values)), max(map(abs, values))
            scientific = most / least > _WIDEST_RATIO or most > _LARGEST_PLAIN or least < _SMALLEST_PLAIN
        if scientific:
            return f".{_options['precision']}e"
        return "#.0f" if all(value.is_integer() for value in values) else f".{_options['precision']}f"

    def bare(self, value: Any) -> str:
        return str(value) if self.spec is None else format(value, self.spec)

    def text(self, value: Any) -> str:
        return self.bare(value).rjust(self.width)


class _ComplexColumn:
    def __init__(self, values: list[complex]) -> None:
        self.real = _Column([value.real for value in values], True)
        self.imag = _Column([value.imag for value in values], True)
        self.width = self.real.width + self.imag.width + 1

    def text(self, value: complex) -> str:
        imag = self.imag.bare(value.imag)
        return f"{self.real.text(value.real)}{'' if imag.startswith('-') else '+'}{imag}j"


def _edges(tensor: Tensor, count: int) -> Any:
    """Nested lists of the first and last `count` entries of each dimension, with `...` for those between."""
    if tensor.ndim == 0:
        return tensor.item()
    size = len(tensor)
    shown: Any = range(size) if size <= 2 * count else (*range(count), ..., *range(size - count, size))
    return [at if at is ... else _edges(tensor[at], count) for at in shown]


def _numbers(entries: Any) -> Iterator[Any]:
    if isinstance(entries, list):
        for entry in entries:
            yield from _numbers(entry)
    elif entries is not ...:
        yield entries


def _block(entries: Any, rank: int, indent: int, column: _Column | _ComplexColumn) -> str:
    """The text of nested lists whose first bracket stands `indent` characters into its line."""
    if rank == 0:
        return column.text(entries)
    if entries == [...]:
        return "[...]"
    if rank == 1:
        cells = [" ..." if entry is ... else column.text(entry) for entry in entries]
        per_line = max((_options["linewidth"] - indent) // (column.width + 2), 1)
        parts = [", ".join(cells[at : at + per_line]) for at in range(0, len(cells), per_line)]
    else:
        parts = ["..." if entry is ... else _block(entry, rank - 1, indent + 1, column) for entry in entries]
    separator = "," + "\n" * max(rank - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"


def _is_summarised(tensor: Tensor) -> bool:
    return bool(tensor.numel() > _options["threshold"])


def _values_text(tensor: Tensor, indent: int) -> str:
    if tensor.is_meta:
        return "..."
    if tensor.numel() == 0:
        return "[]"
    entries = _edges(tensor, _options["edgeitems"]) if _is_summarised(tensor) else tensor.tolist()
    values = list(_numbers(entries))
    column = _ComplexColumn(values) if tensor.is_complex() else _Column(values, tensor.is_floating_point())
    return _block(entries, tensor.ndim, indent, column)


def _notes(tensor: Tensor) -> Iterator[str]:
    """What the values do not show."""
    default = _C.get_default_dtype()
    blank = tensor.is_meta or tensor.numel() == 0
    if not tensor.is_cpu:
        yield f"device='{tensor.device}'"
    all_elided = _is_summarised(tensor) and _options["edgeitems"] == 0
    if tensor.is_meta or all_elided or (blank and tensor.ndim != 1):
        yield f"size={tuple(tensor.shape)}"
    implied = (default,) if blank else (default, default.to_complex(), dtypes.int64, dtypes.bool)
    if tensor.dtype not in implied:
        yield f"dtype={tensor.dtype}"


def _history(tensor: Tensor) -> list[str]:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a view whose base was written to where autograd could not follow
        return ["grad_fn=<Invalid>"]
    if node is not None:
        return [f"grad_fn=<{type(node).__name__}>"]
    return ["requires_grad=True"] if tensor.requires_grad else []


def tensor_text(tensor: Tensor) -> str:
    opening = "tensor(" if type(tensor) is Tensor else f"{type(tensor).__name__}("
    plain = _C.alias_as(tensor, Tensor)
    if _C.parts_of(plain):
        plain = upcalls.all_slices(plain)
        opening = opening if plain.ndim == tensor.ndim else "BatchedTensor("
    return with_notes(opening, plain, [*_notes(plain), *_history(tensor)])


def with_notes(opening: str, plain: Tensor, notes: list[str]) -> str:
    return closed_with(opening + _values_text(plain, len(opening)), len(opening), notes)


def closed_with(text: str, indent: int, notes: list[str], on_new_line: bool = False) -> str:
    # The last line of the values counts as two characters longer than it is.
    used = _options["linewidth"] if on_new_line else len(text.rpartition("\n")[2]) + 2
    for note in notes:
        if used + 2 + len(note) > _options["linewidth"]:
            text, used = f"{text},\n{' ' * indent}{note}", indent + len(note)
        else:
            text, used = f"{text}, {note}", used + 2 + len(note)
    return text + ")"
