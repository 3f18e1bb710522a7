"""Later calls replay stretches of ops natively, and give what a first call would."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

import penlight as torch
from penlight import _C, jit, nn
from tests.jit.exchange import built, plain
from tests.jit.programs import SCRIPTS, arguments


@pytest.fixture
def replays(monkeypatch):
    """It has an item for each tape that was run to its end."""
    done, replay = [], _C.replay_tape

    def counted(*args):
        outputs = replay(*args)
        done.extend([1] * (type(outputs) is tuple))
        return outputs

    monkeypatch.setattr(_C, "replay_tape", counted)
    return done


@pytest.mark.parametrize("name", [x for x in SCRIPTS if x not in ("hooked", "Raising")])
def test_later_calls_give_the_bits_of_a_first(name, monkeypatch):
    monkeypatch.setattr("penlight.jit._stretches._FEWEST_OPS", 1)
    content, results = jit.script(built(name)).save_to_buffer(), []
    for first_look in (3, 100):
        monkeypatch.setattr("penlight.jit._machine._FIRST_LOOK", first_look)
        model = jit.load(io.BytesIO(content))
        results.append(found := [])
        for turn in range(9):
            with torch.no_grad():
                if turn == 6:
                    for each in model.parameters():
                        each.mul_(0.5)
                found.append(model(*arguments(SCRIPTS[name][1][0], turn)))
    assert repr(plain(results[0])) == repr(plain(results[1]))


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4), nn.Dropout())
        self.register_buffer("shift", torch.rand(4))
        self.scale = 2.0

    def forward(self, x):
        return (self.layers(x) * self.scale + self.shift.exp()).softmax(-1).view(x.size(0), 2, 2)


class Noisy(Deep):
    def forward(self, x):
        return (self.layers(x) + torch.rand_like(x) * torch.randn(4)).sin()


class Counting(Deep):
    def forward(self, x):
        self.shift.add_(1)
        return (self.layers(x) * self.shift).sin()


class Averaging(Deep):
    def forward(self, x):
        self.shift.mul_(0.5).add_(x.mean(0))
        return self.layers(x) * self.shift


class Overwriting(Deep):
    def forward(self, x):
        return self.layers(x.add_(1)).sin().cos()


class Selecting(Deep):
    def forward(self, x):
        y = self.layers(x).sin()
        return y[x > 0].cos()


def loaded(model):
    return jit.load(io.BytesIO(jit.script(model).save_to_buffer()))


def traced(model):
    return jit.trace(model, torch.randn(3, 4))


def traced_and_loaded(model):
    return loaded(traced(model))


every_route = pytest.mark.parametrize("route", [loaded, traced, traced_and_loaded])


def pair(route, kind=Deep):
    """A program, and a module of its own that it must agree with."""
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(kind().eval())
    return route(models[0]), models[1]


def agree(program, model, rows=3, dtype=None):
    for seed in range(7):
        results = []
        for each in (program, model):
            torch.manual_seed(seed)
            x = torch.randn(rows, 4, dtype=dtype)
            with torch.no_grad():
                results.append([each(x), x, each.shift.clone(), torch.rand(1)])
        assert plain(results[0]) == plain(results[1])


CHANGES = {
    "in place": lambda m: m.shift.add_(1),
    "through data": lambda m: m.get_parameter("layers.0.weight").data.mul_(2),
    "through NumPy": lambda m: m.shift.numpy().fill(m.shift[0].item() + 1),
    "new data": lambda m: setattr(m.get_parameter("layers.2.bias"), "data", m.shift.sin()),
    "new tensor": lambda m: setattr(m, "shift", m.shift + 1),
    "state dict": lambda m: m.load_state_dict({key: x / 2 for key, x in m.state_dict().items()}),
    "assigned": lambda m: m.load_state_dict({key: x / 2 for key, x in m.state_dict().items()}, assign=True),
}


@every_route
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_the_weights_takes_effect(route, change, replays):
    both = pair(route)
    for _ in range(3):
        replays.clear()
        agree(*both)
        assert replays
        for each in both:
            CHANGES[change](each)


def test_settings_and_the_mode_take_effect():
    program, model = pair(loaded)
    for scale, training in ((2.0, False), (3.0, False), (-0.0, False), (1.0, True), (1.0, False)):
        program.scale = model.scale = scale
        agree(program.train(training), model.train(training))


@every_route
def test_other_sizes_and_precisions_are_served(route):
    program, model = pair(route)
    for rows in (3, 5, 3):
        agree(program, model, rows)
    with torch.autocast("cpu"):
        agree(program, model)
    agree(program.double(), model.double(), dtype=torch.float64)


@every_route
@pytest.mark.parametrize("kind", [Noisy, Counting, Averaging, Overwriting, Selecting])
def test_draws_writes_and_sizes_from_values_are_made_anew(route, kind):
    agree(*pair(route, kind))


@every_route
def test_gradients_flow_after_replays(route):
    program, model = pair(route)
    agree(program, model)
    for each in (program, model):
        each(torch.ones(3, 4))[0, 0, 0].backward()
    assert plain([x.grad for x in program.parameters()]) == plain([x.grad for x in model.parameters()])


@every_route
def test_results_are_inference_tensors_only_in_that_mode(route):
    program, model = pair(route)
    agree(program, model)
    with torch.inference_mode():
        assert program(torch.ones(3, 4)).is_inference()
    assert not program.requires_grad_(False)(torch.ones(3, 4)).is_inference()


@every_route
def test_threads_share_a_program(route, replays):
    program, model = pair(route)
    batches = torch.randn(200, 300, 4)
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(torch.no_grad()(program.__call__), batches)]
    assert replays and torch.equal(torch.stack(found), torch.stack([*map(model, batches)]))


def test_an_error_in_a_stretch_names_its_op():
    program, model = pair(loaded)
    agree(program, model)
    for _ in range(3):
        with pytest.raises(RuntimeError) as raised, torch.no_grad():
            program(torch.ones(3, 5))
        assert "aten::linear" in str(raised.value.__notes__)


def test_a_bad_value_in_a_replay_is_an_error_and_the_next_call_is_right():
    model = nn.Sequential(nn.Embedding(5, 4), *(nn.Tanh() for _ in range(6))).requires_grad_(False)
    program = loaded(model)
    for _ in range(7):
        assert torch.equal(program(torch.tensor([4])), model(torch.tensor([4])))
        with pytest.raises(RuntimeError, match="aten::embedding"):
            program(torch.tensor([5]))


class Viewing(nn.Module):
    """The view outlives the run of ops, none of which needs a gradient."""

    def forward(self, x):
        y = x.sin().cos().exp().tanh().neg() + 1
        return y, y[0]


class Twice(nn.Module):
    def forward(self, x):
        y = x.sin().cos().exp().tanh().neg() + 1
        return y, y.contiguous()


class Passing(Deep):
    def forward(self, x):
        return (
            self.layers(x).sin().cos(),
            x.contiguous(),
            x[0],
            self.shift[1:],
            torch.zeros(2),
            self.shift * 2,
        )


@every_route
def test_a_gradient_written_into_a_view_reaches_its_base(route):
    program, x = route(Viewing()), torch.ones(3, 4)
    for _ in range(7):
        (whole, row), weight = program(x), torch.ones(4, requires_grad=True)
        row.add_(weight)
        whole.sum().backward()
        assert row._base is whole and weight.grad.tolist() == [1] * 4


@every_route
def test_a_result_that_is_given_twice_is_one_tensor(route, replays):
    program = route(Twice())
    assert all(first is second for first, second in map(program, torch.ones(7, 3, 4))) and replays


@every_route
def test_results_share_memory_with_what_they_would(route):
    program, model = pair(route, Passing)
    for _ in range(7):
        results = []
        for each in (program, model):
            with torch.no_grad():
                outputs = each(x := torch.ones(3, 4))
                for output in outputs:
                    output.add_(1)
            results.append([outputs, x, x._version, outputs[1] is x, each.shift.clone()])
        assert plain(results[0]) == plain(results[1])


def test_a_block_without_gradients_is_replayed_and_the_rest_has_them(replays):
    class Partly(Deep):
        def forward(self, x):
            with torch.no_grad():
                scale = self.layers(x).sin().cos().exp()
            return self.layers(x).sin().cos().exp() * scale

    both = pair(loaded, Partly)
    for _ in range(7):
        for each in both:
            each(torch.ones(3, 4)).sum().backward()
    assert replays and plain([x.grad for x in both[0].parameters()]) == plain(
        [x.grad for x in both[1].parameters()]
    )


def test_frozen_layers_are_replayed_before_one_that_learns(replays):
    class Learning(Deep):
        def forward(self, x):
            shift, y = self.shift, self.layers(x).sin().cos().exp()
            return y * shift if len(shift) > 1 else y

    both = pair(loaded, Learning)
    for each in both:
        each.requires_grad_(False).shift.requires_grad_()
        for _ in range(7):
            each(torch.ones(3, 4)).sum().backward()
    assert replays and torch.equal(both[0].shift.grad, both[1].shift.grad)
