"""The module that an exported program gives. It checks its arguments, and runs the flat graph."""

from __future__ import annotations

import copy
import inspect
import math
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from penlight import nn
from penlight._aten.table import aten
from penlight._core.pytree import tree_leaves, tree_unflatten
from penlight._core.tensor import Tensor
from penlight._core.value_types import is_expected
from penlight._graph.axes import Axis
from penlight._graph.codegen import CodeGen, PythonCode
from penlight._graph.graph import Graph
from penlight._graph.names import is_identifier
from penlight._graph.replay import Replay
from penlight._graph.symbols import SymInt
from penlight.export._conditions import holds_for
from penlight.export.graph_signature import ConstantArgument, InputKind, OutputKind
from penlight.fx.graph_module import GraphModule

if TYPE_CHECKING:
    from penlight.export.exported_program import ExportedProgram, ModuleCallSignature

_UNENFORCED_LEAST = 2  # PyTorch gives most dynamic sizes this least value, and yet accepts 0 and 1


class Linear(NamedTuple):
    """An input's size: `scale * name + offset`, where `name` lies from `least` to `most`."""

    name: str
    scale: int
    offset: int
    least: float
    most: float


def linear(size: SymInt, ranges: Any) -> Linear:
    terms = {atoms: factor for atoms, factor in size.terms.items() if atoms}
    (atoms, scale), *others = terms.items()
    if others or len(atoms) > 1 or scale < 1 or atoms[0].op == "Stored":
        raise RuntimeError(f"an input's size must be linear in one symbol, but is {size}")
    least, most = ranges.get(atoms[0].text, (-math.inf, math.inf))
    return Linear(atoms[0].text, scale, size.terms.get((), 0), least, most)


class _Expected(NamedTuple):
    """Of one input. `sizes` has ints and Linears, and is None for a constant."""

    name: str
    value: Any  # a tensor's dtype, `int` for a dynamic number, or the constant
    sizes: Sequence[Any] | None

    def axes(self) -> dict[Any, Axis]:
        """To capture the module again."""
        return {
            None if self.value is int else dim: Axis(
                size.name, "free", int(max(size.least, 0)), size.most, size.scale, size.offset
            )
            for dim, size in enumerate(self.sizes or ())
            if isinstance(size, Linear)
        }


def _require(condition: Any, name: str, what: str, found: Any) -> None:
    if not is_expected(condition):
        raise AssertionError(f"Guard failed: the program was exported for {name}{what}, but got {found}")


class _FlatCodeGen(CodeGen):
    """Lets an interpreter of the graph take and give what the module does."""

    def __init__(self, call: ModuleCallSignature) -> None:
        self.call = call

    def process_inputs(self, *args: Any) -> Any:
        return tree_leaves(args)

    def process_outputs(self, outputs: Any) -> Any:
        return tree_unflatten(outputs, self.call.out_spec)


def _attach(root: nn.Module, path: str, tensor: Tensor, persistent: bool) -> None:
    *parents, name = path.split(".")
    for step in parents:
        if step not in root._modules:
            root.add_module(step, nn.Module())
        root = root.get_submodule(step)
    if isinstance(tensor, nn.Parameter):
        root.register_parameter(name, tensor)
    else:
        root.register_buffer(name, tensor, persistent)


def _fetcher(paths: Sequence[str]) -> Callable[[nn.Module], tuple[Any, ...]]:
    if len(paths) > 1:
        return attrgetter(*paths)
    return lambda root: tuple(attrgetter(path)(root) for path in paths)


