"""Transforms inside each other, against loops and plain backward passes."""

from itertools import product

import pytest

import penlight as torch
from penlight import nn
from penlight.autograd import forward_ad, functional
from penlight.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, linearize, vmap
from penlight.testing import assert_close
from penlight.utils.checkpoint import checkpoint


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def program(x, w):
    """Has views, writes through them, a write to a fresh tensor, and an operand that no level maps."""
    y = (x * w).sin()
    y[0].mul_(x[1].clone())
    canvas = torch.zeros(4, dtype=x.dtype)
    canvas[1:] = y.softmax(0) + w.cos()
    return canvas[:3].cumsum(0) * (x @ w)


# Each turns a function of a vector into another, once by a transform and once without any.
def mapped(f):
    return lambda x, w: vmap(f, (0, None))(torch.stack([x, x.flip(0) * 2]), w).square().sum(0)


def mapped_by_hand(f):
    return lambda x, w: f(x, w).square() + f(x.flip(0) * 2, w).square()


def weights_mapped(f):
    return lambda x, w: vmap(f, (None, 1))(x, torch.stack([w, w * x], 1)).prod(0)


def weights_mapped_by_hand(f):
    return lambda x, w: f(x, w) * f(x, w * x)


def pushed(f):
    return lambda x, w: torch.mul(*jvp(lambda x: f(x, w), (x,), (x.cos() * w,)))


def pushed_by_hand(f):
    return lambda x, w: torch.mul(*functional.jvp(lambda x: f(x, w), x, x.cos() * w, create_graph=True))


def pulled(f):
    return grad(lambda x, w: f(x, w).tanh().sum(), 1)


def pulled_by_hand(f):
    return lambda x, w: functional.vjp(lambda w: f(x, w).tanh().sum(), w, create_graph=True)[1]


def by_rows(f):
    return lambda x, w: jacrev(f)(x, w) @ w


def by_columns(f):
    return lambda x, w: jacfwd(f)(x, w) @ w


def jacobian_by_hand(f):
    return lambda x, w: functional.jacobian(lambda x: f(x, w), x, create_graph=True) @ w


STEPS = {
    mapped: mapped_by_hand,
    weights_mapped: weights_mapped_by_hand,
    pushed: pushed_by_hand,
    pulled: pulled_by_hand,
    by_rows: jacobian_by_hand,
    by_columns: jacobian_by_hand,
}
ORDERS = [order for depth in (1, 2, 3) for order in product(STEPS, repeat=depth)]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: "-".join(step.__name__ for step in order))
def test_any_nesting_has_the_values_and_gradients_of_plain_code(order):
    found = expected = program
    for step in order:
        found, expected = step(found), STEPS[step](expected)
    x, w = (numbers(3, seed=1) / 2).requires_grad_(), (numbers(3, seed=2) / 2).requires_grad_()
    results = found(x, w), expected(x, w)
    assert_close(*results)
    assert_close(found(x.detach(), w.detach()), results[1])
    assert_close(*(torch.autograd.grad(each.sum(), [x, w]) for each in results))


MODELS = {
    "conv": lambda: nn.Sequential(nn.Conv1d(2, 4, 2, groups=2), nn.GroupNorm(2, 4), nn.MaxPool1d(2)),
    "transposed": lambda: nn.Sequential(nn.ConvTranspose1d(2, 3, 2, stride=2), nn.GELU()),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 3, dropout=0, batch_first=True),
    "lstm": lambda: nn.LSTM(4, 3, batch_first=True),
    "norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(2).eval(), nn.LayerNorm(4)),
}


