"""Tangents through writes, stops and custom Functions."""

import io

import pytest

import penlight as torch
from penlight.autograd import Function, forward_ad, gradcheck, gradgradcheck
from penlight.func import jacfwd, jvp, vmap
from penlight.testing import assert_close

X, ONES = torch.tensor([1.0, 2.0]), torch.ones(2)


def slope(function, x=X):
    return jvp(function, (x.clone(),), (torch.ones_like(x),))[1].tolist()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_only_detaching_stops_a_tangent(mode):
    assert slope(mode()(lambda x: (x * x).logsumexp(0, True).exp().log() * 0 + x * x)) == [2, 4]
    for stop in (torch.detach, lambda x: x.data, lambda x: x.clone().detach_(), torch.tensor):
        assert slope(lambda x, stop=stop: x * stop(x)) == [1, 2]
    assert slope(vmap(lambda x: x * x.detach())) == [1, 2]


def test_a_write_to_a_view_and_to_an_older_tensor():
    older = torch.zeros(3)
    with forward_ad.dual_level():
        x = forward_ad.make_dual(X, ONES)
        y = x.clone()
        y[0].mul_(x[1])
        older[1:] = y
        assert forward_ad.unpack_dual(older).tangent.tolist() == [0, 3, 1]
        y.normal_()
        assert forward_ad.unpack_dual(y).tangent.tolist() == [0, 0]
    saved = io.BytesIO()
    torch.save(older, saved)
    assert torch.load(io.BytesIO(saved.getvalue())).tolist() == older.numpy().tolist() == [0, 2, 2]
    assert ONES.tolist() == [1, 1]


def test_jvp_refuses_to_give_an_outer_tensor_a_tangent():
    older = torch.zeros(2)
    with pytest.raises(RuntimeError, match="outside"):
        slope(older.copy_)
    assert older.tolist() == [0, 0]


def test_results_share_no_tangent():
    def function(x):
        shifted = x + 1
        shifted *= 3
        return x

    assert slope(function) == [1, 1]


def test_nested_levels_are_not_confused():
    assert slope(lambda x: x * jvp(lambda y: x + y, (X,), (ONES,))[1]) == [1, 1]


def test_tangents_of_ended_levels_do_not_pile_up():
    total = torch.zeros(2)
    for _ in range(50):
        with forward_ad.dual_level():
            total = total + forward_ad.make_dual(X, ONES)
            assert forward_ad.unpack_dual(total).tangent.tolist() == [1, 1]
    assert total.tolist() == [50, 100]


def test_bad_duals():
    assert forward_ad.unpack_dual(X) == (X, None)
    with pytest.raises(RuntimeError, match="dual level"):
        forward_ad.make_dual(X, ONES)
    with forward_ad.dual_level():
        with pytest.raises(RuntimeError, match="shape"):
            forward_ad.make_dual(X, ONES[:1])
        with pytest.raises(ValueError, match="floating"):
            forward_ad.make_dual(X.long(), ONES)
        with pytest.raises(RuntimeError, match="already"), forward_ad.dual_level():
            pass


class Exp(Function):
    factor = 1

    @staticmethod
    def forward(x):
        return torch.from_numpy(x.detach().exp().numpy())

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * ctx.saved_tensors[0] * Exp.factor


def test_a_functions_jvp_serves_at_every_order():
    assert_close(jacfwd(jacfwd(lambda x: Exp.apply(x).sum()))(X), X.exp().diag())


def test_gradcheck_checks_the_jvp(monkeypatch):
    x = X.double().requires_grad_()
    every = dict.fromkeys(["check_forward_ad", "check_batched_grad", "check_batched_forward_grad"], True)
    assert gradcheck(Exp.apply, x, **every) and gradcheck(
        torch.abs, (x + 1j).detach().requires_grad_(), **every
    )
    assert gradgradcheck(Exp.apply, x, check_fwd_over_rev=True)
    monkeypatch.setattr(Exp, "factor", 2)
    assert gradcheck(Exp.apply, x) and not gradcheck(
        Exp.apply, x, check_forward_ad=True, raise_exception=False
    )


def test_a_function_without_a_jvp_has_its_backward_transposed():
    class Reversed(Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -gradient)

    assert slope(lambda x: 3 * Reversed.apply(x) + x) == [-2, -2]


def test_a_function_that_writes_to_its_input():
    class Tripled(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(3)

        jvp = staticmethod(lambda ctx, tangent: tangent.mul_(3))

    assert slope(lambda x: Tripled.apply(x) + x) == [6, 6]


def test_a_backward_that_cannot_be_transposed_raises():
    class Once(Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(
            torch.autograd.function.once_differentiable(lambda ctx, gradient: 2 * gradient)
        )

    with pytest.raises(NotImplementedError, match="jvp"):
        slope(Once.apply)


def test_a_reparameterised_draw_has_its_gradient_for_a_tangent():
    def draw(shape):
        torch.manual_seed(0)
        return torch.distributions.Gamma(shape, 1.0).rsample()

    assert slope(draw) == pytest.approx(torch.func.grad(lambda x: draw(x).sum())(X).tolist())
