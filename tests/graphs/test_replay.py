"""An exported module gives the same bits on every call, whether or not a tape serves it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import _C, nn
from penlight._graph import replay
from penlight.export import Dim, export


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(16, 5)

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3))).softmax(-1) * self.head.bias.exp()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def images(batch=2):
    return torch.randn(batch, 3, 20, 20)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def replays(monkeypatch):
    """The tapes that have given results."""
    served, native = [], _C.replay_tape

    def counted(tape, tensors):
        if type(outputs := native(tape, tensors)) is tuple:
            served.append(tape)
        return outputs

    monkeypatch.setattr(_C, "replay_tape", counted)
    return served


@pytest.fixture
def pair():
    """A model, and its exported module with a tape for batches of two. They share their weights."""
    model = Net().eval()
    module = export(model, (images(),), dynamic_shapes=[{0: Dim("batch")}]).module()
    module(images()), module(images())
    return model, module


def agree(model, module, x, calls=4):
    for _ in range(calls):
        x = x.flip(0) * 0.9
        torch.testing.assert_close(module(x), model(x), rtol=0, atol=0)


def test_later_calls_run_no_python(pair, replays):
    agree(*pair, images())
    assert len(replays) == 4 and _C.describe_tape(replays[0])[1] == 0


def test_each_size_and_layout_has_a_tape_up_to_a_limit(pair, replays, monkeypatch):
    monkeypatch.setattr(replay, "MOST_TAPES", 3)
    for x in images(), images().to(memory_format=torch.channels_last), images(5), images(7):
        agree(*pair, x)
    assert len(set(replays)) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda each: each.head.bias.add_(1),
        lambda each: each.head.bias.data.mul_(2),
        lambda each: each.head.bias.detach().numpy().fill(0.5),
        lambda each: setattr(each.head.bias, "data", torch.ones(5)),
        lambda each: setattr(each.head, "bias", nn.Parameter(torch.ones(5))),
        lambda each: each.get_submodule("features.1").running_var.fill_(3),
    ],
)
def test_a_changed_weight_takes_effect(pair, change):
    for _ in range(2):
        for each in pair:
            change(each)
        agree(*pair, images())


def test_a_weight_that_numpy_holds_is_read_on_each_call(pair):
    values = pair[0].head.bias.detach().numpy()
    for _ in range(5):
        values += 1
        agree(*pair, images(), calls=1)


def test_results_outlive_later_calls(pair):
    model, module = pair
    inputs = [images() for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(module), inputs))
    assert all(torch.equal(result, model(x)) for result, x in zip(results, inputs))


def test_gradients_autocast_and_the_profiler_still_see_the_ops(pair):
    model, module = pair
    with torch.enable_grad():
        module(images())[0, 0].backward()
    assert model.head.weight.grad.any()
    with torch.autocast("cpu"):
        agree(model, module, images())
    with torch.profiler.profile() as profile:
        module(images())
    assert any("conv" in event.name for event in profile.events())


def test_a_pickle_is_refused(pair):
    with pytest.raises(pickle.PicklingError, match=r"export\.save"):
        pickle.dumps(pair[1])


def test_a_copy_has_its_own_weights(pair):
    model, module = map(copy.deepcopy, pair)
    pair[0].head.bias.add_(1)
    agree(model, module, images())


def test_an_edit_takes_effect_on_recompiling():
    module = export(Function(lambda x: x.sin() + 1), (torch.ones(3),)).module()
    (node,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
    node.target = torch.ops.aten.cos.default
    agree(lambda x: x.sin() + 1, module, torch.randn(3))
    module.recompile()
    agree(lambda x: x.cos() + 1, module, torch.randn(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.linalg.eigvalsh(x @ x.T) + 1,
        lambda x: x.to(torch.complex64).exp().real * 2,
        lambda x: x.sort(1).values + x.argmax(1, keepdim=True),
        lambda x: x[x > 0.3].sum() + 1,
        lambda x: x * (x > 0.3).sum().item(),
        lambda x: {"same": x, "view": x.T, "new": x + 1, "number": 3, "none": None},
        lambda x: torch.special.zeta(x.abs() + 2, 2.0) * 2,
    ],
)
def test_ops_that_have_no_kernel_on_the_tape(function):
    agree(function, export(Function(function), (torch.randn(6, 6),)).module(), torch.randn(6, 6), calls=8)


def test_each_call_draws_anew():
    module = export(Function(lambda x: F.dropout(x + 1)), (torch.ones(200),)).module()
    assert len({tuple(module(torch.ones(200)).tolist()) for _ in range(5)}) == 5


def test_each_call_updates_state_and_inputs():
    model, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    agree(copy.deepcopy(model), module := export(model, (x,)).module(), x, calls=5)
    assert module.num_batches_tracked == 5
    module, x = export(Function(lambda x: x.add_(1) * 2), (torch.zeros(2),)).module(), torch.zeros(2)
    assert [module(x)[0].item() for _ in range(5)] == [2, 4, 6, 8, 10]


def test_a_bad_index_raises_after_good_ones():
    model = nn.Embedding(4, 8)
    module = export(model, (torch.arange(3),)).module()
    for _ in range(4):
        module(torch.arange(3))
    with pytest.raises(IndexError):
        module(torch.tensor([0, 1, 4]))
    assert torch.equal(module(torch.arange(3) + 1), model.weight[1:])


@pytest.mark.parametrize(
    "kind", [nn.ReLU6, nn.Hardswish, nn.Hardsigmoid, nn.SiLU, nn.Mish, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU]
)
def test_an_activation_in_place_joins_its_convolution(kind, replays):
    model = nn.Sequential(nn.Conv2d(3, 16, 1), kind(inplace=True), nn.Conv2d(16, 16, 1))
    agree(model, export(model, (images(),)).module(), images())
    agree(model[::2], export(model[::2], (images(),)).module(), images())
    assert _C.describe_tape(replays[0])[0] == _C.describe_tape(replays[-1])[0]
