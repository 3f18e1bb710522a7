"""Hooks around the forward and backward passes of modules."""

import pytest

import penlight as torch
from penlight import nn
from penlight.nn.modules import module as everywhere


class Scale(nn.Module):
    def forward(self, x, by=2):
        return x * by


def test_forward_hooks_run_in_order_and_replace_values():
    layer = Scale()
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
    layer.register_forward_pre_hook(
        lambda _, args, kwargs: ((args[0] * 10,), {"by": 3}), prepend=True, with_kwargs=True
    )
    handle = layer.register_forward_hook(lambda _, args, kwargs, out: out + kwargs["by"], with_kwargs=True)
    assert layer(1) == 36
    handle.remove()
    assert layer(1) == 33
    assert not layer._forward_hooks_with_kwargs


def test_global_hooks_see_every_module_until_removed():
    seen, model = [], nn.Sequential(Scale())
    with everywhere.register_module_forward_hook(lambda module, *_: seen.append(type(module))):
        model(1)
    model(1)
    assert seen == [Scale, nn.Sequential]


def test_registration_hooks_replace_members():
    with everywhere.register_module_parameter_registration_hook(
        lambda *given: nn.Parameter(given[2].double())
    ):
        assert nn.Linear(1, 1).weight.dtype == torch.float64


def test_only_always_call_hooks_run_after_an_error():
    layer, seen = Scale(), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == ["always"]


def test_a_new_hook_never_replaces_one_from_another_process():
    layer = Scale()
    next_key = layer.register_forward_hook(lambda *_: None).id + 1
    layer._forward_hooks[next_key] = lambda _, args, out: out + 1
    layer.register_forward_hook(lambda _, args, out: out * 10)
    assert layer(1) == 30


def test_full_backward_hooks_see_and_replace_gradients():
    layer, x, seen = Scale(), torch.ones(1, requires_grad=True), []

    def after(module, grad_input, grad_output):
        seen.append((grad_input[0].item(), grad_input[1], grad_output[0].item()))
        return grad_input[0] + 1, None

    layer.register_full_backward_pre_hook(lambda _, grad_output: (grad_output[0] * 5,))
    layer.register_full_backward_hook(after)
    layer(x, 3).sum().backward()
    assert seen == [(15, None, 5)]
    assert x.grad.item() == 16


def test_full_backward_hook_runs_when_no_input_needs_a_gradient():
    layer, seen = nn.Linear(1, 1), []
    layer.register_full_backward_hook(
        lambda _, grad_input, grad_output: seen.append((grad_input, grad_output[0].item()))
    )
    layer(torch.ones(1)).sum().backward()
    assert seen == [((None,), 1)]


def test_the_old_backward_hook_sees_the_last_op():
    layer, seen = nn.Tanh(), []
    layer.register_backward_hook(lambda module, _, grad_output: seen.append((module, grad_output[0].item())))
    (layer(torch.ones(1, requires_grad=True)) * 4).sum().backward()
    assert seen == [(layer, 4)]
    with pytest.raises(RuntimeError):
        layer.register_full_backward_hook(print)


def test_a_handle_leads_to_the_tables_that_hold_its_hook():
    module = nn.Identity()
    handle = module.register_forward_hook(print, with_kwargs=True)
    (extra,) = handle.extra_dict_ref
    assert handle.hooks_dict_ref() is module._forward_hooks and handle.id in extra()
    handle.remove()
    assert handle.id not in handle.hooks_dict_ref() and handle.id not in extra()
