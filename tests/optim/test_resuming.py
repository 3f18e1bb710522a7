"""However a schedule is resumed, it goes on as the uninterrupted run does."""

import copy
import gc
import pickle
import random
import weakref

import pytest

import penlight
from penlight import optim
from penlight.optim import lr_scheduler as lr

pytestmark = pytest.mark.filterwarnings("ignore:the scheduler stepped before")  # a whole steps its parts


class Recursive(lr.LRScheduler):
    def get_lr(self):
        return [group["lr"] * (0.9 - 0.01 * self.last_epoch) + 0.001 for group in self.optimizer.param_groups]


class SlowerStep(lr.StepLR):
    def get_lr(self):
        return [rate * 0.97 if self.last_epoch else rate for rate in super().get_lr()]


class Counting(lr.LRScheduler):
    """Works from a count of its own, which it resumes by itself."""

    def __init__(self, optimizer, last_epoch=-1):
        self.count = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        self.count += 1
        return [rate / (self.count + 2) for rate in self.base_lrs]


class WarmUp(lr.LRScheduler):
    """Leaves its steps to another once it is over. Its state holds that scheduler itself."""

    def __init__(self, optimizer, after_scheduler, last_epoch=-1):
        self.after_scheduler, self.finished = after_scheduler, False
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        self.finished = self.last_epoch >= 3
        return [rate * min(self.last_epoch + 1, 4) / 4 for rate in self.base_lrs]

    def step(self):
        self.after_scheduler.step() if self.finished else super().step()


class PartFirst(WarmUp):
    def state_dict(self):
        return {**super().state_dict(), "after_scheduler": self.after_scheduler.state_dict()}

    def load_state_dict(self, state):
        self.after_scheduler.load_state_dict(state.pop("after_scheduler"))
        super().load_state_dict(state)


class PartLast(PartFirst):
    def load_state_dict(self, state):
        part = state.pop("after_scheduler")
        self.__dict__.update(state)
        self.after_scheduler.load_state_dict(part)


class Halved(PartLast):
    """Steps its part every time, and scales what that gives."""

    def step(self):
        lr.LRScheduler.step(self)

    def get_lr(self):
        if self.last_epoch:
            self.after_scheduler.step()
        return [rate / 2 for rate in self.after_scheduler.get_last_lr()]


def warm_then_cosine(o, **at):
    return lr.SequentialLR(o, [lr.LinearLR(o, 0.1, total_iters=4), lr.CosineAnnealingLR(o, 20)], [4], **at)


RESUMABLE = {
    "lambda": lambda o, **at: lr.LambdaLR(o, lambda n: 1 / (n + 2), **at),
    "multiplicative": lambda o, **at: lr.MultiplicativeLR(o, lambda n: 1 - 0.05 * n, **at),
    "step": lambda o, **at: lr.StepLR(o, 2, 0.5, **at),
    "multi-step": lambda o, **at: lr.MultiStepLR(o, [3, 6], 0.5, **at),
    "exponential": lambda o, **at: lr.ExponentialLR(o, 0.9, **at),
    "constant": lambda o, **at: lr.ConstantLR(o, 0.5, 3, **at),
    "linear": lambda o, **at: lr.LinearLR(o, 0.25, 1, 6, **at),
    "polynomial": lambda o, **at: lr.PolynomialLR(o, 9, 2, **at),
    "cosine": lambda o, **at: lr.CosineAnnealingLR(o, 6, 0.01, **at),
    "restarts": lambda o, **at: lr.CosineAnnealingWarmRestarts(o, 2, 2, **at),
    "cyclic": lambda o, **at: lr.CyclicLR(o, 1, 3, 2, mode="triangular2", **at),
    "one-cycle": lambda o, **at: lr.OneCycleLR(o, 4, 20, **at),
    "swa": lambda o, **at: optim.swa_utils.SWALR(o, 0.1, 7, **at),
    "chained": lambda o, **at: lr.ChainedScheduler(
        [lr.ConstantLR(o, 0.5, 2, **at), lr.ExponentialLR(o, 2, **at)]
    ),
    "sequential": warm_then_cosine,
    "sequential-parts": lambda o, **at: lr.SequentialLR(
        o, [lr.CosineAnnealingWarmRestarts(o, 3, **at), lr.StepLR(o, 2, 0.5, **at)], [5], **at
    ),
    "chained-in-sequential": lambda o, **at: lr.SequentialLR(
        o, [lr.ChainedScheduler([lr.LinearLR(o), lr.ExponentialLR(o, 0.9)]), lr.StepLR(o, 2)], [5], **at
    ),
    "recursive": Recursive,
    "recursive-step": lambda o, **at: SlowerStep(o, 3, 0.5, **at),
    "counting": Counting,
    "recursive-chained": lambda o, **at: lr.ChainedScheduler([Recursive(o, **at), lr.StepLR(o, 2, **at)]),
    "recursive-in-sequential": lambda o, **at: lr.SequentialLR(o, [lr.LinearLR(o), Recursive(o)], [3], **at),
    "wrapper": lambda o, **at: WarmUp(o, lr.CosineAnnealingLR(o, 9), **at),
    "wrapper-part-first": lambda o, **at: PartFirst(o, lr.ExponentialLR(o, 0.8), **at),
    "wrapper-part-last": lambda o, **at: PartLast(o, lr.StepLR(o, 2, 0.5), **at),
    "wrapper-of-sequential": lambda o, **at: PartLast(o, warm_then_cosine(o), **at),
    "wrapper-scaling": lambda o, **at: Halved(o, lr.LambdaLR(o, lambda n: 0.9**n), **at),
}
PAIRS = [
    "linear exponential",
    "step constant",
    "lambda exponential",
    "exponential cosine",
    "recursive multi-step",
    "cosine recursive",
    "sequential exponential",
    "exponential sequential",
    "chained step",
]
# "build" makes the schedulers, and "count" makes them with `last_epoch`. "state" loads their states, and
# "reversed" does so last to first. "optimizer" loads its state, and "initial" only gives it `initial_lr`.
ORDERS = [
    "build optimizer state",
    "build state optimizer",
    "optimizer build state",
    "optimizer build reversed",
    "build state",
    "build reversed",
    "optimizer count",
    "optimizer count state",
    "initial count",
    "initial count state",
    "initial count optimizer",
]


