"""`trace` and `trace_module`."""

import copy
import io

import pytest

import penlight as torch
from penlight import jit, nn

X = torch.arange(8.0).view(2, 4)


def reloaded(scripted):
    return jit.load(io.BytesIO(scripted.save_to_buffer()))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shift = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)), torch.rand(3)

    def forward(self, x):
        return self.body(x).view(x.size(0), -1, 3) / x.size(0) ** 0.5 + self.shift + jit.is_tracing()

    def encode(self, x, others):
        return {"sum": x + others["a"][1] * torch.tensor([2.0]), "both": [x, (1 - x) > 0]}


def test_a_trace_serves_other_sizes_and_shares_the_tensors():
    model, other = Net().eval(), torch.rand(5, 4)
    traced = jit.trace(model, X)
    assert isinstance(traced, jit.ScriptModule) and list(traced.state_dict()) == list(model.state_dict())
    for each in (traced, reloaded(traced), jit.freeze(traced), copy.deepcopy(traced)):
        with torch.no_grad():
            for _ in range(3):
                torch.testing.assert_close(each(x=other), model(other) + 1)
    traced(other).sum().backward()
    assert model.body[0].bias.grad.any() and not jit.is_tracing() and "linear" in traced.code
    assert traced.double()(other.double()).dtype is torch.float64


def test_a_trace_in_training_updates_its_statistics():
    model = nn.BatchNorm1d(4)
    traced = jit.trace(model, X)
    loaded = reloaded(traced)
    assert model.num_batches_tracked == 0 and torch.equal(traced(X), loaded(X))
    assert model.num_batches_tracked == 1 and torch.equal(loaded.running_mean, model.running_mean)


def test_methods_take_and_give_containers():
    model, example = Net().eval(), (X, {"a": [X, X]})
    traced = jit.trace_module(model, {"forward": X, "encode": example})
    for each in (traced, reloaded(traced)):
        torch.testing.assert_close(each.encode(X[:1], {"a": [X, -X]}), model.encode(X[:1], {"a": [X, -X]}))
    with pytest.raises(RuntimeError, match="others"):
        traced.encode(X, {"a": [X]})


def chosen(x, y):
    return torch.cond(x.sum() > 0, lambda: x + y, lambda: x * torch.tensor(3.0))


traced_choice = None


def calling(x):
    return traced_choice(x, x) + 1


def test_a_function_keeps_both_sides_of_cond(monkeypatch):
    traced = jit.trace(chosen, example_kwarg_inputs={"y": X, "x": X})
    assert isinstance(traced, jit.ScriptFunction) and torch.equal(reloaded(traced)(-X, X), X * -3)
    monkeypatch.setitem(globals(), "traced_choice", traced)
    assert torch.equal(reloaded(jit.script(calling))(X), X * 2 + 1)


def branching(x):
    return x * 2 if x.sum() > 0 else x.exp()


def test_a_branch_on_values_warns_and_is_checked():
    with pytest.warns(jit.TracerWarning, match="values"):
        traced = jit.trace(branching, X)
    for each in (traced, reloaded(traced)):
        with pytest.raises(RuntimeError):
            each(-X)
    with pytest.warns(jit.TracerWarning), pytest.raises(jit.TracingCheckError):
        jit.trace(branching, X, check_inputs=[(-X,)])


def test_a_loaded_module_can_be_traced_inside_another():
    model = nn.Sequential(reloaded(jit.script(nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)).eval())))
    other = torch.rand(3, 4)
    torch.testing.assert_close(reloaded(jit.trace(model, X))(other), model(other))


def test_only_tensors_are_inputs():
    with pytest.raises(RuntimeError, match="has a int"):
        jit.trace(torch.add, (X, 1))
