import gc
import weakref
from contextlib import contextmanager

import pytest

import penlight as torch
from penlight import nn
from penlight.autograd.graph import disable_saved_tensors_hooks, save_on_cpu, saved_tensors_hooks
from penlight.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential

both_forms = pytest.mark.parametrize("reentrant", [True, False])


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x**3
        ctx.save_for_backward(x, None, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, _, result = ctx.saved_tensors
        return grad * 3 * result / x


class Block(nn.Module):
    """Has primitives, fused ops, a Function, a write and random numbers."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3)
        self.lstm, self.conv = nn.LSTM(4, 4), nn.Conv1d(3, 3, 3, padding=1)

    def forward(self, x):
        x = self.lstm(self.encoder(x))[0]
        return Cube.apply(nn.functional.max_pool1d(self.conv(x).relu_(), 3, 1, 1) + 1)


def gradients(model, run):
    torch.manual_seed(1)
    model.zero_grad()
    x = torch.randn(2, 3, 4, requires_grad=True)
    output = run(x)
    torch.rand(3)
    output.square().sum().backward()
    return [output, x.grad, *(parameter.grad for parameter in model.parameters()), torch.rand(1)]


def assert_same(found, expected):
    assert all(torch.equal(a, b) for a, b in zip(found, expected, strict=True))


@both_forms
def test_gradients_and_the_random_stream_are_as_without(reentrant):
    model = Block()
    found = gradients(model, lambda x: checkpoint(model, x, use_reentrant=reentrant))
    assert_same(found, gradients(model, model))


@both_forms
@pytest.mark.parametrize("inner", [True, False])
def test_checkpoints_nest(reentrant, inner, recwarn):
    model = nn.Sequential(Block(), Block(), nn.Tanh())

    def segments(x):
        return checkpoint_sequential(model, 3, x, use_reentrant=inner)

    found = gradients(model, lambda x: checkpoint(segments, x, use_reentrant=reentrant))
    assert_same(found, gradients(model, model))


@both_forms
def test_the_second_run_has_the_autocast_of_the_first(reentrant):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    cast = torch.autocast("cpu")
    found = gradients(model, cast(lambda x: checkpoint(model, x, use_reentrant=reentrant)))
    assert_same(found, gradients(model, cast(model)))


@both_forms
def test_intermediate_memory_is_freed(reentrant):
    owners = []

    def function(x):
        array = x.detach().numpy() * 2
        owners.append(weakref.ref(array))
        return x * torch.from_numpy(array)

    x = torch.ones(3, requires_grad=True)
    kept, dropped = function(x), checkpoint(function, x, use_reentrant=reentrant)
    assert [owner() is None for owner in owners] == [False, True]
    dropped.sum().backward()
    assert owners[2]() is None and x.grad.tolist() == kept.tolist()


def test_second_derivatives_keywords_and_nested_values():
    def function(pair, *, scale):
        return {"out": (pair[0] * pair[1]).softmax(0).sin() * Cube.apply(scale)}

    def run(a, b, c):
        return checkpoint(function, [a, b], scale=c, use_reentrant=False)["out"]

    inputs = [(torch.rand(3, dtype=torch.float64) + 1).requires_grad_() for _ in range(3)]
    assert torch.autograd.gradcheck(run, inputs) and torch.autograd.gradgradcheck(run, inputs)


@pytest.mark.parametrize("early_stop", [True, False])
def test_early_stop_and_contexts(early_stop):
    log = []

    @contextmanager
    def noting(name):
        log.append(name)
        yield

    def function(x):
        y = x.sin()
        log.append("end")
        return y

    options = {"early_stop": early_stop, "context_fn": lambda: (noting("first"), noting("second"))}
    checkpoint(function, torch.ones((), requires_grad=True), use_reentrant=False, **options).backward()
    assert log == ["first", "end", "second"] + ["end"] * (not early_stop)


def test_misuse_is_refused():
    x = torch.ones(3, requires_grad=True)
    sizes = iter([3, 2])
    with pytest.raises(CheckpointError, match="first run"):
        checkpoint(lambda x: x[: next(sizes)].sin(), x, use_reentrant=False).sum().backward()
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        torch.autograd.grad(checkpoint(torch.sin, x, use_reentrant=True).sum(), x)
    with pytest.raises(ValueError, match="use_reentrant=False"):
        checkpoint(torch.sum, x, dim=0, use_reentrant=True)
    with pytest.raises(RuntimeError, match="inplace"):
        checkpoint(lambda x: x.exp().add_(1).sin(), x, use_reentrant=False).sum().backward()
    y = x * 2
    z = checkpoint(torch.sin, y, use_reentrant=False)
    y.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        z.sum().backward()
    assert x.grad is None


def test_hooks_replace_what_is_saved():
    x = torch.tensor([2.0], requires_grad=True)
    with saved_tensors_hooks(lambda t: t.tolist(), lambda values: torch.tensor(values) * 10):
        square = x * x
    (square + x.pow(2)).backward(retain_graph=True)
    assert x.grad.item() == 44
    square.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        square.backward()


def test_hooks_keep_history_and_make_no_cycle():
    x = torch.rand(3, dtype=torch.float64).add(1).requires_grad_()
    with save_on_cpu():
        assert torch.autograd.gradgradcheck(lambda x: Cube.apply(x.exp()).log_softmax(0), x)
    gc.disable()
    try:
        with saved_tensors_hooks(lambda t: t, lambda t: t):
            node = weakref.ref(x.exp().grad_fn)
        assert node() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("unpacked", "error"), [(None, TypeError), (torch.ones(1), RuntimeError)])
def test_a_wrong_unpack_is_refused(unpacked, error):
    with saved_tensors_hooks(lambda t: None, lambda _: unpacked):
        y = torch.ones(2, 3, requires_grad=True).softmax(1)
    with pytest.raises(error, match="unpack hook"):
        y.sum().backward()


def test_hooks_can_be_forbidden():
    with (
        disable_saved_tensors_hooks("not here"),
        pytest.raises(RuntimeError, match="not here"),
        save_on_cpu(),
    ):
        pass
