"""`export`: captures a module, and makes its state the first inputs of the graph."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from penlight import nn
from penlight._core.pytree import tree_flatten, tree_map_only, tree_unflatten
from penlight._core.tensor import Tensor
from penlight._dynamo import OptimizedModule
from penlight._graph.aten_names import ATEN
from penlight._graph.axes import Axis, DynamicInt
from penlight._graph.capture import Captured, capture
from penlight._graph.graph import Graph
from penlight._graph.guards import CaptureError
from penlight._graph.names import Namespace
from penlight._graph.node import Node
from penlight._graph.symbols import RELATIONS, atom_of
from penlight._graph.traced import described
from penlight._graph.vocabulary import Vocabulary
from penlight.export._arguments import by_name, spread_out
from penlight.export.dynamic_shapes import AdditionalInputs, Dim, ShapesCollection, _DimHint
from penlight.export.exported_program import (
    ExportedProgram,
    ModuleCallEntry,
    ModuleCallSignature,
    ValueRanges,
)
from penlight.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
    argument_for,
)
from penlight.fx.graph_module import GraphModule
from penlight.utils import _pytree

_PREFIXES = {InputKind.PARAMETER: "p", InputKind.BUFFER: "b", InputKind.CONSTANT_TENSOR: "c"}


class UserError(RuntimeError):
    """The arguments of `export` are wrong, or ask for what the model cannot do."""


def register_dataclass(cls: type, *, serialized_type_name: str | None = None) -> None:
    """Lets a dataclass be an argument or a result. To be saved, it needs a `serialized_type_name`."""
    _pytree.register_dataclass(cls, serialized_type_name=serialized_type_name)


def export(
    mod: nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve_module_call_signature: tuple[str, ...] = (),
    prefer_deferred_runtime_asserts_over_guards: bool = False,
) -> ExportedProgram:
    """Runs `mod(*args, **kwargs)`, and gives what it did as a graph.

    Sizes are fixed, but for those in `dynamic_shapes`. The graph checks whatever else the model assumed.
    There is one way to capture, whatever `strict` is.
    """
    if not isinstance(mod, nn.Module):
        raise ValueError(f"export needs a Module, not a {type(mod).__name__}")
    if not isinstance(args, tuple) or not isinstance(kwargs, Mapping | None):
        raise UserError(
            f"export needs a tuple of arguments and a dict of keywords, not a {type(args).__name__}"
        )
    if preserve_module_call_signature:
        raise NotImplementedError("export does not support preserve_module_call_signature")
    mod, kwargs = mod._orig_mod if isinstance(mod, OptimizedModule) else mod, dict(kwargs or {})
    given = dynamic_shapes
    if isinstance(given, ShapesCollection | AdditionalInputs):
        dynamic_shapes = given.dynamic_shapes(mod, args, kwargs)
    values = spread_out(mod, args, kwargs)
    specs = spread_out(mod, args, kwargs, _specs_by_name(by_name(mod, args, kwargs), dynamic_shapes))
    order = [*list(values)[: len(args)], *kwargs]
    leaves = [leaf for name in order for leaf in _leaves(name, values[name], specs.get(name))]
    taken, inputs = Namespace(["self"]), []
    for path, value, spec in leaves:
        name = path if path == "input" and path not in taken.taken else taken.fresh(path)
        taken.taken.add(name)
        inputs.append((name, value, _axes(name, value, spec)))
    program, captured = exported(mod, args, kwargs, inputs, order, ATEN)
    if not prefer_deferred_runtime_asserts_over_guards:
        named = {
            spec.root.__name__
            for *_, specs in leaves
            for spec in tree_flatten(specs)[0]
            if isinstance(spec, Dim)
        }
        _hold_to_ranges(captured, named, program.range_constraints)
    if isinstance(given, AdditionalInputs):
        given.verify(program)
    return program


def _specs_by_name(arguments: Mapping[str, Any], shapes: Any) -> Mapping[str, Any]:
    if shapes is None or (isinstance(shapes, Mapping) and shapes.keys() <= arguments.keys()):
        return shapes or {}
    if isinstance(shapes, tuple | list) and len(shapes) == len(arguments):
        return dict(zip(arguments, shapes))
    raise UserError(f"dynamic_shapes must have an entry for each of {list(arguments)}, but is {shapes!r}")


def _leaves(name: str, value: Any, spec: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of an argument, with a name and with its part of `dynamic_shapes`."""
    children, structure = tree_flatten(value, is_leaf=lambda part: part is not value)
    if structure.is_leaf():
        if not isinstance(value, Tensor | int | float | str | None):
            raise ValueError(
                f"{name} is a {type(value).__name__}; export takes tensors, numbers, strings and None, in "
                "containers that are registered as pytrees"
            )
        yield name, value, spec
        return
    keys = list(value) if isinstance(value, Mapping) else getattr(value, "_fields", range(len(children)))
    keys = keys if len(keys) == len(children) else range(len(children))
    if spec is None or spec == Dim.STATIC:
        parts = [None] * len(children)
    elif isinstance(spec, Mapping) and isinstance(value, Mapping) and spec.keys() <= {*keys}:
        parts = [spec.get(key) for key in keys]
    else:
        parts = list(spec) if isinstance(spec, tuple | list) else structure.parts_of(spec) or []
    if len(parts) != len(children):
        raise UserError(f"dynamic_shapes must mirror {name}, which has {list(keys)}, but has {spec!r} for it")
    for key, child, part in zip(keys, children, parts):
        yield from _leaves(f"{name}_{key}".lower(), child, part)


