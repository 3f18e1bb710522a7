"""Runs a model under the tracer, as often as it takes to learn what its graph depends on."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn import Module
from penlight.onnx._borrowing import named_state, untouched
from penlight.onnx._graph import Graph, Unsupported, Value, raw_bytes, require_real
from penlight.onnx._guards import Guards
from penlight.onnx._inputs import Input, Sizes, axes_of, chosen_names
from penlight.onnx._program import ONNXProgram, assemble
from penlight.onnx._stand_ins import standing_in
from penlight.onnx._state import state
from penlight.onnx._symbols import Symbol
from penlight.onnx._tracer import Tracer
from penlight.onnx._trees import replaced, walk
from penlight.onnx.errors import OnnxExporterError, UnsupportedOperatorError

_MOST_CONDITIONS = 3  # whose outcomes are all tried


@dataclass
class Trace:
    graph: Graph
    guards: Guards
    inputs: list[Value]
    weights: list[Value]
    outputs: dict[str, Value]
    examples: list[Tensor]  # of the outputs

    def summary(self) -> Any:
        """Equal for traces that give the same graph."""
        program = assemble(self.graph, self.inputs, self.outputs, {}, self.weights)
        return program._outline, {
            name: bytes(raw_bytes(tensor)) for name, tensor in program._constants.items()
        }


@dataclass
class Capture:
    """`call` runs the model on arguments like `named`."""

    modules: Sequence[Module]
    call: Callable[[Any], Any]
    named: Mapping[str, Any]
    inputs: Sequence[Input]
    output_names: Sequence[str] | None
    opset: int
    weights_vary: bool
    static: set[str] = field(default_factory=set)  # the Dim.AUTO axes that the model fixes

    def trace(self) -> Trace:
        while True:
            guards = Guards()
            try:
                trace = self._once(guards)
            except OnnxExporterError:
                if not guards.fixed:
                    raise
            if not guards.fixed:
                break
            self.static |= guards.fixed
        if guards.branches and not self._conditions_are_idle(trace):
            guards.warnings |= guards.branches
        return trace

    def _conditions_are_idle(self, trace: Trace) -> bool:
        """Whether the graph is the same however the tests of sizes come out, as with `n > 1 and False`."""
        conditions = sorted(trace.guards.conditions)
        if len(conditions) > _MOST_CONDITIONS:
            return False
        for count in range(1, len(conditions) + 1):
            for reversed_ones in combinations(conditions, count):
                guards = Guards(reversed=frozenset(reversed_ones))
                try:
                    with warnings.catch_warnings(action="ignore"):
                        other = self._once(guards)
                except Exception:  # whatever the model makes of an answer that does not fit the example
                    return False
                if (
                    guards.fixed
                    or guards.conditions - trace.guards.conditions
                    or other.summary() != trace.summary()
                ):
                    return False
        return True

    def _once(self, guards: Guards) -> Trace:
        with untouched(self.modules), standing_in(), penlight.no_grad():
            tracer = Tracer(Graph(self.opset), guards, named_state(self.modules), self.weights_vary)
            try:
                state.exporting = True
                return self._run(tracer)
            except Unsupported as reason:
                raise UnsupportedOperatorError(f"cannot export an input or an output: {reason}") from None
            finally:
                state.exporting = False
                tracer.close()

    def _run(self, tracer: Tracer) -> Trace:
        sizes = Sizes(tracer.guards, self.static)
        values = {input.path: sizes.value(input) for input in self.inputs}

        def stand_in(path: Any, example: Tensor) -> Tensor:
            require_real(example.dtype)
            return tracer.tensor(tracer.record(example).real.clone(), values[path], varies=True)

        arguments = replaced(self.named, stand_in)
        with tracer:
            result = self.call(arguments)
            found = [(path, penlight.as_tensor(leaf)) for path, leaf in walk(result)]
        if tracer.guards.failure is not None:
            raise tracer.guards.failure
        if not found:
            raise OnnxExporterError(f"the model returns no tensor, but {type(result).__name__}")
        inputs, weights = list(values.values()), tracer.memories.state
        names = self._output_names([path for path, _ in found], {value.name for value in inputs + weights})
        records = [tracer.record(tensor) for _, tensor in found]
        outputs = {name: record.value(tracer.graph) for name, record in zip(names, records)}
        return Trace(
            tracer.graph, tracer.guards, inputs, weights, outputs, [each.real.clone() for each in records]
        )

    def _output_names(self, paths: Sequence[tuple[Any, ...]], taken: set[str]) -> list[str]:
        keys = (path if path and isinstance(path[0], str) else ("output", *path) for path in paths)
        defaults = [name + "_output" * (name in taken) for name in ("_".join(map(str, key)) for key in keys)]
        names = chosen_names("output_names", defaults, self.output_names)
        if len(set(names)) < len(names):
            raise ValueError(f"each output needs a name of its own, but they are {names}")
        return names


def finish(trace: Trace, output_axes: Mapping[str, Any]) -> tuple[ONNXProgram, list[str]]:
    """The program, and what to warn of. `output_axes` is what `dynamic_axes` has besides the inputs."""
    problems, labels = list(trace.guards.warnings.values()), {}
    for name, axes in output_axes.items():
        if name not in trace.outputs:
            known = [*(value.name for value in trace.inputs), *trace.outputs]
            problems.append(f"dynamic_axes names {name!r}, but the inputs and outputs are {known}")
            continue
        shape = trace.outputs[name].shape
        labels[name] = axes_of(name, len(shape), axes)
        if fixed := [axis for axis in labels[name] if not isinstance(shape[axis], Symbol)]:
            problems.append(
                f"the axes {fixed} of {name} stay static: they follow no dynamic axis of an input"
            )
    return assemble(trace.graph, trace.inputs, trace.outputs, labels, trace.weights), problems
