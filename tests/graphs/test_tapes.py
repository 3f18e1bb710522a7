"""Whatever a tape accepts, it replays on other values with the bits that eager code gives."""

import contextlib
import random

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import _C
from tests.fusion.test_random_programs import BINARY, UNARY, VIEWS, WRITES, Program
from tests.ops.harness import Arguments, assert_same_bits, tensors
from tests.ops.test_ops import for_entries


@torch.no_grad()
def replayed(function, example, other, states=()):
    """Whether there was a tape, and it took the other inputs."""
    recorded = _C.record_tape(lambda: tuple(function(*example)), (*states, *example), len(states))
    if recorded is NotImplemented or recorded[1] is None:
        return False
    if type(found := _C.replay_tape(recorded[1], (*states, *other))) is not tuple:
        return False
    expected = tuple(function(*other))
    assert_same_bits(found, expected)
    assert [each.stride() for each in found] == [each.stride() for each in expected]
    return True


@for_entries()
def test_every_op(entry):
    if "empty" in entry.name or entry.name.endswith("new"):
        return
    for sample in entry.calls:
        first, second = (
            Arguments(sample, entry.dtypes[0], change=lambda _, x, by=by: (x * by).to(x.dtype))
            for by in (1, 0.875)
        )
        inputs = first.tensors()
        calls = iter((first, second))
        replayed(lambda *_: tensors(next(calls).to(entry.op)), inputs, second.tensors())  # noqa: B023


class Pure(Program):
    """Leaves its inputs and weights alone, and takes the same steps each time."""

    def __init__(self, seed, inputs, weights):
        self.choices, self.weights, self.used = random.Random(seed), weights, 0
        self.shape, self.dtype = inputs[0].shape, inputs[0].dtype
        self.tensors = [each.clone() for each in inputs]

    def parameter(self, *shape):
        count = torch.Size(shape).numel()
        self.used += count
        return self.weights[self.used - count : self.used].view(shape)

    def run(self):
        choose = self.choices.choice
        actions = [
            *[self.convolve, self.normalise, self.project] * 2,
            *[lambda: choose(UNARY)(self.pick())] * 4,
            *[lambda: choose(BINARY)(self.pick(), self.pick())] * 4,
            lambda: choose([*WRITES[:6], *WRITES[7:9]])(self.pick()),
            lambda: choose(VIEWS)(self.pick()),
            lambda: F.pad(self.pick(), (1, 1, 1, 1), value=2)[..., 2:, 2:],
            lambda: F.max_pool2d(self.pick(), 3, 1, 1),
            lambda: torch.ones(self.shape, dtype=self.dtype).add_(self.pick()),
        ]
        for _ in range(20):
            with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError):
                if (result := choose(actions)()).is_floating_point():
                    self.tensors.append(result)
        return self.tensors


def test_random_programs():
    weights, taped = torch.randn(1 << 19) * 0.2, 0
    for seed in range(100):
        shape, dtype = Program(seed).shape, Program(seed).dtype
        shape, state = (shape[0], min(shape[1], 40), *shape[2:]), weights.to(dtype)
        example, other = ([torch.randn(shape).to(dtype) for _ in range(2)] for _ in range(2))
        taped += replayed(lambda *inputs: Pure(seed, inputs, state).run(), example, other, [state])  # noqa: B023
    assert taped > 90


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x],
        lambda x: [x[1:]],
        lambda x: [torch.ones(3)],
        lambda x: [x.add_(1) + 1],
        lambda x: [x + torch.rand(4)],
        lambda x: [x * x[0].item()],
        lambda x: [x + torch.from_numpy(x.numpy() * 2)],
        lambda x: [x.long() // (x.long() + 1)],
        lambda x: [x + (ones := torch.ones(4)), ones.add_(1) + x],
        lambda x: [x + (ones := torch.ones(4)), ones.add_(x)],
    ],
)
def test_what_a_replay_would_get_wrong_has_no_tape(function):
    x = torch.arange(4.0)
    assert _C.record_tape(lambda: tuple(function(x)), (x,), 0)[1] is None


def test_the_arena_holds_only_what_is_live_at_once():
    x = torch.randn(64, 256)

    def function():
        y = x
        for _ in range(20):
            y = (y.t() + 1).t().contiguous() @ torch.eye(256)
        return (y,)

    assert _C.describe_tape(_C.record_tape(function, (x,), 0)[1])[2] <= 3 * x.nbytes
