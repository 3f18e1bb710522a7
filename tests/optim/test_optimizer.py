"""Groups, hooks and saved state."""

import copy
import pickle
import subprocess
import sys

import pytest

import penlight
from penlight import nn, optim
from penlight.optim.optimizer import register_optimizer_step_post_hook, required


def with_grad(*shape, grad=1.0):
    param = nn.Parameter(penlight.zeros(shape))
    param.grad = penlight.full(shape, grad)
    return param


def test_groups_have_their_own_options():
    slow, fast, late = with_grad(1), with_grad(1), with_grad(1)
    optimizer = optim.SGD([{"params": slow}, {"params": [fast], "lr": 4.0}], lr=1.0)
    optimizer.add_param_group({"params": iter([late]), "maximize": True})
    optimizer.step()
    assert [slow.item(), fast.item(), late.item()] == [-1, -4, 1]


def test_parameter_without_gradient_gets_no_step_and_no_state():
    idle, busy = nn.Parameter(penlight.ones(2)), with_grad(2)
    optimizer = optim.AdamW([idle, busy])
    optimizer.step()
    assert idle.tolist() == [1, 1]
    assert list(optimizer.state_dict()["state"]) == [1]


def test_zero_grad():
    param = with_grad(2)
    optimizer, grad = optim.SGD([param]), param.grad
    optimizer.zero_grad(set_to_none=False)
    assert param.grad is grad and grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert param.grad is None


def test_closure_runs_with_gradients_enabled():
    param = nn.Parameter(penlight.tensor(3.0))

    def closure():
        loss = param * param
        loss.backward()
        return loss

    with penlight.no_grad():
        assert optim.SGD([param], lr=0.5).step(closure).item() == 9
    assert param.item() == 0


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda p: optim.SGD(p), TypeError),
        (lambda p: optim.SGD([]), ValueError),
        (lambda p: optim.SGD([1.0]), TypeError),
        (lambda p: optim.SGD([p * 2]), ValueError),
        (lambda p: optim.SGD([{"params": {p}}]), TypeError),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), ValueError),
        (lambda p: optim.SGD([("named", p), with_grad(1)]), ValueError),
        (lambda p: optim.SGD([{"params": [("named", p)]}, {"params": with_grad(1)}]), ValueError),
        (lambda p: optim.SGD([p], lr=-1), ValueError),
        (lambda p: optim.SGD([p], lr=penlight.ones(2)), ValueError),
        (lambda p: optim.SGD([p], nesterov=True), ValueError),
        (lambda p: optim.Adam([p], betas=(0.9, 1.0)), ValueError),
        (lambda p: optim.Adam([p], eps=float("nan")), ValueError),
        (lambda p: optim.Adam([p], fused=True, foreach=True), RuntimeError),
        (lambda p: optim.Rprop([p], etas=(1.5, 2)), ValueError),
        (lambda p: optim.Optimizer([p], {"lr": required}), ValueError),
    ],
)
def test_bad_arguments(build, error):
    with pytest.raises(error):
        build(with_grad(2))


def test_step_hooks_run_once_around_a_subclass_that_calls_its_base():
    class Counting(optim.SGD):
        def step(self, closure=None, note="plain"):
            events.append(note)
            return super().step(closure)

    events, _ = [], optim.SGD([with_grad(1)])
    optimizer = Counting([with_grad(1)])
    handles = [
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"note": "replaced"})),
        register_optimizer_step_post_hook(lambda *_: events.append("global")),
        optimizer.register_step_post_hook(lambda *_: events.append("own")),
    ]
    optimizer.step()
    for handle in handles:
        handle.remove()
    optimizer.step()
    assert events == ["replaced", "own", "global", "plain"]


