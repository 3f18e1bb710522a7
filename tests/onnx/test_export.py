"""The arguments of export, and the files that it writes."""

import copy
import dataclasses
import io
import subprocess
import sys
from collections import namedtuple
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest

import penlight as torch
from penlight import nn
from penlight.export import Dim, dims
from penlight.onnx import OnnxExporterError, TrainingMode, _program
from penlight.onnx.errors import OnnxExporterWarning
from tests.onnx.runtime import assert_agree, check, export, op_types, run, session


def network():
    return nn.Sequential(nn.Linear(20, 30), nn.BatchNorm1d(30), nn.Dropout(), nn.Linear(30, 20))


def shapes(ports):
    return {port.name: port.shape for port in ports}


def test_names_and_axes(tmp_path):
    path = tmp_path / "model.onnx"
    axes = {"features": {0: "batch"}, "scores": {0: "rows"}}
    program = export(
        network(),
        torch.randn(1, 20),
        path,
        input_names=["features"],
        output_names=["scores"],
        dynamic_axes=axes,
        dynamo=False,
    )
    loaded = session(path)
    assert shapes(loaded.get_inputs()) == {"features": ["batch", 20]}
    assert shapes(loaded.get_outputs()) == {"scores": ["rows", 20]}
    assert list(tmp_path.iterdir()) == [path]
    stream = io.BytesIO()
    program.save(stream)
    assert isinstance(program, torch.onnx.ONNXProgram)
    assert stream.getvalue() == path.read_bytes() == program.model_proto.SerializeToString()


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    parts: list
    absent: None = None


def nested(pair, scale, options, *, shift=None):
    total = (pair.left + options["bias"]) * scale + shift
    return {"result": Result(total, [pair.right, total]), "rows": total.size(0)}


def test_nested_arguments_and_results():
    batch, width = dims("batch", "width")
    pair, shift = Pair(torch.randn(2, 3), torch.randn(7)), torch.randn(2, 1)
    dynamic = {"pair": ([batch, 3], {0: 2 * width + 1}), "scale": None, "options": None, "shift": {0: batch}}
    program = export(
        nested, (pair, 2.0, {"bias": torch.ones(3)}), kwargs={"shift": shift}, dynamic_shapes=dynamic
    )
    loaded = session(program.model_proto)
    inputs = {
        "pair_left": ["batch", 3],
        "pair_right": ["2*width + 1"],
        "options_bias": [3],
        "shift": ["batch", 1],
    }
    assert shapes(loaded.get_inputs()) == inputs
    assert list(shapes(loaded.get_outputs())) == ["result_total", "result_parts_0", "result_parts_1", "rows"]
    left, right, bias, shift = torch.randn(5, 3), torch.randn(3), torch.randn(3), torch.randn(5, 1)
    total = (left + bias) * 2 + shift
    assert_agree(run(loaded, [left, right, bias, shift]), [total, right, total, torch.tensor(5)])


def test_a_derived_size_gives_its_root():
    program = export(
        lambda x: torch.ones((x.size(0) - 1) // 2), (torch.ones(7),), dynamic_shapes=[[2 * Dim("n") + 1]]
    )
    assert program(torch.ones(11))[0].shape == (5,)


def test_keywords_keep_their_meaning():
    def model(a, b):
        return a - b

    one, two = torch.ones(1), torch.full((1,), 2.0)
    assert export(model, kwargs={"b": one, "a": two}, input_names=["b", "a"])(a=two, b=one)[0] == 1
    assert export(model, kwargs={"b": one, "a": two}, input_names=["x", "y"])(x=two, y=one)[0] == 1
    assert export(model, (two, {"b": one}), dynamo=False)(two, one)[0] == 1
    assert export(model, (one, one))(two, one)[0] == 1


def test_tied_weights_are_stored_once():
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False))
    model[1].weight = model[0].weight
    proto = check(model, (torch.randint(50, (2, 3)),), (torch.randint(50, (4, 1)),))
    assert [each.name for each in proto.graph.initializer] == ["0.weight"]
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(proto.graph.initializer[0]), model[0].weight.detach()
    )


