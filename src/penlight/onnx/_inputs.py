"""The graph's inputs: their names, and which of their sizes are dynamic."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from penlight import Tensor
from penlight._graph.axes import Axis
from penlight.export._arguments import by_name, spread_out
from penlight.export.dynamic_shapes import AdditionalInputs, Dim, ShapesCollection, _DimHint
from penlight.onnx._trees import Path, walk


@dataclass
class Input:
    path: Path  # from the name of the model's parameter on
    example: Tensor
    name: str
    axes: dict[int, Any] = field(default_factory=dict)  # a name, a Dim or a hint for each dynamic axis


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


def shapes_for_each(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any) -> Any:
    """`dynamic_shapes` with an entry for each argument, where `torch.export` has one for all of `*args`."""
    grouped, spread = by_name(model, args, kwargs), spread_out(model, args, kwargs)
    if isinstance(shapes, ShapesCollection | AdditionalInputs):
        return spread_out(model, args, kwargs, shapes.dynamic_shapes(model, args, kwargs))
    if isinstance(shapes, list | tuple) and len(shapes) == len(grouped):
        named = dict(zip(grouped, shapes))
    elif isinstance(shapes, Mapping) and shapes.keys() <= grouped.keys():
        named = dict(shapes)
    else:
        return shapes

    def mirrors(part: Any, value: Any) -> bool:
        if isinstance(value, Tensor) or part is None:
            return isinstance(part, Mapping | list | tuple | None)
        if isinstance(value, list | tuple):
            return (
                isinstance(part, list | tuple) and len(part) == len(value) and all(map(mirrors, part, value))
            )
        return not isinstance(value, dict) or (isinstance(part, Mapping) and part.keys() <= value.keys())

    groups = [name for name in named if name not in spread]
    is_grouped = groups and all(mirrors(named[name], grouped[name]) for name in groups)
    return spread_out(model, args, kwargs, named) if is_grouped else shapes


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


def dynamic_axes_of(inputs: Sequence[Input], static: set[str]) -> list[dict[int, Axis]]:
    """Those of each input, but for the ones named in `static`."""
    labelled: dict[str, tuple[Input, int]] = {}  # where each label is first

    def axis_for(input: Input, dim: int, given: Any) -> Axis:
        if isinstance(given, Dim):
            return Axis(
                given.root.__name__, "declared", given.root.min, given.root.max, given.scale, given.offset
            )
        if isinstance(given, _DimHint):
            kind: Any = "auto" if given.kind == "AUTO" else "declared"
            return Axis(f"{input.name}_dim{dim}", kind, given.min or 0, given.max or math.inf)
        if isinstance(given, Axis):
            return given
        if not (isinstance(given, str) and given):
            raise TypeError(f"axis {dim} of {input.name} must be given a Dim or a name, not {given!r}")
        # One label may be on unrelated axes, such as an image's height and width.
        first, at = labelled.setdefault(given, (input, dim))
        is_tied = at == dim if first is input else first.example.shape[at] == input.example.shape[dim]
        return Axis(given if is_tied else f"{given}_{input.name}_dim{dim}", "declared")

    found = [{dim: axis_for(input, dim, input.axes[dim]) for dim in sorted(input.axes)} for input in inputs]
    return [{dim: axis for dim, axis in axes.items() if axis.name not in static} for axes in found]