def sgd(seed=0):
    draw = random.Random(seed)
    return optim.SGD([{"params": [penlight.zeros(1)], "lr": draw.uniform(0.2, 1)} for _ in range(2)])


def build(names, optimizer, **at):
    return [RESUMABLE[name](optimizer, **at) for name in names.split()]


def options(optimizer, schedulers, steps):
    seen = []
    for _ in range(steps):
        seen += [group[name] for group in optimizer.param_groups for name in ("lr", "momentum")]
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return seen


def as_pytorch_writes(state):
    if isinstance(state, list):
        return [as_pytorch_writes(each) for each in state]
    if type(state) is dict:
        return {name: as_pytorch_writes(each) for name, each in state.items() if name != "_rates_in_force"}
    return state


def check_resuming(names, order, written=lambda states: states):
    for done in range(9):
        before, optimizer = sgd(done), sgd(done)
        first = build(names, before)
        options(before, first, done)
        saved, states = pickle.loads(
            pickle.dumps((before.state_dict(), [each.state_dict() for each in first]))
        )
        for action in order.split():
            if action == "optimizer":
                optimizer.load_state_dict(saved)
            elif action == "initial":
                for group, old in zip(optimizer.param_groups, saved["param_groups"]):
                    group.update({name: old[name] for name in old.keys() - group.keys()})
            elif action in ("build", "count"):
                second = build(names, optimizer, last_epoch=-1 if action == "build" else done - 1)
            else:
                for scheduler, state in [*zip(second, written(states))][:: 1 if action == "state" else -1]:
                    scheduler.load_state_dict(state)
        assert options(optimizer, second, 6) == pytest.approx(options(before, first, 6)), (
            f"after {done} steps"
        )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("names", [*RESUMABLE, *PAIRS])
def test_a_resumed_run_has_the_rates_and_momenta_of_an_unbroken_one(names, order):
    check_resuming(names, order)


@pytest.mark.parametrize("order", ["build state", "build reversed", "optimizer build state"])
@pytest.mark.parametrize("names", [*RESUMABLE, *PAIRS])
def test_so_has_one_resumed_from_states_that_do_not_name_the_rates_in_force(names, order):
    check_resuming(names, order, as_pytorch_writes)


@pytest.mark.parametrize("names", [*RESUMABLE, *PAIRS])
def test_an_optimizer_saved_just_before_the_schedulers_step_resumes_by_the_count(names):
    for done in range(1, 9):
        before, optimizer = sgd(done), sgd(done)
        first = build(names, before)
        options(before, first, done - 1)
        optimizer.load_state_dict(copy.deepcopy(before.state_dict()))
        options(before, first, 1)
        second = build(names, optimizer, last_epoch=done - 1)
        assert options(optimizer, second, 6) == pytest.approx(options(before, first, 6)), (
            f"after {done} steps"
        )