def test_state_dict_hooks():
    optimizer, events = optim.SGD([with_grad(1)]), []
    optimizer.register_state_dict_pre_hook(lambda _: events.append("second"))
    optimizer.register_state_dict_pre_hook(lambda _: events.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda _, state: {"wrapped": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda _: events.append("loaded"))
    optimizer.load_state_dict(optimizer.state_dict())
    assert events == ["first", "second", "loaded"]


def test_loaded_state_is_a_copy_in_the_parameters_dtype():
    first, second = with_grad(2), nn.Parameter(penlight.zeros(2, dtype=penlight.float64))
    donor, twin, heir = optim.Adam([first]), optim.Adam([with_grad(2)]), optim.Adam([("name", second)])
    donor.step()
    for other in (twin, heir):
        other.load_state_dict(donor.state_dict())
    before = donor.state[first]["exp_avg"].tolist()
    twin.step()
    assert (donor.state[first]["step"].item(), donor.state[first]["exp_avg"].tolist()) == (1, before)
    assert [entry.dtype for entry in heir.state[second].values()] == [
        penlight.float32,
        *[penlight.float64] * 2,
    ]
    assert heir.param_groups[0]["param_names"] == ["name"]


@pytest.mark.parametrize(
    ("donor", "error"),
    [
        (lambda: optim.Adam([with_grad(2), with_grad(2)]), ValueError),
        (lambda: optim.SGD([with_grad(2)]), KeyError),
    ],
)
def test_refused_load_changes_nothing(donor, error):
    param = with_grad(2)
    optimizer = optim.Adam([param], lr=0.5)
    optimizer.step()
    with pytest.raises(error):
        optimizer.load_state_dict(donor().state_dict())
    assert (optimizer.param_groups[0]["lr"], optimizer.state[param]["step"].item()) == (0.5, 1)


def test_state_of_another_shape_is_refused_before_any_update():
    donor, params = optim.Adam([with_grad(2), with_grad(1)]), [with_grad(2), with_grad(3)]
    donor.step()
    optimizer = optim.Adam(params)
    optimizer.load_state_dict(donor.state_dict())
    with pytest.raises(RuntimeError, match=r"shape \(3,\).*shape \(1,\)"):
        optimizer.step()
    assert params[0].tolist() == [0, 0]


def test_old_checkpoints_load():
    param = with_grad(1)
    adam = optim.Adam([param])
    moments = {"step": 4, "exp_avg": penlight.ones(1), "exp_avg_sq": penlight.ones(1)}
    group = {"lr": 0.1, "betas": (0.0, 0.0), "eps": 0, "weight_decay": 0, "params": [140_000]}
    adam.load_state_dict({"state": {140_000: moments}, "param_groups": [group]})
    adam.step()
    assert (adam.state[param]["step"].item(), param.item()) == (5, pytest.approx(-0.1))

    sgd = optim.SGD([param], lr=1.0, momentum=0.5, dampening=0.5)
    sgd.load_state_dict({**sgd.state_dict(), "state": {0: {"momentum_buffer": None}}})
    sgd.step()
    assert param.item() == pytest.approx(-1.1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_trains_its_own_parameters(duplicate):
    param = with_grad(1)
    optimizer = optim.SGD([param], lr=1.0, momentum=0.5)
    optimizer.step()
    other, twin = duplicate((param, optimizer))
    other.grad = penlight.ones(1)
    twin.step()
    assert (param.item(), other.item()) == (-1, -2.5)


def test_first_adam_step_does_not_import_numpy():
    program = (
        "import sys, penlight; p = penlight.ones(3, requires_grad=True); p.grad = penlight.ones(3);"
        "o = penlight.optim.Adam([p]); o.step(); o.zero_grad(); print('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("kind", "name"), [("Adam", "exp_avg"), ("Muon", "momentum_buffer"), ("Adafactor", "row_var")]
)
def test_single_precision_state_of_half_weights_survives_loading(kind, name):
    weight = penlight.ones(3, 1, dtype=penlight.bfloat16, requires_grad=True)
    weight.grad = penlight.ones_like(weight)
    optimizer = getattr(optim, kind)([weight])
    optimizer.step()
    saved = copy.deepcopy(optimizer.state_dict())
    saved["state"][0][name] = moment = penlight.full((3, 1), 0.123456)
    saved["state"][0]["count"] = penlight.tensor(1001)
    optimizer.load_state_dict(saved)
    assert penlight.equal(optimizer.state[weight][name].float(), moment)
    assert optimizer.state[weight]["count"].item() == 1001
    optimizer.step()
    assert optimizer.state[weight][name].dtype is penlight.float32


@pytest.mark.parametrize(("kind", "name"), [("NAdam", "mu_product"), ("ASGD", "eta"), ("ASGD", "mu")])
def test_a_differentiable_step_has_gradients_for_the_numbers_in_its_state(kind, name):
    def stepped(number):
        weight = penlight.ones(2, dtype=penlight.double, requires_grad=True) * 1
        weight.grad = penlight.full_like(weight, 0.3)
        optimizer = getattr(optim, kind)([weight], lr=0.5, differentiable=True)
        state = optimizer.state[weight]
        state.update({key: penlight.full_like(weight, 0.2) for key in ("exp_avg", "exp_avg_sq", "ax")})
        state.update({"step": penlight.tensor(4.0, dtype=penlight.double), name: number * 1})
        optimizer.step()
        return weight + state["ax"]

    number = penlight.tensor(0.7, dtype=penlight.double, requires_grad=True)
    assert penlight.autograd.gradcheck(stepped, number)