@pytest.mark.parametrize("name", MODELS)
def test_per_sample_gradients_and_jacobians_of_fused_layers(name):
    model, batch = MODELS[name](), numbers(3, 1, 2, 4).float()

    def loss(weights, x):
        out = functional_call(model, weights, (x,))
        return (out[0] if name == "lstm" else out).sin().sum()

    weights = dict(model.named_parameters())
    found = vmap(grad(loss), (None, 0))(weights, batch)
    for at, x in enumerate(batch):
        expected = torch.autograd.grad(loss(weights, x), list(weights.values()))
        assert_close([each[at] for each in found.values()], list(expected), rtol=1e-4, atol=1e-4)
    of_input = lambda x: loss(weights, x)  # noqa: E731
    expected = functional.hessian(of_input, batch[0])
    for second in (hessian(of_input), jacfwd(jacrev(of_input)), jacrev(jacfwd(of_input))):
        assert_close(second(batch[0]), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("step", [mapped, pushed])
def test_checkpoints_inside_a_transform(step, reentrant):
    x, w = numbers(3, seed=1).requires_grad_(), numbers(3, seed=2).requires_grad_()
    expected = torch.autograd.grad(step(program)(x, w).sum(), [x, w])
    step(lambda x, w: checkpoint(program, x, w, use_reentrant=reentrant))(x, w).sum().backward()
    assert_close((x.grad, w.grad), expected)


def test_a_second_backward_pass_through_another_part():
    x, w = numbers(2, 3, 3).requires_grad_(), numbers(3).requires_grad_()
    first, second = vmap(lambda rows: (rows.exp(), vmap(program, (0, None))(rows, w)))(x)
    assert_close(torch.autograd.grad(first.sum(), x, retain_graph=True)[0], x.exp())
    expected = sum(program(row, w).sum() for row in x.flatten(0, 1))
    assert_close(torch.autograd.grad(second.sum(), [x, w]), torch.autograd.grad(expected, [x, w]))


def test_linearize_is_forward_mode_at_the_first_values():
    x = torch.tensor([3.0])
    value, push = linearize(torch.no_grad()(lambda x: x * x), x)
    x += 1
    assert (value.item(), push(torch.ones(1)).item()) == (9, 6)


@pytest.mark.parametrize("inside", [False, True])
def test_a_loss_of_unpacked_tangents_trains_the_weights(inside):
    x, v, w = numbers(3, seed=1).requires_grad_(), numbers(3), numbers(3, seed=2).requires_grad_()
    with forward_ad.dual_level():
        dual = program(forward_ad.make_dual(x, v), w)
        loss = torch.mul(*forward_ad.unpack_dual(dual)).sum()
        if inside:
            loss.backward(retain_graph=True)
    (dual.sum() if inside else loss + dual.sum()).backward()
    value, tangent = functional.jvp(lambda x: program(x, w), x, v, create_graph=True)
    assert_close((x.grad, w.grad), torch.autograd.grad((value * tangent + value).sum(), [x, w]))


def test_gradients_carry_tangents_inside_a_dual_level():
    x, v, w = numbers(3, seed=1).requires_grad_(), numbers(3), numbers(3, seed=2)
    with forward_ad.dual_level():
        program(forward_ad.make_dual(x, v), w).sum().backward()
        found = forward_ad.unpack_dual(x.grad).tangent
    assert_close(found, functional.hvp(lambda x: program(x, w).sum(), x, v)[1])
    assert forward_ad.unpack_dual(x.grad).tangent is None
    before = x.detach().clone()
    torch.optim.SGD([x], lr=1).step()
    assert_close(x.detach(), before - torch.from_numpy(x.grad.numpy()))


@pytest.mark.parametrize("run", [lambda f, x: vmap(f)(x), lambda f, x: jvp(f, (x,), (torch.ones(2),))])
def test_a_write_to_an_argument_is_followed_unless_it_is_a_leaf(run):
    leaf = torch.tensor([1.0, -1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="clone"):
        run(torch.relu_, leaf)
    assert leaf.tolist() == [1, -1]
    run(torch.relu_, doubled := leaf * 2)
    assert (doubled.tolist(), torch.autograd.grad(doubled.sum(), leaf)[0].tolist()) == ([2, 0], [2, 0])


def test_hessian_is_the_slope_of_the_gradient_through_no_grad():
    def f(x):
        with torch.no_grad():
            y = x * x
        return (y * x) ** 2  # the gradient is 2 * x**5

    assert hessian(f)(torch.tensor(1.0)) == 10