def test_weights_as_inputs():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    bare = export(model, (x,), export_params=False).model_proto
    assert not bare.graph.initializer
    weight, bias = torch.randn(2, 3), torch.randn(2)
    assert_agree(run(session(bare), [x, weight, bias]), x @ weight.T + bias)
    both = export(model, (x,), keep_initializers_as_inputs=True).model_proto
    assert [each.name for each in both.graph.input] == ["input", "weight", "bias"]
    assert_agree(run(session(both), [x]), model(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.cache, self.history = network(), None, []
        self.register_buffer("total", torch.zeros(20), persistent=False)

    def forward(self, x):
        self.cache = self.layers(x)
        self.history.append(x)
        self.total += x.sum(0)
        return self.cache + self.total


@pytest.mark.parametrize("training", TrainingMode)
def test_the_model_is_left_as_it_was(training):
    model, x = Stateful(), torch.randn(4, 20)
    model.layers[2].eval()
    before, loss = copy.deepcopy(model), model.layers[0](x).square().sum()
    with pytest.warns(OnnxExporterWarning, match="starts afresh"):
        program = torch.onnx.export(model, (x,), training=training, dynamic_shapes=[{0: Dim("n", min=2)}])
    assert [each.training for each in model.modules()] == [each.training for each in before.modules()]
    assert (model.cache, model.history, type(model.total)) == (None, [], torch.Tensor)
    torch.testing.assert_close(dict(model.named_buffers()), dict(before.named_buffers()), rtol=0, atol=0)
    loss.backward()
    assert ("RandomUniformLike" in op_types(program.model_proto)) == (training is TrainingMode.TRAINING)
    if training is not TrainingMode.TRAINING:
        other = torch.randn(7, 20)
        assert_agree(
            run(session(program.model_proto), [other]),
            (before if training is TrainingMode.PRESERVE else before.eval())(other),
        )


class Constrained(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.1, 0.1)
        return super().forward(x)


class Merging(nn.Linear):
    """Moves a term into the weight while it is not training."""

    def train(self, mode=True):
        self.weight.data += self.training - mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + self.training * x.sum(1, keepdim=True)


@pytest.mark.parametrize("layer", [Constrained, Merging])
def test_a_model_that_replaces_its_weights(layer):
    model, x = layer(3, 2), torch.randn(4, 3)
    before = model.weight.detach().clone()
    with pytest.warns(OnnxExporterWarning, match="its weight") if layer is Constrained else nullcontext():
        program = (torch.onnx.export if layer is Constrained else export)(model, (x,))
    torch.testing.assert_close(model.weight.detach(), before)
    assert model.training
    assert_agree(run(session(program.model_proto), [x]), model(x))


def test_lazy_modules_must_have_run():
    model = nn.LazyLinear(2)
    with pytest.raises(RuntimeError, match="call the model"):
        export(model, (torch.ones(1, 3),))
    assert model.has_uninitialized_params()


def test_within_inference_mode_and_autocast():
    model, x = network().eval(), torch.randn(4, 20)
    with torch.inference_mode():
        check(model, (x.clone(),), (torch.randn(2, 20),))

    def mixed(x):
        with torch.autocast("cpu"):
            return model(x).float()

    check(mixed, (x,), (torch.randn(2, 20),), tolerance=0.03)


@pytest.mark.parametrize(("dtype", "code"), [(torch.float16, "FLOAT16"), (torch.bfloat16, "BFLOAT16")])
def test_half_weights_stay_half(dtype, code):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 8), layer, nn.Conv1d(3, 3, 3), nn.BatchNorm1d(3)).to(dtype).eval()
    model.register_forward_hook(lambda module, args, result: result.float())
    proto = check(
        model,
        (torch.randint(50, (2, 3)),),
        (torch.randint(50, (4, 3)),),
        tolerance=4 * torch.finfo(dtype).eps,
    )
    assert {each.data_type for each in proto.graph.initializer if each.name[0] != "/"} == {
        getattr(onnx.TensorProto, code)
    }


