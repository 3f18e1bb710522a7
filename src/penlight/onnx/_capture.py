"""Runs a model once under the tracer, and leaves it as it was."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn import Module
from penlight.onnx._graph import Unsupported, Value, require_real
from penlight.onnx._inputs import Input, Sizes, axes_of, chosen_names
from penlight.onnx._program import ONNXProgram, assemble
from penlight.onnx._state import state
from penlight.onnx._symbols import Symbol
from penlight.onnx._tracer import Tracer
from penlight.onnx._trees import replaced, walk
from penlight.onnx.errors import OnnxExporterError, OnnxExporterWarning, UnsupportedOperatorError


@contextlib.contextmanager
def borrowed(model: Any, training: bool | None) -> Iterator[None]:
    """Sets the mode, unless it is None. Afterwards the modules' attributes and the generator are as before."""
    modules = list(model.modules()) if isinstance(model, Module) else []
    tables = [
        table
        for module in modules
        for table in (vars(module), *vars(module).values())
        if isinstance(table, dict | list | set)
    ]
    contents, drawn = [copy.copy(table) for table in tables], penlight.get_rng_state()
    try:
        if modules and training is not None:
            model.train(training)
        with penlight.no_grad():
            yield
    finally:
        penlight.set_rng_state(drawn)
        for table, content in zip(tables, contents):
            table.clear()
            table.extend(content) if isinstance(table, list) else table.update(content)


def _named_state(model: Any) -> dict[str, Tensor]:
    """Tied weights come under their first name. Buffers that are not in the state dict have names too."""
    if not isinstance(model, Module):
        return {}
    state = {
        name: tensor
        for name, tensor in model.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
    }
    return state | {
        name: tensor
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if name not in state
    }


def outputs_of(result: Any) -> tuple[list[str], list[Any]]:
    """A default name for each tensor or number in a model's result, and those."""
    found = list(walk(result))
    if not found:
        raise OnnxExporterError(f"the model returns no tensor, but {type(result).__name__}")
    paths = [path if path and isinstance(path[0], str) else ("output", *path) for path, _ in found]
    return ["_".join(map(str, path)) for path in paths], [leaf for _, leaf in found]


def _trace(
    tracer: Tracer,
    call: Callable[[Any], Any],
    named: Mapping[str, Any],
    inputs: Sequence[Input],
    static: set[str],
) -> tuple[list[Value], list[str], list[Value], list[Tensor]]:
    """The values of the inputs, and the outputs' default names, values and examples."""
    sizes = Sizes(tracer.guards, static)
    values = {input.path: sizes.value(input) for input in inputs}
    for input in inputs:
        require_real(input.example.dtype)
        if input.example.is_meta:
            raise Unsupported(f"the example for {input.name} is on the meta device, and so has no values")
    arguments = replaced(
        named,
        lambda path, example: tracer.tensor(
            penlight._C.alias_as(example, Tensor).clone(), values[path], True
        ),
    )
    state.exporting = True
    try:
        with tracer:
            result = call(arguments)
    finally:
        state.exporting = False
    if tracer.guards.failure is not None:
        raise tracer.guards.failure
    names, leaves = outputs_of(result)
    with tracer:
        tensors = [leaf if isinstance(leaf, Tensor) else penlight.tensor(leaf) for leaf in leaves]
    records = list(map(tracer.record, tensors))
    outputs = [record.value(tracer.graph) for record in records]
    return list(values.values()), names, outputs, [record.real.clone() for record in records]


def capture(
    model: Any,
    call: Callable[[Any], Any],
    named: Mapping[str, Any],
    inputs: Sequence[Input],
    *,
    opset: int,
    training: bool | None,
    export_params: bool,
    output_names: Sequence[str] | None,
    output_axes: Mapping[str, Any],
) -> tuple[ONNXProgram, list[Tensor]]:
    """The program, and its outputs for the example.

    `call` runs the model on arguments like `named`. It is traced again whenever a Dim.AUTO turns out static.
    """
    static: set[str] = set()
    while True:
        with borrowed(model, training):
            tracer = Tracer(opset, _named_state(model), not export_params)
            try:
                values, defaults, outputs, examples = _trace(tracer, call, named, inputs, static)
            except Unsupported as reason:
                raise UnsupportedOperatorError(
                    f"cannot export the model's inputs and outputs: {reason}"
                ) from None
            except OnnxExporterError:
                if not tracer.guards.fixed:
                    raise
            finally:
                tracer.close()
        if not tracer.guards.fixed:
            break
        static |= tracer.guards.fixed

    taken = {value.name for value in (*values, *tracer.memories.state)}
    names = chosen_names(
        "output_names", [f"{name}_output" if name in taken else name for name in defaults], output_names
    )
    if len(set(names)) < len(names):
        raise ValueError(f"each output needs a name of its own, but they are {names}")
    results = dict(zip(names, outputs))
    problems = list(tracer.guards.warnings.values())
    if unknown := [name for name in output_axes if name not in results]:
        problems.append(
            f"dynamic_axes names {unknown}, but there are only {[value.name for value in values] + names}"
        )
    labels = {
        name: axes_of(name, results[name].ndim, axes) for name, axes in output_axes.items() if name in results
    }
    for name, axes in labels.items():
        if fixed := [axis for axis in axes if not isinstance(results[name].shape[axis], Symbol)]:
            problems.append(
                f"the axes {fixed} of {name} stay static, since they follow no dynamic axis of an input"
            )
    program = assemble(tracer.graph, values, results, labels, tracer.memories.state)
    for problem in problems:
        warnings.warn(problem, OnnxExporterWarning, stacklevel=3)
    return program, examples
