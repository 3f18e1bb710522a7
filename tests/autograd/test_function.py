import gc
import weakref

import pytest

import penlight as torch
from penlight.autograd import Function, gradcheck, gradgradcheck
from penlight.autograd.function import once_differentiable


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def function(forward, backward):
    return type(
        "Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ).apply


class ScaledExp(Function):
    @staticmethod
    def forward(ctx, x, scale):
        result, order = (x * scale).exp(), x.argmax()
        ctx.save_for_backward(result, None)
        ctx.scale = scale
        return result, order, "label"

    @staticmethod
    def backward(ctx, grad, *_):
        return grad * ctx.saved_tensors[0] * ctx.scale, None


def test_a_saved_output_is_differentiable_again():
    assert gradcheck(ScaledExp.apply, (leaf(0.1, 0.4), 2))
    assert gradgradcheck(ScaledExp.apply, (leaf(0.1, 0.4), 2))


def test_a_saved_output_makes_no_cycle():
    gc.disable()
    try:
        result, order, label = ScaledExp.apply(leaf(1), scale=2)
        assert (result.grad_fn.name(), order.requires_grad, label) == ("ScaledExpBackward", False, "label")
        watcher = weakref.ref(result.grad_fn)
        del result
        assert watcher() is None
    finally:
        gc.enable()


def test_saved_tensors_are_checked_and_freed():
    result = ScaledExp.apply(leaf(1), 2)[0]
    result.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        result.backward()
    with pytest.raises(RuntimeError, match="inplace"):
        ScaledExp.apply(leaf(1), 2)[0].add_(1).backward()


def test_setup_context():
    class Square(Function):
        forward = staticmethod(lambda x, factor=3: x * x * factor)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(inputs[0] * inputs[1]))
        backward = staticmethod(lambda ctx, grad: (2 * grad * ctx.saved_tensors[0], None))

    assert gradcheck(Square.apply, leaf(1, 2))


def test_an_input_returned_as_it_is_takes_the_custom_backward_and_refuses_writes():
    reverse, x = function(lambda ctx, x: x, lambda ctx, grad: -grad), leaf(1)
    y = reverse(x)
    y.backward()
    assert (x.is_leaf, x.grad.item()) == (True, -1)
    with pytest.raises(RuntimeError, match="clone"):
        reverse(x * 1).mul_(2)


def test_a_dirty_view_carries_its_history_to_the_base():
    def triple(ctx, x):
        ctx.mark_dirty(x.mul_(3))
        return x

    def program(x):
        base = x * 1
        part = base[1:]
        assert function(triple, lambda ctx, grad: grad * 3)(part) is part
        return base * base

    assert gradgradcheck(program, leaf(1, 2, 3))
    assert gradcheck(program, leaf(1, 2, 3))


@pytest.mark.parametrize("materialize", [True, False])
def test_gradients_of_unused_outputs(materialize):
    seen = []

    def forward(ctx, x, y):
        ctx.set_materialize_grads(materialize)
        outputs = x * 1, x * 2, x * 3
        ctx.mark_non_differentiable(outputs[2])
        return outputs

    def backward(ctx, first, second, third):
        seen.extend([ctx.needs_input_grad, None if second is None else second.tolist()])
        return first, None

    first, _, third = function(forward, backward)(leaf(1), torch.ones(1))
    first.backward()
    assert (seen, third.requires_grad) == ([(True, False), [0] if materialize else None], False)


@pytest.mark.parametrize("backward", [lambda ctx, g: g, lambda ctx, g: (g, g), lambda ctx, g: (g[:2], None)])
def test_a_backward_that_does_not_fit_forward_raises(backward):
    with pytest.raises(RuntimeError, match="CustomBackward"):
        function(lambda ctx, x, number: x * number, backward)(leaf(1, 2, 3), 2).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    x = leaf(1)
    y = function(lambda ctx, x: x * 2, once_differentiable(lambda ctx, grad: grad * 2))(x)
    (slope,) = torch.autograd.grad(y * y, x, create_graph=True)
    assert slope.item() == 8
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_backward_can_run_backward():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    def backward(ctx, grad):
        with torch.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            x.sin().backward(grad)
        return x.grad

    assert gradcheck(function(forward, backward), leaf(1, 2))


def test_gradcheck_finds_wrong_and_missing_gradients():
    wrong = function(lambda ctx, x: x * 2, lambda ctx, grad: grad * 2.1)
    with pytest.raises(RuntimeError, match="finite differences"):
        gradcheck(wrong, leaf(1, 2))
    assert not gradcheck(lambda x: x.detach() * 2, leaf(1), raise_exception=False)
    no_second = function(lambda ctx, x: x * 2, lambda ctx, grad: grad.detach() * 2)
    assert gradcheck(no_second, leaf(1))
    assert not gradgradcheck(no_second, leaf(1), raise_exception=False)


def test_gradcheck_takes_masked_for_dense_inputs_and_refuses_sparse_ones():
    x = torch.eye(2, dtype=torch.float64)
    assert torch.autograd.gradcheck(torch.sin, x.clone().requires_grad_(), masked=True)
    with pytest.raises(NotImplementedError, match="input 0, which is sparse"):
        torch.autograd.gradcheck(torch.sparse.sum, x.to_sparse().requires_grad_(), masked=True)


def test_gradcheck_of_complex_functions():
    z = torch.tensor([1 + 2j, -0.5j], dtype=torch.complex128, requires_grad=True)
    assert gradcheck(lambda z: (z * z.conj() * z, z.imag), z)
    assert not gradcheck(
        function(lambda ctx, z: z * 1j, lambda ctx, grad: grad * 1j), z, raise_exception=False
    )


def test_vjp_is_another_name_for_backward():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, answer):
            ctx.answer = answer
            return x * 2

        @staticmethod
        def vjp(ctx, grad):
            return ctx.answer(grad), None

    x = torch.ones(1, requires_grad=True)
    Scale.apply(x, lambda grad: grad * 2).backward()
    assert x.grad.tolist() == [2]
    with pytest.raises(RuntimeError, match="returned float as the gradient of input 0"):
        Scale.apply(x, float).backward()