class ExportedModule(GraphModule):
    """Its graph has a placeholder for each leaf of the arguments, and gives the leaves of the result."""

    _call: ModuleCallSignature
    _expected: list[_Expected]
    _conditions: list[str]

    @staticmethod
    def of(program: ExportedProgram, check_guards: bool) -> ExportedModule:
        module, graph, signature = ExportedModule({}, Graph()), Graph(), program.graph_signature
        module._call, module._expected = program._call, []
        module._conditions = program._guards_code if check_guards else []
        pairs = list(zip(signature.input_specs, program.graph.find_nodes(op="placeholder")))
        copies: dict[Any, Any] = {}
        for spec, node in pairs:
            if spec.kind is InputKind.USER_INPUT:
                copies[node] = graph.node_copy(node)
                module._expected.append(_expected_of(node, spec.arg, program.range_constraints))
        mutated = [spec.target for spec in signature.output_specs if spec.kind is not OutputKind.USER_OUTPUT]
        for spec, node in pairs:
            if spec.target is not None:
                _attach(module, spec.target, program._held(spec.target), spec.target in program.state_dict)
                copies[node] = graph.get_attr(spec.target) if node.users or spec.target in mutated else None
                if copies[node] is not None:
                    copies[node].meta = dict(node.meta)
        for name, branch in program.graph_module.named_children():
            module.add_module(name, copy.deepcopy(branch))
        results: list[Any] = []
        for output, value in zip(signature.output_specs, graph.graph_copy(program.graph, copies)):
            if output.kind is OutputKind.USER_OUTPUT:
                results.append(value)
                continue
            is_input = output.kind is OutputKind.USER_INPUT_MUTATION
            target = next(
                copies[node]
                for its, node in pairs
                if output.target == (node.name if is_input else its.target)
            )
            if not is_input:
                target, value = (
                    graph.call_function(aten.detach.default, (each,)) for each in (target, value)
                )
            graph.call_function(aten.copy_.default, (target, value))
        graph.output(tuple(results))
        graph._codegen = _FlatCodeGen(program._call)
        module.graph = graph
        return module

    def recompile(self) -> PythonCode:
        code = super().recompile()
        flat_forward, replay = type(self).forward, Replay(self.graph)
        fetch_states = _fetcher([node.target for node in self.graph.nodes if node.op == "get_attr"])

        def forward(self: ExportedModule, *args: Any, **kwargs: Any) -> Any:
            inputs = self._checked(args, kwargs)
            outputs = replay(fetch_states(self), inputs, partial(flat_forward, self, *inputs))
            return tree_unflatten(outputs, self._call.out_spec)

        names = ["self", *(self._call.forward_arg_names or ())] if "_call" in vars(self) else []
        if names[1:] and all(map(is_identifier, names)) and len({*names}) == len(names):
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            forward.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])  # type: ignore[attr-defined]
        type(self).forward = forward
        return code

    def _checked(self, args: Any, kwargs: Any) -> list[Any]:
        """The leaves of the arguments, if they are such as the program was exported for."""
        try:
            inputs = self._call.in_spec.flatten_up_to((args, kwargs))
        except ValueError:
            found = tree_unflatten(["*"] * self._call.in_spec.num_leaves, self._call.in_spec)
            raise ValueError(f"the program was exported for args and kwargs of the form {found}") from None
        roots: dict[str, Any] = {}
        given: Any
        for (name, value, sizes), given in zip(self._expected, inputs):
            if sizes is None:
                is_alike = not isinstance(given, Tensor) and (
                    given == value or (given != given and value != value)
                )
                _require(is_alike, name, f" == {value!r}", given)
                continue
            if not issubclass(given.__class__, int if value is int else Tensor):
                raise ValueError(
                    f"the program takes a tensor or a number as {name}, but got a {type(given).__name__}"
                )
            if value is not int and given.dtype is not value:
                raise RuntimeError(f"the program was exported for {name} of {value}, but got {given.dtype}")
            shape = (given,) if value is int else given.shape
            if shape.__class__ is not tuple and len(shape) != len(sizes):
                _require(False, name, f" of {len(sizes)} dimensions", tuple(shape))
            for dim, (size, actual) in enumerate(zip(sizes, shape)):
                if type(size) is not int or type(actual) is not int or size != actual:
                    _check_size(name if value is int else f"{name}.size({dim})", size, actual, roots)
        for condition in self._conditions:
            _require(
                holds_for(condition, self._call.forward_arg_names or (), args, kwargs, inputs),
                condition,
                "",
                "other sizes",
            )
        return inputs

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError(
            "an exported module cannot be pickled; give its program to torch.export.save"
        )

    def train(self, mode: bool = True) -> NoReturn:
        raise NotImplementedError("an exported module stays in the mode that its model was exported in")


def _check_size(name: str, size: Any, actual: Any, roots: dict[str, Any]) -> None:
    if type(size) is int:
        return _require(actual == size, name, f" == {size}", actual)
    root = (actual - size.offset) // size.scale
    known = roots.setdefault(size.name, root)
    least = size.least if size.least > _UNENFORCED_LEAST else min(size.least, 0)
    if not (
        is_expected(known * size.scale + size.offset == actual)
        and is_expected((least <= root) & (root <= size.most))
    ):
        formula = f"{size.scale}*" * (size.scale != 1) + size.name + f" + {size.offset}" * bool(size.offset)
        limits = f"from {size.least} to {size.most}" if known is root else known
        _require(False, name, f" == {formula}, where {size.name} is {limits}", actual)
    return None


def _expected_of(node: Any, argument: Any, ranges: Any) -> _Expected:
    value = argument.value if isinstance(argument, ConstantArgument) else node.meta["val"]
    if not isinstance(value, Tensor | SymInt):
        return _Expected(node.name, value, None)
    sizes = value.shape if isinstance(value, Tensor) else (value,)
    forms = [linear(size, ranges) if isinstance(size, SymInt) else size for size in sizes]
    return _Expected(node.name, value.dtype if isinstance(value, Tensor) else int, forms)
