"""An exported program: a graph that takes the model's state as inputs, and that state."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from penlight._core.pytree import TreeSpec
from penlight._core.tensor import Tensor
from penlight._graph.graph import Graph
from penlight._graph.verifier import verify
from penlight.export._module import ExportedModule
from penlight.export.graph_signature import ExportGraphSignature, InputKind
from penlight.fx.graph_module import GraphModule


class ValueRanges(NamedTuple):
    """The least and the most that a size can be."""

    lower: float
    upper: float

    def __repr__(self) -> str:
        return f"VR[{self.lower}, {self.upper}]".replace(str(math.inf), "int_oo")


class CallSpec(NamedTuple):
    """The structures of the pair of args and kwargs, and of the result."""

    in_spec: TreeSpec
    out_spec: TreeSpec


@dataclass
class ModuleCallSignature:
    inputs: list[Any]
    outputs: list[Any]
    in_spec: TreeSpec
    out_spec: TreeSpec
    forward_arg_names: list[str] | None = None


@dataclass
class ModuleCallEntry:
    fqn: str
    signature: ModuleCallSignature | None = None


class ExportedProgram:
    """What `export` and `load` give. `module()` makes something to call.

    `state_dict` has the parameters and the persistent buffers, and `constants` the other tensors.
    `range_constraints` has the limits of each dynamic size, by its name.
    """

    def __init__(
        self,
        root: Any,
        graph: Graph,
        graph_signature: ExportGraphSignature,
        state_dict: dict[str, Tensor],
        range_constraints: dict[str, ValueRanges],
        module_call_graph: list[ModuleCallEntry],
        example_inputs: tuple[tuple[Any, ...], dict[str, Any]] | None = None,
        constants: dict[str, Tensor] | None = None,
    ) -> None:
        self.graph_module, self.graph_signature = GraphModule(root, graph), graph_signature
        self.state_dict, self.constants = state_dict, constants or {}
        self.range_constraints, self.module_call_graph = range_constraints, module_call_graph
        self.example_inputs = example_inputs
        self.dialect = "TRAINING"  # or "ATEN", once no op writes
        self._guards_code: list[str] = []  # the conditions on inputs that a file of PyTorch's has
        self.validate()

    @property
    def graph(self) -> Graph:
        return self.graph_module.graph

    @property
    def tensor_constants(self) -> dict[str, Tensor]:
        return self.constants

    @property
    def _call(self) -> ModuleCallSignature:
        return self.module_call_graph[0].signature  # type: ignore[return-value]

    @property
    def call_spec(self) -> CallSpec:
        return CallSpec(self._call.in_spec, self._call.out_spec)

    def _held(self, name: Any) -> Tensor:
        return self.state_dict[name] if name in self.state_dict else self.constants[name]

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self._held(name)) for name in self.graph_signature.parameters)

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self._held(name)) for name in self.graph_signature.buffers)

    def parameters(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers())

    def validate(self) -> None:
        """Raises RuntimeError unless the graphs are sound, and fit the signature and the state."""
        for module in self.graph_module.modules():
            verify(module.graph)
        inputs, outputs = self.graph_signature.input_specs, self.graph_signature.output_specs
        placeholders = self.graph.find_nodes(op="placeholder")
        given = sum(spec.kind is InputKind.USER_INPUT for spec in inputs)
        counts = (
            len(placeholders),
            len(self.graph.output_node().args[0]),
            *(s.num_leaves for s in self.call_spec),
        )
        if counts != (len(inputs), len(outputs), given, len(self.graph_signature.user_outputs)):
            raise RuntimeError("the graph's inputs or outputs are not those of its signature")
        for spec, node in zip(inputs, placeholders):
            if spec.kind is not InputKind.USER_INPUT:
                held = self.state_dict.get(spec.target, self.constants.get(spec.target))  # type: ignore[arg-type]
                if not isinstance(held, Tensor) or held.shape != node.meta["val"].shape:
                    raise RuntimeError(
                        f"the program lacks the tensor {spec.target}, or has it in another shape"
                    )

    def module(self, check_guards: bool = True) -> GraphModule:
        """A module that takes the model's own arguments. It shares this program's tensors."""
        return ExportedModule.of(self, check_guards)

    def run_decompositions(
        self, decomp_table: Mapping[Any, Callable[..., Any]] | None = None
    ) -> ExportedProgram:
        """A program in which no op writes, and the table's functions stand in for their overloads.

        The new values of buffers and inputs become outputs. The default is `default_decompositions()`.
        """
        from penlight.export._decompositions import decomposed

        return decomposed(self, decomp_table)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("an ExportedProgram cannot be called; call the module that its module() gives")

    def __str__(self) -> str:
        code = textwrap.indent(self.graph_module.print_readable(False), "    ")
        ranges = ", ".join(f"{name}: {limits!r}" for name, limits in self.range_constraints.items())
        signature = textwrap.indent(str(self.graph_signature), "    ")
        return f"ExportedProgram:\n{code}\nGraph signature:{signature}\nRange constraints: {{{ranges}}}\n"
