"""Which ops a graph keeps whole, and under what names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from penlight._dispatch.registry import Function, Op


class Call(NamedTuple):
    """What a node is to say. Its arguments still hold tensors and symbols."""

    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Vocabulary:
    """`spell(op, args, kwargs, in_place)` gives the node for a call, or None to have it taken apart.

    That is done by `definitions`, which are keyed by an op's unique name and may return NotImplemented, and
    otherwise by the op's own definition. A primitive that neither covers is kept under its own name.

    A `functional` graph has no writes: each makes a new value, which every view of the tensor then sees.
    If the vocabulary `stores_state`, a number read from a weight is a constant. `decompositions` has
    functions that stand in for targets. They get the node's arguments, and may return NotImplemented.
    """

    spell: Callable[[Op, tuple[Any, ...], dict[str, Any], bool], Call | None]
    definitions: Mapping[str, Function] = field(default_factory=dict)
    functional: bool = False
    stores_state: bool = False
    decompositions: Mapping[Any, Function] = field(default_factory=dict)
