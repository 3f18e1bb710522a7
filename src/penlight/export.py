"""`Dim`, which names dynamic sizes for `penlight.onnx.export`. The rest of `torch.export` is not provided."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from penlight._names.discovery import submodule


@dataclass(frozen=True)
class _DimHint:
    """An axis with no name of its own."""

    kind: Literal["AUTO", "DYNAMIC", "STATIC"]
    min: int | None = None
    max: int | None = None

    def __call__(self, min: int | None = None, max: int | None = None) -> _DimHint:
        """The same, within limits."""
        _check_limits(min or 0, math.inf if max is None else max)
        return _DimHint(self.kind, min, max)

    def __repr__(self) -> str:
        return f"Dim.{self.kind}"


def _check_limits(least: float, most: float) -> None:
    if not 0 <= least < most:
        raise AssertionError(f"a dynamic size needs 0 <= min < max, but got {least} and {most}")


class Dim:
    """A size that may differ from the example's, from `min` to `max`. Axes with one name have one size.

    `Dim.DYNAMIC` is such a size with no name. `Dim.AUTO` becomes static if the model needs it to.
    """

    AUTO: ClassVar[_DimHint] = _DimHint("AUTO")
    DYNAMIC: ClassVar[_DimHint] = _DimHint("DYNAMIC")
    STATIC: ClassVar[_DimHint] = _DimHint("STATIC")

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise AssertionError(f"a Dim's name must be an identifier, not {name!r}")
        self.__name__, self.min, self.max = name, min or 0, math.inf if max is None else max
        self.root, self.scale, self.offset = self, 1, 0
        _check_limits(self.min, self.max)

    def _derived(self, scale: Any, offset: Any) -> Dim:
        if type(scale) is not int or type(offset) is not int or scale < 1:
            raise NotImplementedError("a Dim can only be multiplied by a positive integer and shifted by one")
        derived = Dim(self.root.__name__)
        derived.root, derived.scale, derived.offset = (
            self.root,
            self.scale * scale,
            self.offset * scale + offset,
        )
        derived.min, derived.max = self.min * scale + offset, self.max * scale + offset
        product = f"{derived.scale}*" * (derived.scale > 1) + self.root.__name__
        derived.__name__ = product + f" {'+-'[derived.offset < 0]} {abs(derived.offset)}" * bool(
            derived.offset
        )
        return derived

    def __add__(self, other: int) -> Dim:
        return self._derived(1, other)

    def __sub__(self, other: int) -> Dim:
        return self._derived(1, -other if type(other) is int else other)

    def __mul__(self, other: int) -> Dim:
        return self._derived(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        if self.root is not self:
            return self.__name__
        return f"Dim({self.__name__!r}, min={self.min}" + (
            f", max={self.max})" if self.max < math.inf else ")"
        )


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A Dim for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
