"""Runs a model under the tracer, as often as it takes to learn what its graph depends on."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.exporting import state
from penlight.nn import Module
from penlight.onnx._borrowing import named_state, untouched
from penlight.onnx._checks import checked
from penlight.onnx._equivalence import Pins, axis_held_at_one, is_settled, meanings, pinned, pins_where_false
from penlight.onnx._graph import Graph, Unsupported, Value, require_real
from penlight.onnx._guards import Guards
from penlight.onnx._inputs import Input, Sizes, axes_of, chosen_names
from penlight.onnx._program import ONNXProgram, assemble
from penlight.onnx._stand_ins import standing_in
from penlight.onnx._symbols import Symbol, hint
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
        trace, needed = self._most_general(trace)
        if needed:
            trace.outputs = checked(trace.graph, trace.outputs, needed)
        for text in needed:
            reason = (
                f"the graph follows the path taken where {text}, and fails when it is run at other sizes; "
                "if those never occur, say so with Dim(min=, max=)"
            )
            trace.guards.warn(reason, trace.guards.lines[text])
        return trace

    def _most_general(self, trace: Trace) -> tuple[Trace, dict[str, Any]]:
        """A trace and its needed conditions. If one holds an axis at 1, a larger example may do better."""
        needed = self._needed_conditions(trace)
        ones = {text: atom for text, parts in needed.items() if (atom := axis_held_at_one(parts))}
        if not ones:
            return trace, needed
        try:
            larger = self._resized(dict.fromkeys(ones.values(), 2), trace)
            with warnings.catch_warnings(action="ignore"):
                other = larger._once(Guards())
        except Exception:  # the model may refuse the larger example
            return trace, needed
        others = larger._needed_conditions(other)
        if other.guards.fixed or others.keys() - (needed.keys() - ones.keys()):
            return trace, needed
        return replace(other, examples=trace.examples), others

    def _needed_conditions(self, trace: Trace) -> dict[str, Any]:
        """All but the tests that give the same results however they come out, as `n > 1 and False`."""
        conditions = trace.guards.conditions
        idle: list[str] = []
        for text in conditions if len(conditions) <= _MOST_TRIED else ():
            others = (chosen for count in range(len(idle) + 1) for chosen in combinations(idle, count))
            if len(idle) < _MOST_IDLE and all(self._agrees(trace, {text, *rest}) for rest in others):
                idle.append(text)
        return {text: parts for text, parts in conditions.items() if text not in idle}

    def _agrees(self, trace: Trace, failing: set[str]) -> bool:
        """Whether the graph is also right where these conditions fail."""
        conditions = trace.guards.conditions
        pins = pins_where_false(conditions[text] for text in failing)
        guards = Guards(
            reversed=frozenset(text for text in failing if not is_settled(conditions[text], pins))
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                other = self._resized(pins, trace)._once(guards)
        except Exception:  # whatever the model makes of an answer that does not fit the example
            return False
        unsettled = {text for text, parts in guards.conditions.items() if not is_settled(parts, pins)}
        if guards.fixed or unsettled - conditions.keys():
            return False
        table: dict[Any, int] = {}
        ours, theirs = (meanings(each.graph, each.outputs, pins, table) for each in (trace, other))
        return ours == theirs

    def _resized(self, pins: Pins, trace: Trace) -> Capture:
        """The same capture, with an example that has the pinned sizes. Only a size of 1 can grow."""
        examples = {}
        for input, value in zip(self.inputs, trace.inputs):
            example = input.example
            for axis, size in enumerate(value.shape):
                wanted = hint(pinned(size, pins))
                if example.size(axis) == 1:
                    example = example.repeat_interleave(wanted, axis)
                example = example.narrow(axis, 0, wanted)
            examples[input.path] = example
        inputs = [replace(input, example=examples[input.path]) for input in self.inputs]
        return replace(self, named=replaced(self.named, lambda path, _: examples[path]), inputs=inputs)

    def _once(self, guards: Guards) -> Trace:
        with untouched(self.modules), standing_in(), penlight.no_grad():
            tracer = Tracer(Graph(self.opset), guards, named_state(self.modules), self.weights_vary)
            try:
                state.purpose = "onnx"
                return self._run(tracer)
            except Unsupported as reason:
                raise UnsupportedOperatorError(f"cannot export an input or an output: {reason}") from None
            finally:
                state.purpose = None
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
