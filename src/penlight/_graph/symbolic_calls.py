"""Keeps a size dynamic through `len`, `min`, `max`, `math.sqrt` and `math.pow`, which take its plain value.

Python has no hook for these, and `builtins` and `math` belong to the whole process. So when one of them has
cost a guard, the program is recorded again with a version that knows symbols bound in the calling module.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import ModuleType
from typing import Any, NamedTuple

from penlight._graph.guards import Caller
from penlight._graph.symbols import maximum, minimum, origins_of, sym_sqrt
from penlight._graph.traced import Traced


def _len(value: Any, /) -> Any:
    return value.shape[0] if isinstance(value, Traced) and value.ndim else len(value)


def _extreme(plain: Callable[..., Any], symbolic: Callable[..., Any], *given: Any, **options: Any) -> Any:
    if options or not given:
        return plain(*given, **options)
    numbers = given if given[1:] else tuple(given[0])
    # Of an int and a float, the sizes would decide the result's type.
    if origins_of(*numbers) and {number.__class__ for number in numbers} in ({int}, {float}):
        return reduce(symbolic, numbers)
    return plain(numbers)


def _pow(base: Any, exponent: Any, /) -> Any:
    return (base * 1.0) ** exponent if origins_of(base, exponent) else math.pow(base, exponent)


_math = ModuleType("math")
vars(_math).update(vars(math), sqrt=sym_sqrt, pow=_pow)

# By the kind of guard that it makes: each original, and its symbolic version.
_VERSIONS: dict[str, list[tuple[Any, Any]]] = {
    "branch": [(min, partial(_extreme, min, minimum)), (max, partial(_extreme, max, maximum))],
    "fixed": [(len, _len), (math.sqrt, sym_sqrt), (math.pow, _pow), (math, _math)],
}


class Binding(NamedTuple):
    module: dict[str, Any]
    name: str
    version: Any


def bindings_for(callers: Iterable[Caller]) -> dict[tuple[int, str], Binding]:
    """Those that may spare the guards which the callers made."""
    return {
        (id(module), name): Binding(module, name, version)
        for module, names, kind in callers
        for name in names
        for original, version in _VERSIONS.get(kind, ())
        if module.get(name, vars(builtins).get(name)) is original
    }


@contextmanager
def bound(bindings: Iterable[Binding]) -> Iterator[None]:
    # Another thread's capture may have made a binding, and will undo it.
    made = [(each, each.module.get(each.name)) for each in bindings]
    made = [(each, before) for each, before in made if before is not each.version]
    try:
        for (module, name, version), _ in made:
            module[name] = version
        yield
    finally:
        for (module, name, _), before in made:
            module.pop(name, None) if before is None else module.update({name: before})
