"""Members, attribute look-up, conversion and copies of a Module."""

import copy
import gc
import pickle
import typing
import weakref
from collections import UserDict

import pytest

import penlight as torch
from penlight import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2))
        self.body = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
        self.scratch = nn.Buffer(torch.zeros(1), persistent=False)

    def forward(self, x):
        return self.body(x * self.scale)


def tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    return model


def test_members_are_listed_parents_first():
    net = Net()
    assert [name for name, _ in net.named_modules()] == ["", "body", "body.0", "body.1"]
    assert [name for name, _ in net.named_parameters()][:3] == ["scale", "body.0.weight", "body.0.bias"]
    assert [name for name, _ in net.named_buffers(recurse=False)] == ["scratch"]
    assert "scratch" not in net.state_dict()
    assert net.get_parameter("body.1.bias") is net.body[1].bias
    assert {"scale", "body", "scratch"} <= set(dir(net))


def test_a_tied_parameter_is_listed_once():
    assert [name for name, _ in tied().named_parameters()] == ["0.weight"]
    assert len(list(tied().named_parameters(remove_duplicate=False))) == 2


def test_attributes_follow_direct_writes_to_the_tables():
    net, other = Net(), torch.zeros(2)
    net._parameters["scale"] = other
    assert net.scale is other
    net._buffers = UserDict(fresh=other)
    assert net.fresh is other
    del net._modules["body"]
    with pytest.raises(AttributeError, match="'Net' object has no attribute 'body'"):
        _ = net.body


def test_getattr_can_be_overridden_at_any_time():
    class Wrapper(Net):
        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name != "in_features":
                    raise
                return self.body[0].in_features

    class Patched(Net):
        pass

    assert Wrapper().in_features == 2
    Patched.__getattr__ = lambda self, name: name
    assert Patched.__new__(Patched).anything == "anything"


def test_a_failing_property_keeps_its_own_error():
    class Broken(nn.Module):
        @property
        def size(self):
            return self.absent

    with pytest.raises(AttributeError, match="absent"):
        _ = Broken().size


def test_forward_can_be_replaced_on_an_instance():
    layer = nn.ReLU()
    layer.forward = lambda x, by: x + by
    assert layer(1, by=2) == 3


def test_endless_recursion_is_an_error():
    loop = nn.Module()
    loop.__dict__["forward"] = loop
    with pytest.raises(RecursionError):
        loop()


@pytest.mark.parametrize(
    ("error", "change"),
    [
        (TypeError, lambda net: setattr(net, "scale", torch.ones(2))),
        (TypeError, lambda net: setattr(net, "scale", nn.ReLU())),
        (TypeError, lambda net: setattr(net, "body", 1)),
        (TypeError, lambda net: setattr(net, "scratch", 1)),
        (TypeError, lambda net: net.register_buffer(1, None)),
        (KeyError, lambda net: net.register_buffer("a.b", None)),
        (KeyError, lambda net: net.register_buffer("scale", None)),
        (KeyError, lambda net: net.add_module("forward", nn.ReLU())),
        (AttributeError, lambda net: net.set_submodule("body.7", nn.ReLU(), strict=True)),
        (TypeError, lambda net: net.to(torch.int32)),
        (ValueError, lambda net: net.train("yes")),
    ],
)
def test_a_refused_change_leaves_the_module_as_it_was(error, change):
    net = Net()
    before = repr(net), list(net.state_dict()), list(net._buffers)
    with pytest.raises(error):
        change(net)
    assert (repr(net), list(net.state_dict()), list(net._buffers)) == before


def test_forgetting_the_base_init_is_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()


def test_conversion_keeps_parameters_gradients_and_integers():
    net = Net()
    net(torch.randn(4, 2)).sum().backward()
    scale = net.scale
    net.to("cpu", torch.float64)
    assert net.scale is scale
    assert (scale.dtype, scale.grad.dtype, net.scratch.dtype) == (torch.float64,) * 3
    assert net.body[1].num_batches_tracked.dtype == torch.int64


def test_conversion_keeps_ties_and_aliases():
    model = tied()
    model.turned = nn.Parameter(model[0].weight.detach().t()[1:])
    model.first = model[1].second = nn.Buffer(torch.zeros(2))
    model.double()
    assert model.first is model[1].second
    model.turned.detach()[0, 4] = 7
    assert model[1].weight[4, 1].item() == 7
    model.to("meta").to_empty(device="cpu")
    assert model[1].weight is model[0].weight
    assert not model[0].weight.is_meta


def test_channels_last_reaches_only_four_dimensional_weights():
    conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
    assert conv.weight.stride() == (12, 1, 6, 3)


@pytest.mark.parametrize("protocol", [None, 0, 2, 5])
def test_copies_are_equal_and_independent(protocol):
    net, x = Net().eval(), torch.randn(4, 2)
    twin = copy.deepcopy(net) if protocol is None else pickle.loads(pickle.dumps(net, protocol))
    assert torch.equal(twin(x), net(x))
    assert type(twin.scale) is nn.Parameter
    nn.init.zeros_(twin.scale)
    assert net.scale.tolist() == [1, 1]


def test_a_module_is_freed_without_the_collector():
    gc.disable()
    try:
        net = Net()
        net.register_load_state_dict_pre_hook(lambda *_: None)
        net.load_state_dict(net.double().state_dict())
        watch = weakref.ref(net.body[0])
        del net
        assert watch() is None
    finally:
        gc.enable()


def test_repr_nests_and_folds_repeats():
    model = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.ModuleList([nn.ReLU(True)] * 2))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(2, 4, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1), bias=False)",
        "  (1): ModuleList(",
        "    (0-1): 2 x ReLU(inplace=True)",
        "  )",
        ")",
    ]


def test_class_annotations_resolve_at_run_time():
    """transformers reads them with get_type_hints."""
    classes = [
        value for value in vars(nn).values() if isinstance(value, type) and issubclass(value, nn.Module)
    ]
    assert all(typing.get_type_hints(cls)["training"] is bool for cls in classes)


@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: ({}, state)])
def test_functional_call_returns_a_buffer_that_forward_replaced(wrap):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self):
            self.calls = self.calls + 1

    counter, state = Counter(), {"calls": torch.tensor(5.0)}
    torch.func.functional_call(counter, wrap(state), ())
    assert state["calls"] == 6 and counter.calls == 0
