"""Containers behave like the lists and dicts that they stand for."""

import random
from collections import OrderedDict

import pytest

import penlight as torch
from penlight import nn


@pytest.mark.parametrize("make", [nn.ModuleList, nn.Sequential])
def test_random_edits_match_a_list(make):
    draw, container, model = random.Random(0), make(), []
    for _ in range(200):
        layer, at = nn.Identity(), draw.randrange(-len(model), len(model)) if model else 0
        edits = [("append", layer), ("insert", at, layer), ("extend", [layer])]
        if model:
            edits += [("pop", at), ("__setitem__", at, layer), ("__delitem__", slice(at, at + 2))]
        method, *arguments = draw.choice(edits)
        getattr(container, method)(*arguments)
        getattr(model, method)(*arguments)
        assert list(container._modules.items()) == [(str(at), layer) for at, layer in enumerate(model)]


def test_a_slice_keeps_names_and_appending_loses_no_layer():
    named = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    assert list(named[1:]._modules) == ["second"]
    assert len(nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.ELU())) == 2
    assert [type(layer) for layer in named * 2 + named[:1]] == [nn.ReLU, nn.Tanh] * 2 + [nn.ReLU]


def test_a_bad_item_adds_nothing():
    layers, table = nn.ModuleList(), nn.ModuleDict()
    with pytest.raises(TypeError):
        layers.extend([nn.ReLU(), 1])
    with pytest.raises(TypeError):
        table.update({"a": nn.ReLU(), "b": 1})
    assert len(layers) == len(table) == 0


def test_parameter_containers_wrap_tensors_and_keep_other_values():
    listed = nn.ParameterList([torch.ones(2), "text"])
    assert ([name for name, _ in listed.named_parameters()], listed[-1]) == (["0"], "text")
    table = nn.ParameterDict({"b": torch.ones(1), "a": torch.ones(2)}) | {"c": 3}
    assert list(table.state_dict()) == ["a", "b"]
    assert table.popitem() == ("c", 3)
    assert isinstance(table.pop("a"), nn.Parameter)
    assert list(table) == ["b"]