def at_rate(rate, initial=1.0):
    return optim.SGD([{"params": [penlight.ones(1, requires_grad=True)], "initial_lr": initial}], lr=rate)


@pytest.mark.parametrize(("name", "rate"), [("step", 0.15), ("exponential", 0.3), ("recursive", 0.259)])
def test_a_rate_that_the_schedule_cannot_have_given_takes_the_first_step_as_in_pytorch(name, rate):
    assert RESUMABLE[name](at_rate(0.3), last_epoch=3).get_last_lr() == pytest.approx([rate])


def test_schedulers_that_step_at_different_paces_resume_if_their_order_does_not_matter():
    optimizer = at_rate(1.0)
    both = lr.ExponentialLR(optimizer, 0.9, last_epoch=19), lr.StepLR(optimizer, 1, 0.5, last_epoch=1)
    assert both[1].get_last_lr() == pytest.approx([0.9**20 / 4])


def test_a_new_warm_up_beside_a_resumed_schedule_keeps_its_factor():
    optimizer = at_rate(0.25)
    both = lr.LinearLR(optimizer, 0.1), lr.ExponentialLR(optimizer, 0.5, last_epoch=1)
    assert both[1].get_last_lr() == pytest.approx([0.025])


def test_a_scheduler_made_only_for_the_initial_rates_does_not_count():
    optimizer = optim.SGD([penlight.zeros(1)], lr=1.0)
    both = lr.LinearLR(optimizer, 0.2, 1, 4), lr.LinearLR(optimizer, 0.2, 1, 4, last_epoch=1)
    assert both[1].get_last_lr() == pytest.approx([0.6])


def test_a_new_schedule_for_a_trained_optimizer_starts_from_its_rate():
    trained, optimizer = at_rate(0.1), at_rate(1.0)
    trained.param_groups[0]["momentum"] = 0.9
    trained.param_groups[0]["params"][0].grad = penlight.ones(1)
    trained.step()
    optimizer.load_state_dict(trained.state_dict())
    assert lr.ConstantLR(optimizer, 0.1).get_last_lr() == pytest.approx([0.01])


def test_a_rate_that_is_a_tensor_is_resumed_in_place():
    optimizer = at_rate(rate := penlight.tensor(1.0), penlight.tensor(1.0))
    lr.ExponentialLR(optimizer, 0.5, last_epoch=2)
    assert optimizer.param_groups[0]["lr"] is rate and rate.item() == 0.125


def test_resuming_calls_a_lambda_once():
    calls = []
    lr.LambdaLR(at_rate(1.0), lambda step: calls.append(step) or 1, last_epoch=50)
    assert calls == [51]


def test_a_resumed_scheduler_does_not_keep_its_optimizer_alive():
    optimizer = weakref.ref(Recursive(at_rate(1.0), last_epoch=3).optimizer)
    gc.collect()
    assert optimizer() is None


def test_a_sequence_keeps_a_loaded_rate_that_something_else_has_cut():
    optimizer = at_rate(1.0)
    optimizer.load_state_dict(at_rate(0.003).state_dict())
    assert warm_then_cosine(optimizer, last_epoch=7).get_last_lr() == [0.003]


def test_resuming_takes_one_value_from_a_schedulers_iterator():
    class Listed(lr.LRScheduler):
        def __init__(self, optimizer, last_epoch):
            self.rates = iter(range(last_epoch + 1, 99))
            super().__init__(optimizer, last_epoch)

        def get_lr(self):
            return [next(self.rates)]

    assert next(Listed(at_rate(1.0), 4).rates) == 6


def test_a_part_that_drives_another_optimizer_keeps_to_it():
    def made(**at):
        return WarmUp(at_rate(1.0), lr.ExponentialLR(at_rate(7.0, 7.0), 0.5), **at)

    resumed = made(last_epoch=6)
    other = resumed.after_scheduler.optimizer
    resumed.load_state_dict(copy.deepcopy(made().state_dict()))
    assert resumed.after_scheduler.optimizer is other and other.param_groups[0]["lr"] == 7
    assert resumed.optimizer.param_groups[0]["lr"] == 0.25


@pytest.mark.parametrize("last_epoch", [-1, 0, 2, 30])
@pytest.mark.parametrize("loaded", [False, True])
def test_averaging_that_takes_over_from_another_schedule_anneals_from_the_present_rate(last_epoch, loaded):
    optimizer = at_rate(0.5, initial=0.1)
    if loaded:
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    scheduler = optim.swa_utils.SWALR(optimizer, 0.1, 4, "linear", last_epoch)
    assert scheduler.last_epoch == last_epoch + 1
    rates = []
    for _ in range(6):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert rates == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])
