"""The graph's inputs: their names, and which of their sizes are dynamic."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from penlight import Tensor
from penlight.export.dynamic_shapes import Dim, _DimHint
from penlight.onnx._graph import Value
from penlight.onnx._guards import Guards, Origin
from penlight.onnx._symbols import Atom
from penlight.onnx._trees import Path, walk


@dataclass
class Input:
    path: Path  # from the name of the model's parameter on
    example: Tensor
    name: str
    axes: dict[int, Any] = field(default_factory=dict)  # a name, a Dim or a hint for each dynamic axis


def bind(
    forward: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The arguments under their parameters' names and in their order, and which were given by position."""
    try:
        signature = inspect.signature(forward)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *args, **kwargs: None)
    named: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}_{at}": item for at, item in enumerate(value)}
        else:
            named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named, list(named)[: len(args)]


def chosen_names(what: str, defaults: Sequence[str], given: Sequence[str] | None) -> list[str]:
    """`given`, and the defaults for the rest."""
    if given is None:
        return list(defaults)
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given):
        raise TypeError(f"{what} must be a list of names, but got {given!r}")
    if len(given) > len(defaults):
        raise RuntimeError(
            f"{what} has {len(given)} names, but there are only {len(defaults)} tensors: {defaults}"
        )
    return [*given, *defaults[len(given) :]]


def find_inputs(named: Mapping[str, Any], names: Sequence[str] | None) -> list[Input]:
    found = [(path, leaf) for path, leaf in walk(named) if isinstance(leaf, Tensor)]
    defaults = ["_".join(map(str, path)) for path, _ in found]
    chosen = chosen_names("input_names", defaults, names)
    if sorted(chosen) == sorted(defaults):  # the parameters' own names cannot mean other parameters
        return [Input(*found[defaults.index(name)], name) for name in chosen]
    return [Input(path, tensor, name) for (path, tensor), name in zip(found, chosen)]


def axes_of(name: str, rank: int, axes: Any) -> dict[int, Any]:
    """One entry of `dynamic_axes`, or of `dynamic_shapes` once it is a dict."""
    if not isinstance(axes, Mapping):
        axes = {axis: f"{name}_dynamic_axes_{count}" for count, axis in enumerate(axes, 1)}
    for axis in axes:
        if type(axis) is not int or not -rank <= axis < rank:
            raise ValueError(f"{name} has {rank} dimensions, so {axis!r} cannot be a dynamic axis of it")
    return {axis % rank: size for axis, size in axes.items()}


def _entry(shapes: Any, path: Path, container: Any) -> Any:
    """What `dynamic_shapes` says of the tensor at `path`."""
    for key in path:
        if shapes is None or shapes == Dim.STATIC:
            return None
        keys = list(container) if isinstance(container, Mapping) else getattr(container, "_fields", None)
        if isinstance(container, list | tuple) and keys is None:
            keys = range(len(container))
        keys = list(vars(container) if keys is None else keys)
        if isinstance(shapes, Mapping) and set(shapes) <= set(keys):
            shapes = shapes.get(key)
        elif isinstance(shapes, list | tuple) and len(shapes) == len(keys):
            shapes = shapes[keys.index(key)]
        else:
            raise ValueError(
                f"dynamic_shapes must mirror the arguments, but has {shapes!r} where they have {keys}"
            )
        container = (
            getattr(container, key)
            if isinstance(key, str) and not isinstance(container, Mapping)
            else container[key]
        )
    return None if shapes == Dim.STATIC else shapes


def apply_dynamic_shapes(inputs: Sequence[Input], named: Mapping[str, Any], shapes: Any) -> None:
    for path, leaf in walk(named):
        if not isinstance(leaf, Tensor) and isinstance(_entry(shapes, path, named), Dim | _DimHint | str):
            raise NotImplementedError(f"the number {path[0]} cannot be dynamic; pass it as a tensor")
    for input in inputs:
        axes, rank = _entry(shapes, input.path, named) or {}, input.example.ndim
        if not isinstance(axes, Mapping):
            if not isinstance(axes, list | tuple) or len(axes) != rank:
                raise ValueError(
                    f"dynamic_shapes needs a dict of axes or {rank} entries for {input.name}, not {axes!r}"
                )
            axes = dict(enumerate(axes))
        for axis, size in axes_of(input.name, rank, axes).items():
            if type(size) is int and size != input.example.shape[axis]:
                raise ValueError(
                    f"dynamic_shapes fixes axis {axis} of {input.name} at {size}, unlike the example"
                )
            if size is not None and type(size) is not int and getattr(size, "kind", None) != "STATIC":
                input.axes[axis] = size


class Sizes:
    """The symbols of one trace. The axes named in `static` get none."""

    def __init__(self, guards: Guards, static: set[str]) -> None:
        self._guards, self._static = guards, static
        self._known: dict[str, Any] = {}
        self._sources: dict[str, Value] = {}  # the input that each is measured on

    def value(self, input: Input) -> Value:
        value = Value(input.name, input.example.dtype, tuple(input.example.shape))
        sizes = [
            self._size(value, axis, input.axes[axis]) if axis in input.axes else size
            for axis, size in enumerate(value.shape)
        ]
        value.shape = tuple(sizes)
        return value

    def _size(self, value: Value, axis: int, given: Any) -> Any:
        actual, scale, offset, limits = value.shape[axis], 1, 0, given
        if isinstance(given, Dim):
            name, scale, offset, limits = given.root.__name__, given.scale, given.offset, given.root
        elif isinstance(given, _DimHint):
            name = f"{value.name}_dim{axis}"
        elif isinstance(given, str) and given:
            name = given
            # One label may be on unrelated axes, such as an image's height and width.
            if name in self._known and (self._known[name].hint != actual or self._sources[name] is value):
                name = f"{given}_{value.name}_dim{axis}"
        else:
            raise TypeError(f"axis {axis} of {value.name} must be given a Dim or a name, not {given!r}")
        if name in self._static:
            return actual
        (root, rest), known = divmod(actual - offset, scale), self._known.get(name)
        least, most = getattr(limits, "min", None) or 0, getattr(limits, "max", None) or math.inf
        if rest or not least <= root <= most or (known is not None and known.hint != root):
            raise ValueError(
                f"axis {axis} of {value.name} has the size {actual}, which contradicts {given!r}"
                + (f", where {name} is {known}" if known is not None else "")
            )
        if known is None:
            origins = frozenset(
                [Origin("auto" if getattr(given, "kind", "") == "AUTO" else "declared", name, self._guards)]
            )
            bounds = max(least, min(root, 1)), most
            measured = Atom(name, "Shape", (value, axis), root, bounds, origins)
            if (scale, offset) != (1, 0):
                whole = Atom(
                    f"{name}#whole", "Shape", (value, axis), actual, (offset, math.inf), origins
                ).symbol()
                measured = Atom(name, "FloorDiv", (whole - offset, scale), root, bounds, origins)
            known = self._known[name] = measured.symbol()
            self._sources[name] = value
        return known * scale + offset
