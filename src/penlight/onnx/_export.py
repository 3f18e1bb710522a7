"""`export`: its arguments, and what is done with the graph."""

from __future__ import annotations

import enum
import importlib.util
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import penlight
from penlight._core.pytree import leaves_of, tree_leaves
from penlight._dispatch.exporting import is_capturing
from penlight.onnx.errors import OnnxExporterError, OnnxExporterWarning

if TYPE_CHECKING:
    from penlight.onnx._program import ONNXProgram

OPSETS = range(11, 24)
_DEFAULT_OPSET = 20


class TrainingMode(enum.Enum):
    """The mode that a model is exported in. PRESERVE leaves each module in its own."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


class OperatorExportTypes(enum.Enum):
    """Which ops a graph may hold. Only ONNX's own are provided."""

    ONNX = 0
    ONNX_ATEN = 1
    ONNX_ATEN_FALLBACK = 2
    ONNX_FALLTHROUGH = 3


def require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            'export to ONNX needs the onnx extra: pip install "penlight[onnx]"', name="onnx"
        )


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | BinaryIO | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool | None = None,
    dynamic_shapes: Any = None,
    custom_translation_table: Any = None,
    report: bool = False,
    optimize: bool = True,
    verify: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: Any = False,
    autograd_inlining: bool = True,
) -> ONNXProgram:
    """Runs `model(*args, **kwargs)`, and writes what it did to `f` as an ONNX graph.

    Each tensor among the arguments becomes an input, and all else is fixed. So are sizes, but for the axes
    in `dynamic_shapes` or `dynamic_axes`. What the graph cannot reproduce raises, with the model's line.
    """
    require_onnx()
    from penlight._dynamo import OptimizedModule
    from penlight.export import ExportedProgram
    from penlight.export._arguments import spread_out
    from penlight.onnx import _conversion, _inputs

    refused = {
        "custom_translation_table": custom_translation_table,
        "custom_opsets": custom_opsets,
        "export_modules_as_functions": export_modules_as_functions,
        "report": report,
        "profile": profile,
        "dump_exported_program": dump_exported_program,
        "operator_export_type": operator_export_type is not OperatorExportTypes.ONNX,
        "autograd_inlining": not autograd_inlining,
    }
    if given := [name for name, value in refused.items() if value]:
        raise NotImplementedError(f"export does not support {' or '.join(given)}; leave it at its default")
    opset = _DEFAULT_OPSET if opset_version is None else opset_version
    if not isinstance(opset, int) or opset not in OPSETS:
        raise ValueError(f"opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
    if not callable(model):
        raise TypeError(f"export needs a module or a function, not {type(model).__name__}")
    if not (f is None or isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError(f"f must be a path, a binary file or None, not {type(f).__name__}")
    if not isinstance(training, TrainingMode):
        raise TypeError(f"training must be a TrainingMode, not {training!r}")
    if is_capturing():
        raise RuntimeError("export cannot run within a model that is being exported")

    if isinstance(model, OptimizedModule):
        model = model._orig_mod
    exported_axes = []
    if isinstance(model, ExportedProgram):
        if isinstance(args, tuple) and not (args or kwargs):
            args, kwargs = model.example_inputs or ((), {})
        model = module = model.module()
        exported_axes = [each.axes() for each in module._expected if isinstance(each.value, penlight.dtype)]
    args = args if type(args) in (tuple, penlight.Size) or (dynamo and type(args) is list) else (args,)
    if not dynamo and kwargs is None and args and type(args[-1]) is dict:
        args, kwargs = args[:-1], args[-1]
    named = spread_out(model, args, kwargs or {})
    positional = list(named)[: len(args)]
    inputs, output_axes = _inputs.find_inputs(named, input_names), dict(dynamic_axes or {})
    for input in inputs:
        axes = _inputs.axes_of(input.name, input.example.ndim, output_axes.pop(input.name, {}))
        input.axes = axes if dynamic_shapes is None else {}
    shapes = _inputs.shapes_for_each(model, args, kwargs or {}, dynamic_shapes)
    _inputs.apply_dynamic_shapes(inputs, named, shapes)
    if exported_axes and dynamic_shapes is None and not dynamic_axes:
        by_identity = dict(
            zip(map(id, leaves_of(penlight.Tensor, tree_leaves((args, kwargs)))), exported_axes)
        )
        for input in inputs:
            input.axes = by_identity[id(input.example)]

    def call(arguments: Mapping[str, Any]) -> Any:
        return model(
            *(arguments[name] for name in positional), **{name: arguments[name] for name in kwargs or ()}
        )

    mode = None if training is TrainingMode.PRESERVE else training is TrainingMode.TRAINING
    job = _conversion.Conversion(
        model, call, named, inputs, output_names, opset, not export_params, not dynamo
    )
    program, results, problems = job.run(mode, output_axes)
    for problem in problems:
        warnings.warn(problem, OnnxExporterWarning, stacklevel=2)
    program._include_weights, program._weights_are_inputs = export_params, bool(keep_initializers_as_inputs)
    if verify:
        _verify(program, [input.example for input in inputs], results)
    if verbose:
        print(program)
    if f is not None:
        program.save(f, external_data=external_data)
    return program


def _verify(
    program: ONNXProgram, examples: Sequence[penlight.Tensor], results: Sequence[penlight.Tensor]
) -> None:
    for index, (found, expected) in enumerate(zip(program(*examples), results)):
        tolerance = 1e-2 if expected.dtype is penlight.float16 else 1e-4
        try:
            penlight.testing.assert_close(
                found, expected.cpu(), rtol=tolerance, atol=tolerance, equal_nan=True
            )
        except AssertionError as error:
            raise OnnxExporterError(
                f"ONNX Runtime and the model disagree on output {index}: {error}"
            ) from None
