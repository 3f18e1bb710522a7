"""Each op of the samples table is exported rightly, also for other sizes, or else is refused."""

import warnings

import pytest

import penlight
from penlight.export import Dim
from penlight.onnx.errors import OnnxExporterError, OnnxExporterWarning
from tests.onnx.runtime import assert_agree, run, session
from tests.ops.harness import Arguments, mapped, tensors
from tests.ops.table import Call, Data
from tests.ops.test_ops import ENTRIES

SAMPLES_EACH = 2
ESSENTIAL = """
    add sub mul div pow exp log sqrt tanh sigmoid erf clamp where masked_fill relu gelu silu softmax
    log_softmax sum mean amax argmax max var norm logsumexp cumsum any all topk sort argsort matmul bmm
    addmm linear einsum conv1d conv2d conv3d conv_transpose2d max_pool2d avg_pool2d adaptive_avg_pool2d
    interpolate grid_sample pad batch_norm layer_norm group_norm instance_norm rms_norm embedding
    scaled_dot_product_attention lstm gru cat stack split chunk permute expand repeat flip roll gather
    scatter index_select tril cross_entropy
"""


def as_model(entry, sample):
    template = Arguments(sample, "float32")

    def model(*inputs):
        given = iter(inputs)
        parts = template.args, template.kwargs
        args, kwargs = mapped(lambda leaf: next(given) if penlight.is_tensor(leaf) else leaf, parts)
        return entry.op(*args, **kwargs)

    return model


def is_ordinary(tensor):
    """Runtimes lack many kernels for float64 and bfloat16, and ONNX leaves NaN open in many ops."""
    return tensor.dtype in (penlight.float32, penlight.int64, penlight.bool) and tensor.isfinite().all()


def grown(sample, size):
    def grow(leaf):
        if type(leaf) is not Data:
            return leaf
        return Data(tuple(old + 3 * (old == size) for old in leaf.shape), leaf.low, leaf.high, False)

    return Arguments(Call(mapped(grow, sample.args), mapped(grow, sample.kwargs)), "float32").tensors()


def fits(loaded, inputs):
    ports = zip(loaded.get_inputs(), inputs)
    return all(
        type(size) is str or size == given for port, x in ports for size, given in zip(port.shape, x.shape)
    )


def usable(entry):
    is_uninitialised = "empty" in entry.name or entry.name.endswith((".new", "resize_", "resize_as_"))
    if entry.random or is_uninitialised or "float32" not in entry.dtypes:
        return
    for sample in entry.calls[:SAMPLES_EACH]:
        inputs = Arguments(sample, "float32").tensors()
        results = tensors(as_model(entry, sample)(*(x.clone() for x in inputs)))
        if inputs and results and all(map(is_ordinary, inputs + results)):
            yield sample, inputs, results


def check_entry(entry):
    """How many samples agreed."""
    count = 0
    for sample, inputs, results in usable(entry):
        model, axes = as_model(entry, sample), [[Dim.AUTO] * x.ndim for x in inputs]
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                program = penlight.onnx.export(model, tuple(inputs), dynamic_shapes=axes)
            except OnnxExporterError:
                continue
        loaded = session(program.model_proto)
        assert_agree(run(loaded, inputs), results)
        count += 1
        if any(each.category is OnnxExporterWarning for each in caught):
            continue
        for size in {size for x in inputs for size in x.shape}:
            others = grown(sample, size)
            try:
                expected = model(*(x.clone() for x in others))
            except (RuntimeError, IndexError, ValueError, AssertionError):
                continue
            if fits(loaded, others):
                assert_agree(run(loaded, others), expected)
    return count


@pytest.mark.filterwarnings("ignore")
def test_samples():
    exported = set()
    for name, entry in ENTRIES.items():
        try:
            if check_entry(entry):
                exported.add(name.rpartition(".")[2])
        except Exception as error:
            error.add_note(f"in the entry {name}")
            raise
    assert sorted(set(ESSENTIAL.split()) - exported) == []
