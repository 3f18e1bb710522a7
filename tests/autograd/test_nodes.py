"""What a program can do with the graph itself: its edges, its nodes, and what they have saved."""

import pytest

import penlight as torch
from penlight.autograd import Function, gradcheck, graph


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def test_edges_stand_for_tensors_as_they_were():
    x = leaf(1, 2)
    middle = x * 3
    before = graph.get_gradient_edge(middle)
    middle += middle.detach()
    middle *= 5
    end = graph.get_gradient_edge(middle.sum())
    found = torch.autograd.grad(end, [before, graph.get_gradient_edge(x)], retain_graph=True)
    assert [each.tolist() for each in found] == [[5, 5], [15, 15]]
    torch.autograd.backward(before, torch.tensor([1.0, 0.0]).double(), inputs=graph.get_gradient_edge(x))
    assert x.grad.tolist() == [3, 0]
    with pytest.raises(RuntimeError):
        graph.get_gradient_edge(torch.ones(1))


def test_a_node_can_be_called():
    x = leaf(1, 2)
    y = x * x.exp()
    for _ in range(2):
        to_x, to_exp = y.grad_fn(torch.ones_like(y))
        assert to_x.equal(x.exp()) and to_exp.equal(x)
    assert x.grad is None
    with pytest.raises(TypeError):
        y.grad_fn()


@pytest.mark.parametrize("hooks", [torch.enable_grad, graph.save_on_cpu])
def test_saved_tensors_can_be_read_until_they_are_freed(hooks):
    x = leaf(1, 2)
    with hooks():
        y, z = x.sin(), x.exp()
    assert y.grad_fn._saved_self.equal(x) and z.grad_fn._saved_result.equal(z)
    assert z.grad_fn._saved_result.grad_fn is z.grad_fn and x.sin().grad_fn._saved_self is x
    assert "_saved_result" in dir(z.grad_fn) and not hasattr(z.grad_fn, "_saved_self")
    y.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        _ = y.grad_fn._saved_self


def test_mutation_can_be_allowed():
    x = leaf(1, 2)
    with graph.allow_mutation_on_saved_tensors():
        y = x.clone()
        loss = (y**2).sum()
        y.sin_()
        (slope,) = torch.autograd.grad(loss + y.sum(), x, create_graph=True)
        torch.testing.assert_close(slope, 2 * x + x.cos())
        torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], 2 - x.sin())


def test_a_hook_queues_a_callback_for_the_end():
    x, seen = leaf(1), []
    (y := x * 2).register_hook(
        lambda _: torch.autograd.Variable._execution_engine.queue_callback(lambda: seen.append(x.grad.item()))
    )
    y.backward()
    assert seen == [2]


def test_multithreading_is_remembered():
    switch, ask = torch.autograd.set_multithreading_enabled, torch.autograd.is_multithreading_enabled
    decorated = switch(False)(ask)
    assert (ask(), decorated(), ask()) == (True, False, True)
    with switch(False):
        assert not ask()
    assert ask()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_fast_check_is_fast_and_sees_one_wrong_element(dtype):
    class Doubled(Function):
        @staticmethod
        def forward(ctx, x):
            calls.append(1)
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return slopes * grad

    x, calls, slopes = torch.ones(20, dtype=dtype, requires_grad=True), [], torch.full((20,), 2.0)
    assert gradcheck(Doubled.apply, x, fast_mode=True) and len(calls) < 20
    slopes[7] = 3
    assert not gradcheck(Doubled.apply, x, fast_mode=True, raise_exception=False)
    assert x.equal(torch.ones_like(x))


def test_only_forward_mode_can_be_checked():
    class Doubled(Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        jvp = staticmethod(lambda ctx, tangent: 2 * tangent)

    assert gradcheck(Doubled.apply, leaf(1, 2), check_forward_ad=True, check_backward_ad=False)


def test_swapped_tensors_exchange_everything():
    one, other = torch.nn.Parameter(torch.ones(2)), torch.arange(3)
    one.note, one.grad = "mine", torch.full((2,), 4.0)
    old = (one * 2).sum()
    torch.utils.swap_tensors(one, other)
    assert (type(one), one.tolist(), one.grad, hasattr(one, "note")) == (torch.Tensor, [0, 1, 2], None, False)
    assert (type(other), other.note) == (torch.nn.Parameter, "mine")
    other.sum().backward()
    assert other.grad.tolist() == [5, 5]
    with pytest.raises(RuntimeError):
        old.backward()
    with pytest.raises(RuntimeError):
        torch.utils.swap_tensors(one, one[:1])
