"""Saving and loading state, and what a failed load says and leaves."""

import pytest

import penlight as torch
from penlight import nn


def build():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))


def values(model):
    return {key: tensor.tolist() for key, tensor in model.state_dict().items()}


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: state.pop("2.bias"),
        lambda state: state.update(extra=torch.ones(1)),
        lambda state: state.update({"2.bias": torch.ones(2)}),
        lambda state: state.update({"2.bias": [1.0]}),
    ],
)
def test_a_failed_load_changes_nothing(spoil, hooked, assign):
    model, state = build(), build().state_dict()
    if hooked:
        model.register_load_state_dict_post_hook(lambda *_: None)
    before, weight = values(model), model[0].weight
    spoil(state)
    with pytest.raises(RuntimeError):
        model.load_state_dict(state, assign=assign)
    assert values(model) == before
    assert model[0].weight is weight


def test_a_lenient_load_reports_keys_and_loads_the_rest():
    model, source = build(), build()
    state = source.state_dict()
    state["0.other"] = state.pop("0.bias")
    assert model.load_state_dict(state, strict=False) == (["0.bias"], ["0.other"])
    assert torch.equal(model[2].weight, source[2].weight)


def test_the_former_name_of_the_variance_loads_with_a_warning():
    model, state = build(), build().state_dict()
    state["1.running_variance"] = state.pop("1.running_var") * 4
    with pytest.warns(UserWarning, match="running_variance") as caught:
        model.load_state_dict(state)
    assert caught[0].filename == __file__
    assert model[1].running_var.tolist() == [4, 4, 4]
    assert "1.running_variance" in state


@pytest.mark.parametrize(
    ("rename", "advice"),
    [
        (lambda key: f"module.{key}", "extra prefix 'module.'"),
        (lambda key: key.removeprefix("net."), "lack the prefix 'net.'"),
        (lambda key: key.replace("2.weight", "2.wieght"), "nearest to 'net.2.wieght' is 'net.2.weight'"),
    ],
)
def test_mismatched_keys_get_advice(rename, advice):
    model = nn.ModuleDict({"net": build()})
    with pytest.raises(RuntimeError, match=advice):
        model.load_state_dict({rename(key): value for key, value in model.state_dict().items()})


def test_assignment_fills_a_meta_model_and_keeps_ties_with_one_key():
    model = nn.Sequential(nn.Linear(2, 2, False, "meta"), nn.Linear(2, 2, False, "meta"))
    model[1].weight = model[0].weight
    weight = torch.ones(2, 2)
    model.load_state_dict({"0.weight": weight}, strict=False, assign=True)
    assert model[1].weight is model[0].weight
    assert (model[1].weight.data_ptr(), model[1].weight.requires_grad) == (weight.data_ptr(), True)


def test_hooks_see_loaded_values_and_can_excuse_keys():
    model, seen = nn.Linear(1, 1), []

    def rename(module, state, prefix, *_):
        state["weight"] = state.pop("w")

    def excuse(module, keys):
        seen.append(module.weight.item())
        keys.missing_keys.clear()

    model.register_load_state_dict_pre_hook(rename)
    model.register_load_state_dict_post_hook(excuse)
    model.load_state_dict({"w": torch.full((1, 1), 3.0)})
    assert seen == [3]


def test_extra_state_makes_the_round_trip():
    class Counter(nn.Module):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    source, target = nn.Sequential(Counter()), nn.Sequential(Counter())
    source[0].count = 5
    assert source.state_dict() == {"0._extra_state": 5}
    target.load_state_dict(source.state_dict())
    assert target[0].count == 5


@pytest.mark.parametrize("fault", ["released source", "released target", "inference target"])
def test_a_tensor_that_cannot_be_copied_fails_the_load_before_any_write(fault):
    model, state = nn.Linear(2, 2), nn.Linear(2, 2).state_dict()
    before = model.weight.tolist()
    if fault == "inference target":
        with torch.inference_mode():
            model.bias = nn.Parameter(torch.ones(2))
    else:
        (state["bias"] if fault == "released source" else model.bias).untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="'bias'"):
        model.load_state_dict(state)
    assert model.weight.tolist() == before


def test_a_model_can_load_its_own_tensors_under_swapped_names():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    first, second = values(model).values()
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight})
    assert list(values(model).values()) == [second, first]


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("assign", [False, True])
def test_loose_loading_keeps_what_fitted_when_another_entry_does_not(assign, hooked):
    source, target = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, classes)) for classes in (10, 2))
    if hooked:
        target.register_load_state_dict_post_hook(lambda module, keys: None)
    head = values(target[1])
    with pytest.raises(RuntimeError, match="only the entries that do were loaded"):
        target.load_state_dict(source.state_dict(), strict=False, assign=assign)
    assert (values(target[0]), values(target[1])) == (values(source[0]), head)


class OnDisk:
    """Stands for a tensor that is read when an op needs it."""

    def __init__(self, shape, read):
        self.shape, self.read = shape, read

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(each.read() if isinstance(each, cls) else each for each in args), **kwargs or {})


def on_disk(model):
    return {key: OnDisk(tensor.shape, tensor.clone) for key, tensor in model.state_dict().items()}


def test_objects_that_stand_for_tensors_load():
    source, model = build(), build()
    model.load_state_dict(on_disk(source))
    assert values(model) == values(source)


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (OnDisk((2,), lambda: torch.ones(2)), RuntimeError, "size mismatch"),
        (OnDisk((1,), lambda: [][0]), IndexError, "out of range"),
    ],
)
def test_one_that_does_not_fit_or_cannot_be_read_changes_nothing(last, error, message):
    model = build()
    before = values(model)
    with pytest.raises(error, match=message):
        model.load_state_dict({**on_disk(build()), "2.bias": last})
    assert values(model) == before
