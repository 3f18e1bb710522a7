"""Captures a model, lowers its graph, and finds what to warn of."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import penlight
from penlight import Tensor
from penlight._graph.borrowing import owner_of
from penlight._graph.capture import Captured, capture, is_fixed
from penlight._graph.guards import CaptureError, Unsupported, UnsupportedOp
from penlight._graph.symbols import Symbol
from penlight._graph.traced import unwatched
from penlight.export._module import ExportedModule
from penlight.nn import Module
from penlight.onnx._inputs import Input, axes_of, chosen_names, dynamic_axes_of
from penlight.onnx._lowering import Lowering, vocabulary
from penlight.onnx._program import ONNXProgram, assemble
from penlight.onnx._symbolics import has_symbolic
from penlight.onnx._trees import Path, replaced, walk
from penlight.onnx.errors import OnnxExporterError, UnsupportedOperatorError


@contextlib.contextmanager
def _in_mode(owner: Module | None, training: bool | None) -> Iterator[bool]:
    """Sets the mode, unless it is None. Gives whether a `train` of the model's own may change weights."""
    modules = [] if owner is None or isinstance(owner, ExportedModule) else list(owner.modules())
    modes = [module.training for module in modules]
    if training is None or all(mode == training for mode in modes):
        yield False
        return
    try:
        modules[0].train(training)
        yield any(type(module).train is not Module.train for module in modules)
    finally:
        for module, mode in zip(modules, modes):
            if module.training != mode:
                module.train(mode)


def _weight_names(owner: Module | None) -> dict[str, str]:
    """The name in the state dict of each parameter and buffer, by its path. A tied one has its first."""
    if owner is None:
        return {}
    saved = {id(tensor): name for name, tensor in reversed(owner.state_dict(keep_vars=True).items())}
    order = {key: -at for at, key in enumerate(saved)}
    members = sorted(
        (*owner.named_parameters(), *owner.named_buffers()), key=lambda m: order.get(id(m[1]), 1)
    )
    return {path: saved.get(id(tensor), path) for path, tensor in members}


@dataclass
class Conversion:
    """`call` runs the model on arguments like `named`."""

    model: Any
    call: Callable[[Any], Any]
    named: Mapping[str, Any]
    inputs: Sequence[Input]
    output_names: Sequence[str] | None
    opset: int
    weights_vary: bool
    needs_symbolics: bool  # whether PyTorch would call those that are registered
    _paths: list[list[Path]] = field(default_factory=list)  # of the outputs, in each run

    def run(
        self, training: bool | None, output_axes: Mapping[str, Any]
    ) -> tuple[ONNXProgram, list[Tensor], list[str]]:
        """The program, the example's results and the warnings. `output_axes` are from `dynamic_axes`."""
        with _in_mode(owner_of(self.model), training) as weights_may_change, penlight.no_grad():
            try:
                captured, lowered = self._lowered()
            except Unsupported as reason:
                raise UnsupportedOperatorError(f"cannot export an input or an output: {reason}") from None
            except CaptureError as error:
                kind = UnsupportedOperatorError if isinstance(error, UnsupportedOp) else OnnxExporterError
                raise kind(str(error)).with_traceback(error.__traceback__) from None
            outputs = dict(
                zip(self._names({x.name for x in lowered.inputs + lowered.weights}), lowered.outputs)
            )
            labels, problems = {}, [*self._passed_over(captured), *_problems(captured)]
            for name, axes in output_axes.items():
                if name not in outputs:
                    known = [*(value.name for value in lowered.inputs), *outputs]
                    problems.append(f"dynamic_axes names {name!r}, but the inputs and outputs are {known}")
                    continue
                shape = outputs[name].shape
                labels[name] = axes_of(name, len(shape), axes)
                if fixed := [axis for axis in labels[name] if not isinstance(shape[axis], Symbol)]:
                    problems.append(
                        f"the axes {fixed} of {name} stay static: they follow no dynamic axis of an input"
                    )
            program = assemble(lowered.graph, lowered.inputs, outputs, labels, lowered.weights)
            if weights_may_change:
                program._weights = {name: tensor.clone() for name, tensor in program._weights.items()}
        return program, captured.results, problems

    def _passed_over(self, captured: Captured) -> Iterator[str]:
        nodes = (node for graph in captured.graphs() for node in graph.nodes)
        for op, line in {node.meta.get("source_op"): node.stack_trace for node in nodes}.items():
            if op is not None and has_symbolic(op, self.opset):
                problem = f"the exporter cannot call the symbolic function that is registered for {op}"
                if self.needs_symbolics:
                    raise UnsupportedOperatorError(
                        f"{problem}; unregister it to export what the op does\n{line}"
                    )
                yield f"{problem}, so the graph has what the op does\n{line}"

    def _flat(self, *tensors: Tensor) -> list[Tensor]:
        by_path = {input.path: tensor for input, tensor in zip(self.inputs, tensors)}
        result = self.call(replaced(self.named, lambda path, _: by_path[path]))
        found = list(walk(result))
        if not found:
            raise OnnxExporterError(f"the model returns no tensor, but {type(result).__name__}")
        self._paths.append([path for path, _ in found])
        return [penlight.as_tensor(leaf) for _, leaf in found]

    def _lowered(self) -> tuple[Captured, Lowering]:
        owner, static = owner_of(self.model), set[str]()
        while True:
            captured = capture(
                self._flat,
                [input.example for input in self.inputs],
                owner=owner,
                names=[input.name for input in self.inputs],
                axes=dynamic_axes_of(self.inputs, static),
                purpose="onnx",
                vocabulary=vocabulary(self.opset),
                state_is_input=self.weights_vary,
            )
            captured.guards.active = True  # an attribute of ONNX's fixes a size
            try:
                with unwatched():
                    lowered = Lowering(captured, self.opset, _weight_names(owner))
            except UnsupportedOperatorError:
                if not (fixed := captured.guards.axes_to_fix(is_fixed)):
                    raise
                static |= fixed
                continue
            finally:
                captured.guards.active = False
            captured.guards.refuse_data("fixed")
            captured.guards.refuse_data("branch")
            if not (fixed := captured.guards.axes_to_fix(is_fixed)):
                return captured, lowered
            static |= fixed

    def _names(self, taken: set[str]) -> list[str]:
        keys = (path if path and isinstance(path[0], str) else ("output", *path) for path in self._paths[-1])
        defaults = [name + "_output" * (name in taken) for name in ("_".join(map(str, key)) for key in keys)]
        names = chosen_names("output_names", defaults, self.output_names)
        if len(set(names)) < len(names):
            raise ValueError(f"each output needs a name of its own, but they are {names}")
        return names


def _problems(captured: Captured) -> list[str]:
    by_line = {
        guard.line: guard
        for guard in reversed(list(captured.guards))
        if guard.kind not in ("given", "precondition")
    }
    return [
        *(
            f"the graph follows the path taken where {guard.text}, and fails when it is run at other sizes; "
            f"if those never occur, say so with Dim(min=, max=)\n{line}"
            for line, guard in reversed(by_line.items())
        ),
        *(
            f"the model changes its {name}, but every run of the graph starts afresh"
            for name in captured.changed
        ),
    ]
