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
from penlight.onnx._checks import checked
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

# To learn which conditions on sizes are idle, the model runs again with each combination of their outcomes.
_MOST_TRIED, _MOST_IDLE = 8, 3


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
        idle = self._idle_conditions(trace)
        if needed := {text: parts for text, parts in guards.conditions.items() if text not in idle}:
            trace.outputs = checked(trace.graph, trace.outputs, needed)
        for text in needed:
            reason = (
                f"the graph follows the path taken where {text}, and fails when it is run at other sizes; "
                "if those never occur, say so with Dim(min=, max=)"
            )
            guards.warn(reason, guards.lines[text])
        return trace

    def _idle_conditions(self, trace: Trace) -> list[str]:
        """Tests of sizes that give the same graph however they come out, as with `n > 1 and False`."""
        conditions = trace.guards.conditions
        if not 0 < len(conditions) <= _MOST_TRIED:
            return []
        summary, idle = trace.summary(), list[str]()
        for text in conditions:
            others = (chosen for count in range(len(idle) + 1) for chosen in combinations(idle, count))
            if len(idle) < _MOST_IDLE and all(self._agrees(trace, summary, {text, *rest}) for rest in others):
                idle.append(text)
        return idle

    def _agrees(self, trace: Trace, summary: Any, reversed_ones: set[str]) -> bool:
        guards = Guards(reversed=frozenset(reversed_ones))
        try:
            with warnings.catch_warnings(action="ignore"):
                other = self._once(guards)
        except Exception:  # whatever the model makes of an answer that does not fit the example
            return False
        is_new = guards.fixed or guards.conditions.keys() - trace.guards.conditions.keys()
        return not is_new and bool(other.summary() == summary)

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
