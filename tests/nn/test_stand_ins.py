"""What `compile` and `jit.script` make of a module."""

import copy
import pickle
from collections.abc import Iterable

import pytest

import penlight as torch
from penlight import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.drop, self.gain = nn.Linear(3, 3), nn.Dropout(), 2
        self.steps, self.last = [self.body, self.drop], self.finish

    def finish(self, x):
        return x * (0 if self.training else self.gain)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return self.last(x)


def with_compiled_child():
    model = Model()
    model.body = torch.compile(model.body)
    return model


FORMS = [
    Model,
    lambda: torch.compile(Model()),
    with_compiled_child,
    lambda: torch.compile(with_compiled_child()),
]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("saved", FORMS)
@pytest.mark.parametrize("loaded", FORMS)
def test_compiled_and_plain_models_load_each_others_checkpoints(saved, loaded, strict):
    source, target = saved(), loaded()
    assert not any(target.load_state_dict(source.state_dict(), strict=strict))
    assert torch.equal(target.body.weight, source.body.weight)


def test_a_compiled_module_loads_the_checkpoint_of_a_compiled_module():
    model = nn.Linear(3, 3)
    state = {f"_orig_mod.{key}": torch.ones_like(value) for key, value in model.state_dict().items()}
    torch.compile(model).load_state_dict(state, strict=False)
    assert (model.weight == 1).all()


def test_a_compiled_module_wraps_the_original():
    model, x = Model(), torch.ones(3)
    compiled = torch.compile(mode="max-autotune")(model)
    assert isinstance(compiled, torch._dynamo.eval_frame.OptimizedModule) and compiled._orig_mod is model
    assert list(compiled.state_dict()) == ["_orig_mod.body.weight", "_orig_mod.body.bias"]
    compiled.eval().gain = 3
    assert (model.training, model.gain) == (False, 3) and torch.equal(compiled(x), model.body(x) * 3)
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin._orig_mod is not model and not twin.training and torch.equal(twin(x), model(x))
    assert model.train() and compiled.training
    zeros = {"weight": torch.zeros(3, 3), "bias": torch.zeros(3)}
    assert not torch.func.functional_call(torch.compile(model.body), zeros, x).any()


def test_a_scripted_module_shares_tensors_but_has_its_own_mode_and_settings():
    model, x = Model(), torch.ones(3)
    scripted = torch.jit.script(model).eval()
    scripted.gain = 5
    assert all(module.training for module in model.modules()) and model.gain == 2
    assert scripted.body.weight is model.body.weight and list(scripted.state_dict()) == list(
        model.state_dict()
    )
    assert torch.equal(scripted(x), model.body(x) * 5) and not model(x).any()


def test_a_buffer_of_the_compiled_wrapper_can_be_replaced():
    compiled = torch.compile(nn.Linear(2, 2))
    compiled.register_buffer("steps", torch.tensor(0))
    compiled.steps = compiled.steps + 1
    assert compiled.steps == compiled.state_dict()["steps"] == 1


def test_a_compiled_layer_is_not_taken_for_a_collection():
    assert not isinstance(torch.compile(nn.Linear(2, 2)), Iterable)


def test_a_module_is_scripted_once():
    part = torch.jit.script(nn.Dropout())
    assert torch.jit.script(part) is part
    whole = torch.jit.script(nn.Sequential(part))
    part.eval()
    assert not whole[0].training


def test_a_module_with_a_frozen_configuration_can_be_scripted():
    class Frozen(dict):
        def __setitem__(self, key, value):
            raise TypeError("frozen")

    layer = nn.Linear(2, 2)
    layer.config = Frozen(width=2)
    assert torch.jit.script(layer).config == {"width": 2}


def test_a_copy_of_a_compiled_module_keeps_the_wrappers_hooks():
    compiled = torch.compile(Model())
    compiled.register_forward_hook(lambda module, inputs, result: result + 1)
    assert copy.deepcopy(compiled)(torch.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("options", [{"mode": "quick"}, {"mode": "default", "options": {}}])
def test_compile_checks_its_arguments(options):
    with pytest.raises(RuntimeError, match="mode"):
        nn.Linear(2, 2).compile(**options)