def _axis(name: str, size: int, given: Any) -> Axis | None:
    if isinstance(given, Dim):
        return Axis(
            given.root.__name__, "declared", given.root.min, given.root.max, given.scale, given.offset
        )
    if isinstance(given, _DimHint) and given.kind != "STATIC":
        most = math.inf if given.max is None else given.max
        return Axis(name, "auto" if given.kind == "AUTO" else "declared", given.min or 0, most)
    if not (given is None or isinstance(given, _DimHint) or (type(given) is int and given == size)):
        raise UserError(
            f"{name} is {size}, so dynamic_shapes must give it that, None or a Dim, not {given!r}"
        )
    return None


def _axes(name: str, value: Any, spec: Any) -> dict[Any, Axis]:
    """By dimension, or under None for a number."""
    if not isinstance(value, Tensor):
        if type(value) is not int and spec is not None and spec != Dim.STATIC:
            raise UserError(f"{name} is a {type(value).__name__}, but only tensors and ints can be dynamic")
        return {None: axis} if spec is not None and (axis := _axis(name, value, spec)) else {}
    if isinstance(spec, tuple | list) and len(spec) == value.ndim:
        spec = dict(enumerate(spec))
    elif spec is None or spec == Dim.STATIC:
        spec = {}
    if not isinstance(spec, Mapping) or not all(
        type(dim) is int and -value.ndim <= dim < value.ndim for dim in spec
    ):
        raise UserError(
            f"{name} has {value.ndim} dimensions, which dynamic_shapes cannot describe as {spec!r}"
        )
    found = {
        dim % value.ndim: _axis(f"{name}_dim{dim % value.ndim}", value.shape[dim], spec[dim]) for dim in spec
    }
    return {dim: axis for dim, axis in found.items() if axis}


def _hold_to_ranges(captured: Captured, named: set[str], ranges: Mapping[str, ValueRanges]) -> None:
    """A Dim with a name promises every size in its range, so a branch within it is an error."""
    for guard in captured.guards:
        condition = guard.condition
        if (
            guard.kind in ("given", "precondition")
            or not {origin.name for origin in condition.origins} <= named
        ):
            continue
        atom = atom_of(condition.operands[0]) if condition.op in RELATIONS else None
        if atom is None or atom.text not in ranges or type(limit := condition.operands[1]) is not int:
            warnings.warn(
                f"the graph fails at sizes other than where {guard.text}\n{guard.line}", stacklevel=3
            )
            continue
        least, most = ranges[atom.text]
        sizes = (min(max(size, least, 2), most) for size in (limit - 1, limit, limit + 1))
        if guard.kind == "branch" and not all(RELATIONS[condition.op](size, limit) for size in sizes):
            raise UserError(
                f"the model takes this path only where {guard.text}, but {atom.text} is from "
                f"{least} to {most}; narrow that, or use Dim.DYNAMIC or cond()\n{guard.line}"
            )


def _branches(graph: Graph, attributes: Mapping[str, Any]) -> dict[str, GraphModule]:
    held = {node.target: attributes[node.target] for node in graph.find_nodes(op="get_attr")}
    return {
        name: GraphModule(_branches(branch, attributes), branch, name)
        for name, branch in held.items()
        if isinstance(branch, Graph)
    }


