"""A captured graph agrees with its program at other sizes, or else fails one of its own checks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import penlight as torch
from penlight import nn
from penlight._graph.capture import capture
from penlight._graph.guards import CaptureError
from tests.graphs.samples import as_model, at_other_sizes, usable
from tests.ops.harness import tensors
from tests.ops.test_ops import ENTRIES

REFUSED = {"as_strided_", "Tensor.set_"}


def check_entry(entry):
    for sample, inputs, _ in usable(entry, 2):

        def model(*given, op=as_model(entry, sample)):  # noqa: B008
            results = tensors(op(*given))
            return results, [tuple(result.shape) for result in results]

        captured = capture(model, inputs)
        for others, (expected, shapes) in at_other_sizes(model, sample, inputs):
            try:
                found, sizes = captured(*others)
            except RuntimeError as error:
                assert "exported only for" in str(error)
                continue
            assert list(sizes) == shapes
            torch.testing.assert_close(list(found), expected, equal_nan=True, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_samples_and_the_formulas_for_their_shapes():
    refused = set()
    for name, entry in ENTRIES.items():
        try:
            check_entry(entry)
        except CaptureError:
            refused.add(name)
        except Exception as error:
            error.add_note(f"in the entry {name}")
            raise
    assert refused == REFUSED


def targets(captured):
    return [str(node.target) for node in captured.graph.nodes if node.op == "call_function"]


def test_layers_stay_whole_and_weights_keep_their_paths():
    model = nn.Sequential(
        nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(6, 6), nn.LSTM(6, 2)
    )
    captured = capture(model.eval(), (torch.randn(2, 3, 8),))
    whole = {"conv1d.default", "batch_norm.default", "relu_.default", "linear.default", "lstm.input"}
    assert {f"aten.{name}" for name in whole} <= {*targets(captured)}
    assert captured.attributes["1.running_mean"] is model[1].running_mean
    x = torch.randn(5, 3, 8)
    torch.testing.assert_close(captured(x)[0], model(x)[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: x * max(x.size(0), 3),
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x * int(x.sum()),
        lambda x: x.squeeze().sum(-1) * x.squeeze().ndim,
    ],
)
def test_a_trace_checks_what_it_assumed(function):
    captured = capture(function, (torch.ones(4, 3),))
    torch.testing.assert_close(captured(torch.ones(4, 3)), function(torch.ones(4, 3)))
    with pytest.raises(RuntimeError, match="exported only for"):
        captured(-torch.ones(1, 3))
    with pytest.raises(RuntimeError, match="2 dimensions"):
        captured(torch.ones(4, 3, 1))


def test_an_empty_input_is_checked_only_where_a_formula_relies_on_it():
    assert capture(lambda x: x.view(x.size(0), 3, 1), (torch.ones(4, 3),))(torch.ones(0, 3)).shape == (
        0,
        3,
        1,
    )
    with pytest.raises(RuntimeError, match=">= 1"):
        capture(lambda x: torch.ones(x[:1].shape), (torch.ones(4, 3),))(torch.ones(0, 3))


def test_a_program_that_notices_the_capture_is_refused():
    with pytest.raises(CaptureError, match="disagrees"):
        capture(lambda x: x * (2 if type(x.size(0)) is int else 3), (torch.ones(4, 3),))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: torch.Tensor.size(x, 0),
        lambda x: torch._C.TensorBase.size(x, dim=0),
        lambda x, size=torch.Tensor.size: size(x)[0],
        lambda x, numel=torch.Tensor.numel: numel(x) // 3,
        lambda x: torch.Tensor.shape.__get__(x)[0],
        lambda x: torch.Tensor.numel(x) // 3,
        lambda x: torch.Tensor.nelement(x) // 3,
        lambda x: torch.Tensor.__len__(x),
        lambda x: torch.Tensor.stride(x.t().contiguous(), 0),
        lambda x: torch.Tensor.storage_offset(x.t().contiguous()[1]),
        lambda x: x.as_subclass(torch.Tensor).size(0),
        lambda x: torch.Tensor.as_subclass(x, torch.Tensor).size(0),
    ],
)
def test_a_size_that_matters_only_in_larger_inputs_is_checked(read):
    captured = capture(lambda x: x * 2 if read(x) > 9 else x * 3, (torch.ones(4, 3),))
    assert torch.equal(captured(torch.ones(4, 3)), torch.full((4, 3), 3.0))
    with pytest.raises(RuntimeError, match="exported only for"):
        captured(torch.ones(12, 3))


def test_methods_from_the_class_serve_traced_and_plain_tensors_on_any_thread():
    def model(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(capture, torch.neg, (plain,)).result()
        return x * size(x, 0) * size(plain, 0) * item(x[0])

    size, item, plain = torch.Tensor.size, torch.Tensor.item, torch.ones(2)
    assert capture(model, (torch.ones(4),))(torch.full((3,), 2.0)).tolist() == [24, 24, 24]


def test_a_tensor_that_takes_another_class():
    class Marked(torch.Tensor):
        pass

    captured = capture(lambda x: x.as_subclass(torch.Tensor).mul_(2) + x, (torch.ones(4),))
    assert captured(torch.ones(2)).tolist() == [4, 4]
    with pytest.raises(CaptureError, match="becomes a Marked"):
        capture(lambda x: x * x.as_subclass(Marked).size(0), (torch.ones(4),))
