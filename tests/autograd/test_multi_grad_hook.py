import gc
import weakref

import pytest

import penlight as torch
from penlight.autograd.graph import register_multi_grad_hook


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def test_all_waits_only_for_what_the_pass_reaches():
    a, b, calls = leaf(1.0, 2.0), leaf(3.0, 4.0), []
    product, total = a * b, a + b
    first, second = product.split(1)
    handle = register_multi_grad_hook(
        (a, b, product, total, second),
        lambda grads: calls.append([g if g is None else g.tolist() for g in grads]),
    )
    product.sum().backward(retain_graph=True)
    product.sum().backward(inputs=[a], retain_graph=True)
    first.backward(retain_graph=True)
    torch.autograd.grad(total.sum() + second, product, retain_graph=True)
    handle.remove()
    product.sum().backward()
    assert calls == [
        [[3, 4], [1, 2], [1, 1], None, None],
        [[3, 4], None, [1, 1], None, None],
        [[3, 0], [1, 0], [1, 0], None, None],
        [None, None, [0, 1], None, [1]],
    ]


def test_all_runs_as_soon_as_the_last_gradient_is_known():
    x, seen = leaf(1.0), []
    inner = x * 2
    outer = inner * 3
    register_multi_grad_hook((inner, outer), lambda grads: seen.append(x.grad))
    outer.backward()
    assert seen == [None]


def test_any_gets_the_first_gradient_of_each_pass():
    x, seen = leaf(1.0), []
    y = x * 2
    register_multi_grad_hook((x, y, torch.ones(1)), lambda grad: seen.append(grad.item()), mode="any")
    (y * 3).backward()
    (x * 5).backward()
    assert seen == [3, 5]


def test_a_failed_pass_leaves_nothing_for_the_next():
    a, b, seen = leaf(1.0), leaf(2.0), []
    early = a * 2
    early.register_hook(lambda grad: 1 / 0)
    register_multi_grad_hook((early, b), seen.append)
    with pytest.raises(ZeroDivisionError):
        (early * b).backward()
    (b * 3).backward()
    assert [[grad and grad.item() for grad in grads] for grads in seen] == [[None, 3]]


def test_the_hook_keeps_no_graph_alive():
    x = leaf(1.0)
    y = x * 2
    register_multi_grad_hook((x, y), print)
    gc.disable()
    try:
        hooks = weakref.ref(y.grad_fn._hooks)
        del y
        assert hooks() is None
    finally:
        gc.enable()


def test_a_refused_call_registers_nothing():
    x, seen = leaf(1.0), []
    with pytest.raises(ValueError, match="mode"):
        register_multi_grad_hook((x,), seen.append, mode="some")
    with pytest.raises(AssertionError, match="require grad"):
        register_multi_grad_hook((x, torch.ones(1)), seen.append)
    (x * 2).backward()
    assert seen == []