def exported(
    mod: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inputs: Sequence[tuple[str, Any, Mapping[Any, Axis]]],
    argument_names: list[str] | None,
    vocabulary: Vocabulary,
) -> tuple[ExportedProgram, Captured]:
    """`inputs` has the name, the value and the dynamic axes of each leaf of the arguments."""
    in_spec, out_specs = tree_flatten((args, kwargs))[1], []

    def call(*leaves: Any) -> list[Any]:
        given, keywords = tree_unflatten(leaves, in_spec)
        results, out_spec = tree_flatten(mod(*given, **keywords))
        out_specs.append(out_spec)
        if out_spec != out_specs[0]:
            raise CaptureError("the structure of the model's result differs from one call to the next")
        return results

    leaves = [DynamicInt(value, axes[None]) if None in axes else value for _, value, axes in inputs]
    varying = [each for each, leaf in zip(inputs, leaves) if isinstance(leaf, Tensor | DynamicInt)]
    names, axes = [name for name, *_ in varying], [axes for *_, axes in varying]
    captured = capture(
        call, leaves, owner=mod, names=names, axes=axes, purpose="export", vocabulary=vocabulary
    )

    graph, specs, copies = Graph(), [], {}
    reads = {node.target: node for node in captured.graph.find_nodes(op="get_attr")}
    state: dict[str, Tensor] = {}
    constants: dict[str, Tensor] = {}
    for kind, name, tensor, is_kept in _state_of(mod, captured):
        node = graph.placeholder(f"{_PREFIXES[kind]}_{name}".lower())
        node.target, node.meta["val"] = node.name, described(tensor.shape, tensor.dtype, tensor.device)
        specs.append(
            InputSpec(kind, TensorArgument(node.name), name, is_kept if kind is InputKind.BUFFER else None)
        )
        (state if is_kept else constants)[name] = tensor
        if name in reads:
            copies[reads[name]] = node
    placeholders = iter(captured.graph.find_nodes(op="placeholder"))
    for (name, *_), leaf in zip(inputs, leaves):
        node = graph.placeholder(name)
        node.name = name if name == "input" else node.name  # as in PyTorch, though Python has that name
        node.target, node.meta["val"] = node.name, leaf
        if isinstance(leaf, Tensor | DynamicInt):
            copies[source := next(placeholders)] = node
            node.meta["val"] = source.meta["val"]
        value = node.meta["val"]
        is_constant = type(value) in (int, float, bool, str, type(None))
        specs.append(
            InputSpec(
                InputKind.USER_INPUT,
                ConstantArgument(node.name, value) if is_constant else argument_for(node.name, value),
                None,
            )
        )
    outputs: list[Any] = [
        (OutputKind.USER_OUTPUT, None, result) for result in graph.graph_copy(captured.graph, copies)
    ]
    if vocabulary.functional:
        outputs = [*_mutations(graph, specs), *outputs]
    graph.output(tuple(result for *_, result in outputs))
    for each in (graph, *captured.graphs()):
        for node in each.nodes:
            node.meta = {key: node.meta[key] for key in ("val", "stack_trace") if key in node.meta}
    results = [
        OutputSpec(
            kind,
            argument_for(result.name, result.meta["val"])
            if isinstance(result, Node)
            else ConstantArgument("", result),
            target,
        )
        for kind, target, result in outputs
    ]
    declared = {axis.name: axis for *_, axes in inputs for axis in axes.values()}
    ranges = {name: ValueRanges(declared[name].min, declared[name].max) for name in captured.roots}
    calls = [ModuleCallEntry("", ModuleCallSignature([], [], in_spec, out_specs[0], argument_names))]
    example = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
    signature, root = ExportGraphSignature(specs, results), _branches(captured.graph, captured.attributes)
    return ExportedProgram(root, graph, signature, state, ranges, calls, example, constants), captured


def _state_of(mod: nn.Module, captured: Captured) -> Iterator[tuple[InputKind, str, Tensor, bool]]:
    """The kind, path and value of each tensor, and whether it is in the state dict."""
    parameters, buffers = (
        dict(mod.named_parameters(remove_duplicate=False)),
        dict(mod.named_buffers(remove_duplicate=False)),
    )
    for name, tensor in parameters.items():
        yield InputKind.PARAMETER, name, tensor, True
    for name, buffer in buffers.items():
        path, _, last = name.rpartition(".")
        yield InputKind.BUFFER, name, buffer, last not in mod.get_submodule(path)._non_persistent_buffers_set
    for name, held in captured.attributes.items():
        if isinstance(held, Tensor) and name not in parameters and name not in buffers:
            yield InputKind.CONSTANT_TENSOR, name, held.detach(), False


def _mutations(graph: Graph, specs: Sequence[InputSpec]) -> list[tuple[OutputKind, str | None, Node]]:
    """Takes out the final writes, which are all that a functional graph has, and gives them as outputs."""
    by_name = {spec.arg.name: spec for spec in specs}
    kinds = {
        InputKind.USER_INPUT: OutputKind.USER_INPUT_MUTATION,
        InputKind.PARAMETER: OutputKind.PARAMETER_MUTATION,
    }
    found = []
    for node in graph.nodes:
        if getattr(node.target, "_opname", "") == "copy_":
            target, value = node.args
            graph.erase_node(node)
            spec = by_name[target.name if target.op == "placeholder" else target.args[0].name]
            found.append(
                (kinds.get(spec.kind, OutputKind.BUFFER_MUTATION), spec.target or spec.arg.name, value)
            )
    return found
