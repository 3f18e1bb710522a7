"""What `script` returns, before anything is saved."""

import copy
import pickle
from typing import Any, Optional

import pytest

import penlight as torch
from penlight import _jit_internal, jit, nn


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(2, 2), jit.Attribute([], list[int])
        self.bound = self.forward

    def __init_subclass__(cls):
        raise TypeError("final")

    def forward(self, x):
        self.seen.append(len({*x.shape}))
        return self.layer(x)


@jit.script
def doubled(x):
    return x * 2


def test_a_twin_is_a_script_module_and_runs_any_python():
    scripted = jit.script(model := Counter())
    assert all(isinstance(each, jit.RecursiveScriptModule) for each in scripted.modules())
    assert not isinstance(model, jit.ScriptModule) and scripted.layer.original_name == "Linear"
    assert torch.equal(scripted(torch.ones(2)), model.layer(torch.ones(2))) and scripted.seen == [1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stay_scripted(clone):
    scripted = jit.script(Counter())
    other = clone(scripted)
    assert isinstance(other, jit.ScriptModule) and other.bound.__self__ is other
    assert other.layer.weight is not scripted.layer.weight
    assert clone(doubled) is doubled and isinstance(doubled, jit.ScriptFunction) and doubled(2) == 4


@pytest.mark.parametrize(
    ("value", "kind", "answer"),
    [
        ([1, 2], list[int], True),
        ([1, "a"], list[int], False),
        ({"a": torch.ones(1)}, dict[str, torch.Tensor], True),
        ((1, "a"), tuple[int, str], True),
        ((1,), tuple[int, str], False),
        (None, Optional[int], True),  # noqa: UP045
        ([1.0], (int, list[Any]), True),
    ],
)
def test_isinstance_looks_inside(value, kind, answer):
    assert jit.isinstance(value, kind) is answer


def test_isinstance_needs_the_type_of_the_contents():
    with pytest.raises(RuntimeError, match="holds"):
        jit.isinstance([], list)


def test_fork_and_wait():
    assert jit.wait(jit.fork(doubled, x=3)) == 6


def test_boolean_dispatch():
    chosen = _jit_internal.boolean_dispatch("up", 1, False, lambda x, up: x + 1, lambda x: x - 1, "m", "f")
    assert (chosen(1), chosen(1, True), chosen(1, up=True)) == (0, 2, 2)
