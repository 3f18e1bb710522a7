"""Every op's samples, through ATen's names, under a mode, and inside a wrapper subclass."""

import pytest

import penlight as torch
import tests.ops.test_ops  # noqa: F401  (it fills ENTRIES)
from penlight._aten.table import schemas
from tests.aten.watchers import Log, boxed, unboxed
from tests.ops.harness import Arguments, assert_close, gradients, mapped, tensors, weighted_sum
from tests.ops.table import ENTRIES

NAMES = sorted(ENTRIES)


def outcome(entry, sample, wrap=lambda tensor: tensor):
    """The results and the first derivatives."""
    dtype = entry.dtypes[0]
    arguments = Arguments(sample, dtype, grad=dtype.startswith(("float", "complex")) and not entry.writes)
    arguments.args, arguments.kwargs = mapped(wrap, arguments.args), mapped(wrap, arguments.kwargs)
    results = tensors([arguments.to(entry.op)])
    inputs = [tensor for tensor in arguments.tensors() if tensor.requires_grad]
    try:
        slopes = list(gradients(weighted_sum(results), inputs)) if inputs else []
    except NotImplementedError:
        slopes = []
    if "empty" in entry.name or "resize" in entry.name:
        return [torch.tensor(result.shape) for result in results]
    return [*results, *slopes]


@pytest.mark.parametrize("name", NAMES)
def test_a_mode_that_passes_ops_on_changes_nothing(name):
    entry = ENTRIES[name]
    for sample in entry.calls:
        with Log():
            watched = outcome(entry, sample)
        assert_close(watched, outcome(entry, sample), entry.dtypes[0], 10 * entry.tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_a_wrapper_gives_the_same_or_refuses(name):
    entry = ENTRIES[name]
    for sample in entry.calls:
        try:
            wrapped = outcome(entry, sample, boxed)
        except RuntimeError as error:
            assert any(word in str(error) for word in ("subclass", "storage has 0")), error
            continue
        assert_close(mapped(unboxed, wrapped), outcome(entry, sample), entry.dtypes[0], 10 * entry.tolerance)


def test_every_schema_is_an_overload():
    for name, texts in schemas().items():
        packet = getattr(torch.ops.aten, name)
        assert [str(getattr(packet, overload)._schema) for overload in packet] == [
            f"aten::{text.partition(' # ')[0]}" for text in texts
        ]


X = torch.tensor([[-1.0, 0.5, 2.0], [3.0, -0.25, 1.0]], dtype=torch.float64)
IMAGE = torch.arange(32.0, dtype=torch.float64).view(1, 2, 4, 4).sin()
F = torch.nn.functional


def slope(function):
    return torch.func.vjp(function, X)[1](X)[0]


# Functions that are written for ATen alone, each with the same result said another way. The parity tests
# compare every overload with PyTorch's.
OWN = {
    "_adaptive_avg_pool2d": ((IMAGE, [1, 1]), lambda: IMAGE.mean((2, 3), True)),
    "_adaptive_avg_pool3d": ((IMAGE, [1, 1, 1]), lambda: IMAGE.mean((1, 2, 3), True)),
    "_grouped_mm": (
        (X, torch.stack([X.T, 2 * X.T]), torch.tensor([1, 2], dtype=torch.int32)),
        lambda: X @ X.T * torch.tensor([[1], [2]]),
    ),
    "_int_mm": (((40 * X).char(), (40 * X.T).char()), lambda: (1600 * X @ X.T).int()),
    "_local_scalar_dense": ((X[0, 1],), lambda: 0.5),
    "_log_softmax": ((X, 1, False), lambda: X - X.logsumexp(1, True)),
    "_log_softmax_backward_data": (
        (X, X.log_softmax(1), 1, X.dtype),
        lambda: slope(lambda x: x.log_softmax(1)),
    ),
    "_softmax": ((X, 1, False), lambda: X.exp() / X.exp().sum(1, True)),
    "_softmax_backward_data": ((X, X.softmax(1), 1, X.dtype), lambda: slope(lambda x: x.softmax(1))),
    "_to_copy": ((X,), lambda: X),
    "_unsafe_view": ((X, [6]), X.flatten),
    "alias": ((X,), lambda: X),
    "copy": ((X, X[0]), lambda: X[[0, 0]]),
    "einsum": (("ij,kj", [X, X]), lambda: X @ X.T),
    "elu": ((X, 2, 3, 4), lambda: 3 * X.where(X > 0, 2 * (4 * X).expm1())),
    "embedding": ((X, torch.tensor([1, 0])), lambda: X.flip(0)),
    "index": ((X, [None, torch.tensor([2])]), lambda: X[:, 2:]),
    "max_pool2d_with_indices": ((IMAGE, [2, 2]), lambda: F.max_pool2d(IMAGE, 2, return_indices=True)),
    "mse_loss": ((X, 2 * X, 2), lambda: (X * X).sum()),
    "sigmoid_backward": ((X, X.sigmoid()), lambda: slope(torch.sigmoid)),
    "slice": ((X, -1, None, None, 2), lambda: X[:, [0, 2]]),
    "tanh_backward": ((X, X.tanh()), lambda: slope(torch.tanh)),
    "threshold_backward": ((X, X, 0), lambda: slope(torch.relu)),
}


@pytest.mark.parametrize("name", OWN)
def test_a_function_written_for_aten(name):
    args, expected = OWN[name]
    assert_close(getattr(torch.ops.aten, name)(*args), expected(), "float64")


@pytest.mark.parametrize("name", [name for name in NAMES if name.replace(".", "_") in schemas()])
def test_a_packet_agrees_with_the_public_function(name):
    """On each sample that one of its schemas takes. No overload may fail on what its schema allows."""
    entry, packet = ENTRIES[name], getattr(torch.ops.aten, name.replace(".", "_"))
    for sample in entry.calls if "empty" not in name and not packet.op_overloads()[0].is_own else ():
        try:
            result = Arguments(sample, entry.dtypes[0]).to(packet)
        except RuntimeError as error:
            assert str(error).startswith("no overload"), error
        else:
            assert_close(result, Arguments(sample, entry.dtypes[0]).to(entry.op), entry.dtypes[0])