@pytest.mark.parametrize("options", [{"external_data": True}, {}])
def test_external_data(tmp_path, monkeypatch, options):
    if not options:
        monkeypatch.setattr(_program, "LARGEST_MESSAGE", 4000)
    model, x = network().eval(), torch.randn(2, 20)
    export(model, (x,), tmp_path / "model.onnx", **options)
    with pytest.raises(ValueError, match="takes a path"):
        export(model, (x,), io.BytesIO(), **options)
    moved = tmp_path.rename(tmp_path.with_name(tmp_path.name + "-moved"))
    assert sorted(path.name for path in moved.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert (moved / "model.onnx").stat().st_size < 2400
    assert_agree(run(session(moved / "model.onnx"), [x]), model(x))


def test_a_failure_leaves_older_files_whole(tmp_path, monkeypatch):
    path, x = tmp_path / "model.onnx", torch.randn(2, 20)
    with pytest.raises(OnnxExporterError):
        export(torch.lgamma, (x,), path)
    assert not list(tmp_path.iterdir())
    export(network(), (x,), path, external_data=True)
    before, write = {file: file.read_bytes() for file in tmp_path.iterdir()}, _program._write_apart

    def disk_fills(*arguments):
        write(*arguments)
        raise OSError("no space")

    monkeypatch.setattr(_program, "_write_apart", disk_fills)
    with pytest.raises(OSError, match="no space"):
        export(network(), (x,), path, external_data=True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_verify_compares_with_the_runtime(tmp_path):
    export(network(), (torch.randn(2, 20),), verify=True)
    with pytest.raises(OnnxExporterError, match="disagree"):
        export(torch.randn_like, (torch.ones(9),), tmp_path / "model.onnx", verify=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"opset_version": 10}, ValueError),
        ({"opset_version": 99}, ValueError),
        ({"f": 3}, TypeError),
        ({"training": True}, TypeError),
        ({"kwargs": {"other": 1}}, TypeError),
        ({"input_names": "input"}, TypeError),
        ({"input_names": ["a", "b"]}, RuntimeError),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError),
        ({"output_names": ["weight"]}, ValueError),
        ({"dynamic_axes": {"input": {2: "n"}}}, ValueError),
        ({"dynamic_axes": {"inptu": {0: "n"}}}, OnnxExporterWarning),
        ({"dynamic_axes": {"output": {0: "n"}}}, OnnxExporterWarning),
        ({"dynamic_shapes": {"other": None}}, ValueError),
        ({"dynamic_shapes": ([Dim("n")],)}, ValueError),
        ({"dynamic_shapes": ([Dim("n"), Dim("n")],)}, ValueError),
        ({"dynamic_shapes": ({0: Dim("n", min=5)},)}, ValueError),
        ({"dynamic_shapes": ({0: 1.5},)}, TypeError),
        ({"custom_opsets": {"mine": 1}}, NotImplementedError),
        ({"export_modules_as_functions": True}, NotImplementedError),
        ({"operator_export_type": torch.onnx.OperatorExportTypes.ONNX_ATEN}, NotImplementedError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error):
        export(nn.Linear(3, 2), (torch.randn(4, 3),), **options)


@torch.library.custom_op("onnx_tests::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


@pytest.mark.parametrize(("name", "op"), [("onnx_tests::halved", halved), ("::gelu", nn.functional.gelu)])
def test_a_registered_symbolic_function_is_not_passed_over_in_silence(name, op):
    example = (torch.randn(3),)
    torch.onnx.register_custom_op_symbolic(name, lambda g, x: g.op("mine::Op", x), 17)
    try:
        with pytest.raises(OnnxExporterError, match="symbolic function"):
            export(lambda x: op(x), example, dynamo=False)
        with pytest.raises(OnnxExporterWarning, match="symbolic function"):
            export(lambda x: op(x), example)
        check(lambda x: op(x), example, dynamo=False, opset_version=16)
        check(torch.sin, example, dynamo=False)
    finally:
        torch.onnx.unregister_custom_op_symbolic(name, 17)
    check(lambda x: op(x), example, dynamo=False)


def test_a_number_cannot_be_dynamic():
    with pytest.raises(NotImplementedError, match="as a tensor"):
        export(lambda x, count: x[:count], (torch.ones(5), 2), dynamic_shapes=(None, Dim.DYNAMIC))


def test_a_bad_example_raises_as_the_model_does():
    with pytest.raises(IndexError):
        export(nn.Embedding(3, 2), (torch.tensor([5]),))
    assert torch.ones(2).sum().item() == 2 and not torch.onnx.is_in_onnx_export()


def test_without_the_extra():
    script = """
import sys
sys.modules["onnx"] = None
import penlight, penlight.onnx
assert not penlight.onnx.is_in_onnx_export() and "numpy" not in sys.modules
penlight.onnx.export(penlight.nn.ReLU(), (penlight.ones(1),))
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ModuleNotFoundError" in finished.stderr and "penlight[onnx]" in finished.stderr


def test_the_example(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "export_onnx.py"
    command = [sys.executable, "-m", "penlight", "run", script, tmp_path / "model.onnx"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "scores: tensor(float) ['batch', 5]" in finished.stdout
    differences = [float(line.split()[-1]) for line in finished.stdout.splitlines() if "difference" in line]
    assert len(differences) == 2 and max(differences) < 1e-4


@pytest.mark.parametrize("count", [1, 2])
def test_each_form_of_dynamic_shapes_for_a_varying_number_of_arguments(count):
    def model(*parts):
        return torch.cat(parts) * 2

    example, other = tuple(torch.randn(count, 3)), tuple(torch.randn(count, 5))
    collection, examples = torch.export.ShapesCollection(), torch.export.AdditionalInputs()
    examples.add(other)
    for part in example:
        collection[part] = {0: Dim.DYNAMIC}
    by_axis, listed = ({0: Dim.DYNAMIC},) * count, ([Dim.DYNAMIC],) * count
    for shapes in (by_axis, listed, (by_axis,), (listed,), {"parts": by_axis}, collection, examples):
        program = torch.onnx.export(model, example, dynamic_shapes=shapes)
        torch.testing.assert_close(program(*other)[0], model(*other))
