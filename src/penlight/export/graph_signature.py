"""What each input and output of an exported graph is."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

InputKind = enum.Enum("InputKind", "USER_INPUT PARAMETER BUFFER CONSTANT_TENSOR CUSTOM_OBJ TOKEN")
OutputKind = enum.Enum(
    "OutputKind",
    "USER_OUTPUT LOSS_OUTPUT BUFFER_MUTATION PARAMETER_MUTATION GRADIENT_TO_PARAMETER "
    "GRADIENT_TO_USER_INPUT USER_INPUT_MUTATION TOKEN",
)


@dataclass
class TensorArgument:
    name: str


@dataclass
class SymIntArgument:
    name: str


@dataclass
class SymFloatArgument:
    name: str


@dataclass
class SymBoolArgument:
    name: str


@dataclass
class ConstantArgument:
    name: str
    value: Any


@dataclass
class InputSpec:
    """`target` is the path of a parameter, a buffer or a constant."""

    kind: InputKind
    arg: Any
    target: str | None
    persistent: bool | None = None

    def __str__(self) -> str:
        return _line(self) + (f" persistent={self.persistent}" if self.persistent is not None else "")


@dataclass
class OutputSpec:
    """`target` names what a mutation's value is to be written to."""

    kind: OutputKind
    arg: Any
    target: str | None

    def __str__(self) -> str:
        return _line(self)


def _line(spec: InputSpec | OutputSpec) -> str:
    return f"{spec.arg.name}: {spec.kind.name}" + (
        f" target={spec.target!r}" if spec.target is not None else ""
    )


def _targets(side: str, kind: enum.Enum) -> Any:
    """The property that maps the names of nodes of one kind to their targets."""
    return property(lambda self: {s.arg.name: s.target for s in getattr(self, side) if s.kind is kind})


def _of_user(side: str, kind: enum.Enum) -> Any:
    return property(
        lambda self: tuple(getattr(s.arg, "value", s.arg.name) for s in getattr(self, side) if s.kind is kind)
    )


@dataclass
class ExportGraphSignature:
    """A spec for each placeholder of the graph, and for each of its outputs."""

    input_specs: list[InputSpec]
    output_specs: list[OutputSpec]

    backward_signature = assertion_dep_token = None
    inputs_to_parameters = _targets("input_specs", InputKind.PARAMETER)
    inputs_to_buffers = _targets("input_specs", InputKind.BUFFER)
    inputs_to_lifted_tensor_constants = _targets("input_specs", InputKind.CONSTANT_TENSOR)
    inputs_to_lifted_custom_objs = _targets("input_specs", InputKind.CUSTOM_OBJ)
    buffers_to_mutate = _targets("output_specs", OutputKind.BUFFER_MUTATION)
    parameters_to_mutate = _targets("output_specs", OutputKind.PARAMETER_MUTATION)
    user_inputs_to_mutate = _targets("output_specs", OutputKind.USER_INPUT_MUTATION)
    user_inputs = _of_user("input_specs", InputKind.USER_INPUT)
    user_outputs = _of_user("output_specs", OutputKind.USER_OUTPUT)
    parameters = property(lambda self: tuple(self.inputs_to_parameters.values()))
    buffers = property(lambda self: tuple(self.inputs_to_buffers.values()))
    lifted_tensor_constants = property(lambda self: tuple(self.inputs_to_lifted_tensor_constants.values()))
    non_persistent_buffers = property(
        lambda self: tuple(s.target for s in self.input_specs if s.persistent is False)
    )

    def replace_all_uses(self, old: str, new: str) -> None:
        """For a node that has been renamed."""
        for spec in (*self.input_specs, *self.output_specs):
            if spec.arg.name == old:  # type: ignore[attr-defined]
                spec.arg.name = new  # type: ignore[attr-defined]

    def __str__(self) -> str:
        return "\n".join(map(str, ["\n# inputs", *self.input_specs, "\n# outputs", *self.output_specs, ""]))


def argument_for(name: str, value: Any) -> Any:
    """For a node with this name and this `meta["val"]`."""
    if hasattr(value, "shape"):
        return TensorArgument(name)
    return {bool: SymBoolArgument, float: SymFloatArgument}.get(value.__class__, SymIntArgument)(name)
