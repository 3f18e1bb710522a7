"""Schedules of learning rates."""

import pytest

import penlight
from penlight import optim
from penlight.optim import lr_scheduler as lr

SCHEDULES = {
    "lambda": (lambda o: lr.LambdaLR(o, lambda n: n + 1), [1, 2, 3, 4, 5]),
    "multiplicative": (lambda o: lr.MultiplicativeLR(o, lambda n: n + 1), [1, 2, 6, 24, 120]),
    "step": (lambda o: lr.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    "multi-step": (lambda o: lr.MultiStepLR(o, [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125, 0.125]),
    "exponential": (lambda o: lr.ExponentialLR(o, 2), [1, 2, 4, 8, 16]),
    "constant": (lambda o: lr.ConstantLR(o, 0.5, 3), [0.5, 0.5, 0.5, 1, 1]),
    "linear": (lambda o: lr.LinearLR(o, 0.25, 1, 3), [0.25, 0.5, 0.75, 1, 1]),
    "polynomial": (lambda o: lr.PolynomialLR(o, 2, 2), [1, 0.25, 0, 0, 0]),
    "cosine": (lambda o: lr.CosineAnnealingLR(o, 2), [1, 0.5, 0, 0.5, 1]),
    "restarts": (lambda o: lr.CosineAnnealingWarmRestarts(o, 1, 2), [1, 1, 0.5, 1, 0.85355339]),
    "cyclic": (lambda o: lr.CyclicLR(o, 1, 3, 1, mode="triangular2"), [1, 3, 1, 2, 1]),
    "one-cycle": (
        lambda o: lr.OneCycleLR(o, 4, 5, pct_start=0.6, div_factor=2, final_div_factor=2),
        [2, 3, 4, 2.5, 1],
    ),
    "chained": (
        lambda o: lr.ChainedScheduler([lr.ConstantLR(o, 0.5, 2), lr.ExponentialLR(o, 2)]),
        [0.5, 1, 4, 8, 16],
    ),
    "restarts-in-sequential": (
        lambda o: lr.SequentialLR(o, [lr.CosineAnnealingWarmRestarts(o, 3), lr.ExponentialLR(o, 2)], [4]),
        [1, 0.75, 0.25, 1, 1],
    ),
    "sequential": (
        lambda o: lr.SequentialLR(o, [lr.ConstantLR(o, 0.5), lr.ExponentialLR(o, 2)], [2]),
        [0.5, 0.5, 1, 2, 4],
    ),
}


def sgd(rate=1.0):
    return optim.SGD([penlight.zeros(1)], lr=rate)


def rates(scheduler, steps):
    history = []
    for _ in range(steps):
        history += scheduler.get_last_lr()
        assert float(scheduler.optimizer.param_groups[0]["lr"]) == float(history[-1])
        scheduler.optimizer.step()
        scheduler.step()
    return [float(rate) for rate in history]


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates(name):
    build, expected = SCHEDULES[name]
    assert rates(build(sgd()), 5) == pytest.approx(expected)


@pytest.mark.parametrize("name", SCHEDULES)
def test_rate_that_is_a_tensor_is_changed_in_place(name):
    (build, expected), rate = SCHEDULES[name], penlight.tensor(1.0)
    scheduler = build(sgd(rate))
    assert rates(scheduler, 5) == pytest.approx(expected, abs=1e-6)
    assert scheduler.optimizer.param_groups[0]["lr"] is rate


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_from_state_dicts(name):
    build, expected = SCHEDULES[name]
    first, second = build(sgd()), build(sgd())
    rates(first, 3)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    assert rates(second, 2) == pytest.approx(expected[3:])


def test_plateau_waits_cuts_cools_down_and_stops_at_the_floor():
    scheduler, history = lr.ReduceLROnPlateau(sgd(), factor=0.5, patience=1, cooldown=1, min_lr=0.3), []
    for loss in [3, 2, 2, 2, 2, 2, 2, 2]:
        scheduler.step(penlight.tensor(float(loss)))
        history += scheduler.get_last_lr()
    assert history == [1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3]


def test_stepping_before_the_optimizer_warns():
    with pytest.warns(UserWarning, match="before the optimizer"):
        lr.StepLR(sgd(), 1).step()


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda o: lr.StepLR("sgd", 1), TypeError),
        (lambda o: lr.StepLR(o, 1, last_epoch=3), KeyError),
        (lambda o: lr.LambdaLR(o, [abs, abs]), ValueError),
        (lambda o: lr.LinearLR(o, 0), ValueError),
        (lambda o: lr.ConstantLR(o, 2), ValueError),
        (lambda o: lr.CyclicLR(o, 0.1, 1, mode="square"), ValueError),
        (lambda o: lr.CyclicLR(o, 0.1, 1, base_momentum=[0.1, 0.2]), ValueError),
        (lambda o: lr.OneCycleLR(o, 1), ValueError),
        (lambda o: lr.OneCycleLR(o, 1, 10, max_momentum=[0.1, 0.2]), ValueError),
        (lambda o: lr.CosineAnnealingWarmRestarts(o, 0), ValueError),
        (lambda o: lr.ReduceLROnPlateau(o, factor=1), ValueError),
        (lambda o: lr.SequentialLR(o, [lr.StepLR(sgd(), 1)], []), ValueError),
        (lambda o: lr.ChainedScheduler([]), ValueError),
    ],
)
def test_bad_arguments_leave_the_optimizer_alone(build, error):
    optimizer = sgd()
    before = optimizer.state_dict()
    with pytest.raises(error):
        build(optimizer)
    assert optimizer.state_dict() == before


def test_a_group_that_the_schedule_does_not_know_is_reported():
    optimizer = sgd()
    scheduler = lr.LambdaLR(optimizer, lambda step: 0.5)
    optimizer.step()
    optimizer.add_param_group({"params": [penlight.zeros(1)]})
    with pytest.raises(ValueError, match="1 of 2 parameter groups"):
        scheduler.step()


def test_a_scheduler_keeps_its_own_copy_of_a_tensor_setting():
    top, optimizer = penlight.tensor(0.9), sgd(0.1)
    lr.CyclicLR(optimizer, 0.1, 0.2, max_momentum=top)
    top.zero_()
    assert optimizer.param_groups[0]["max_momentum"] == pytest.approx(0.9)


def test_a_rate_set_after_the_optimizer_is_loaded_outlasts_loading_the_scheduler():
    first, second = lr.StepLR(sgd(), 2), lr.StepLR(sgd(), 2)
    rates(first, 3)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.optimizer.param_groups[0]["lr"] = 0.7
    second.load_state_dict(first.state_dict())
    assert second.optimizer.param_groups[0]["lr"] == 0.7


def test_a_plateau_schedule_alone_restores_its_cut():
    first, second = (lr.ReduceLROnPlateau(sgd(), factor=0.5, patience=0) for _ in range(2))
    first.step(1), first.step(1)
    second.load_state_dict(first.state_dict())
    assert second.optimizer.param_groups[0]["lr"] == 0.5


def test_loading_leaves_the_momentum_alone_before_a_cycle_has_begun():
    def build():
        optimizer = optim.SGD([penlight.ones(1, requires_grad=True)], lr=0.1, momentum=0.9)
        parts = [lr.ConstantLR(optimizer), lr.OneCycleLR(optimizer, 0.3, 20)]
        return optimizer.param_groups[0], lr.SequentialLR(optimizer, parts, [3])

    (wanted, saved), (found, resumed) = build(), build()
    resumed.load_state_dict(saved.state_dict())
    assert found["momentum"] == wanted["momentum"]
