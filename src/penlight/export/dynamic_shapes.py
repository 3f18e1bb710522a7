"""Ways to say which sizes of an export's inputs are dynamic."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from penlight._core.pytree import tree_flatten, tree_map, tree_unflatten
from penlight._core.tensor import Tensor
from penlight.export._arguments import by_name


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


class ShapesCollection:
    """`dynamic_shapes` by tensor, for arguments that are hard to mirror: `shapes[x] = {0: dim}`."""

    def __init__(self) -> None:
        self._shapes: dict[int, tuple[Tensor, Any]] = {}

    def __setitem__(self, t: Tensor, shape: Any) -> None:
        if not isinstance(t, Tensor):
            raise AssertionError(f"only a tensor can be given a shape, not a {type(t).__name__}")
        if self._shapes.setdefault(id(t), (t, shape))[1] != shape:
            raise AssertionError(f"this tensor has the shape {self[t]} already")

    def __getitem__(self, t: Tensor) -> Any:
        return self._shapes.setdefault(id(t), (t, {}))[1]

    def __len__(self) -> int:
        return len(self._shapes)

    def dynamic_shapes(self, m: Any, args: Any, kwargs: Any = None) -> dict[str, Any]:
        """The same in the form that mirrors the arguments."""
        named = by_name(m, args, kwargs or {})
        if not self._shapes.keys() <= {id(leaf) for leaf in tree_flatten(named)[0]}:
            raise ValueError("a tensor that was given a shape is not among the arguments")
        return _mirrored(lambda leaf: self._shapes.get(id(leaf), (leaf, None))[1], named)


class AdditionalInputs:
    """`dynamic_shapes` by example: the sizes and ints in which the examples differ are dynamic."""

    def __init__(self) -> None:
        self._examples: list[tuple[Any, dict[str, Any]]] = []

    def add(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        if type(args) is not tuple or not isinstance(kwargs, dict | None):
            raise AssertionError("an example is a tuple of arguments, and perhaps a dict of keywords")
        self._examples.append((args, kwargs or {}))

    def dynamic_shapes(self, m: Any, args: Any, kwargs: Any = None) -> dict[str, Any]:
        """The same in the form that mirrors the arguments."""

        specs: list[Any] = []

        def note(first: Any, *others: Any) -> Any:
            if isinstance(first, Tensor):
                sizes = zip(first.shape, *(other.shape for other in others), strict=True)
                specs.append([Dim.DYNAMIC if len({*alike}) > 1 else None for alike in sizes])
            else:
                specs.append(Dim.DYNAMIC if type(first) is int and {*others} - {first} else None)
            return first

        examples = [by_name(m, *each) for each in ((args, kwargs or {}), *self._examples)]
        tree_map(note, *examples)
        return _mirrored(lambda _: specs.pop(0), examples[0])

    def verify(self, ep: Any) -> None:
        """Raises unless the program takes each example."""
        for args, kwargs in self._examples:
            ep.module()._checked(args, kwargs)


def _mirrored(function: Any, tree: Any) -> Any:
    """`tree_map`, but a container other than a dict becomes a list, since its class may insist on tensors."""
    leaves, structure = tree_flatten(tree, is_leaf=lambda part: part is not tree)
    if structure.is_leaf():
        return function(tree)
    children = [_mirrored(function, child) for child in leaves]
    return tree_unflatten(children, structure) if type(tree) is dict else children
