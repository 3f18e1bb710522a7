"""Runs exported graphs in ONNX Runtime, and holds them to the model."""

import warnings

import numpy as np
import onnx
import onnxruntime

import penlight
from tests.ops.harness import tensors


def session(model):
    """Of a ModelProto or a path, which must pass the checker with its shapes."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(loaded, arguments):
    arrays = [tensor.detach().clone().contiguous().numpy() for tensor in tensors(arguments)]
    return loaded.run(None, dict(zip([input.name for input in loaded.get_inputs()], arrays, strict=True)))


def assert_agree(found, expected, tolerance=1e-4):
    for array, tensor in zip(found, tensors(expected), strict=True):
        wanted = tensor.detach().numpy()
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(array, wanted, rtol=tolerance, atol=tolerance)


def export(model, arguments=(), f=None, **options):
    """Fails on any warning from the exporter."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", penlight.onnx.errors.OnnxExporterWarning)
        return penlight.onnx.export(model, arguments, f, **options)


def check(model, example, *others, tolerance=1e-4, **options):
    """Exports with `example`, and compares on that and on each of the other tuples of arguments.

    The axes in which they differ are dynamic. Axes that are equal throughout share a name.
    """
    axes, names = {}, []
    for at, alike in enumerate(zip(*(tensors(each) for each in (example, *others)))):
        sizes = enumerate(zip(*(tensor.shape for tensor in alike)))
        names.append(f"x{at}")
        axes[f"x{at}"] = {axis: "n_" + "_".join(map(str, seen)) for axis, seen in sizes if len(set(seen)) > 1}
    proto = export(model, example, input_names=names, dynamic_axes=axes, **options).model_proto
    loaded = session(proto)
    for arguments in (example, *others):
        found = run(loaded, arguments)
        with penlight.no_grad():
            assert_agree(found, model(*arguments), tolerance)
    return proto


def op_types(proto):
    return [node.op_type for node in proto.graph.node]
