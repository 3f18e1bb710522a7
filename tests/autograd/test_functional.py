import pytest

import penlight as torch
from penlight import func, nn
from penlight.autograd import functional
from penlight.testing import assert_close


@pytest.fixture
def x():
    return torch.rand(3, dtype=torch.float64) + 0.5


@pytest.fixture
def matrix():
    return torch.rand(2, 3, dtype=torch.float64)


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_jacobians_and_hessians_of_tuples(x, matrix, strategy):
    found = functional.jacobian(lambda x, m: (m @ x, x.sin()), (x, matrix), vectorize=True, strategy=strategy)
    by_matrix = torch.eye(2)[:, :, None] * x
    assert_close(found, ((matrix, by_matrix), (x.cos().diag(), x.new_zeros(3, 2, 3))))
    assert_close(
        functional.hessian(lambda x: x.pow(3).sum(), x, outer_jacobian_strategy=strategy), (6 * x).diag()
    )


def test_products(x, matrix):
    v, cubes = x.flip(0), lambda x: x.pow(3).sum()
    assert_close(functional.jvp(matrix.mv, x, v), (matrix @ x, matrix @ v))
    assert_close(functional.vjp(matrix.mv, x, v[:2]), (matrix @ x, v[:2] @ matrix))
    for product in (functional.hvp, functional.vhp):
        assert_close(product(cubes, x, v), (cubes(x), 6 * x * v))
        assert_close(product(torch.sum, x, v)[1], 0 * v)


@pytest.mark.parametrize("name", ["vjp", "jvp", "vhp", "hvp", "jacobian", "hessian"])
def test_create_graph_and_strict(x, name):
    def run(function, x, **options):
        vector = [] if name in ("jacobian", "hessian") else [None if name == "vjp" else x.square()]
        return getattr(functional, name)(function, x, *vector, **options)

    x.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: run(lambda x: x.sin().prod(), x, create_graph=True), x)
    with torch.no_grad():
        assert not run(lambda x: x.sin().prod(), x)[-1].requires_grad
    with pytest.raises(RuntimeError, match="strict"):
        run(lambda x: x.detach().sum(), x, strict=True)


def test_transforms_nest(x):
    assert_close(func.grad(func.grad(func.grad(torch.sin)))(x[0]), -x[0].cos())
    assert_close(func.grad(lambda a: a * func.grad(lambda b: a + b)(a))(x[0]), x.new_ones(()))
    assert_close(func.vmap(func.grad(torch.log))(x), 1 / x)
    assert_close(func.jvp(func.grad(lambda x: x.exp().sum()), (x,), (x,))[1], x * x.exp())
    for hessian in (
        func.hessian,
        lambda f: func.jacfwd(func.jacfwd(f)),
        lambda f: func.jacrev(func.jacfwd(f)),
    ):
        found = hessian(lambda x: x.pow(3).sum())(x)
        assert_close(found, (6 * x).diag())
        assert not found.requires_grad


def test_results_have_a_history_only_from_outside(x):
    weight = x.clone().requires_grad_()

    def loss(x):
        return (x * weight).square().sum(), {"free": 2 * x}

    gradient, (value, aux) = func.grad_and_value(loss, has_aux=True)(x)
    assert value.requires_grad and not aux["free"].requires_grad and not x.requires_grad
    gradient.sum().backward()
    assert_close(weight.grad, 4 * x * x)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not func.grad(loss, has_aux=True)(x + 0)[0].requires_grad


def test_nested_values_and_argnums(x, matrix):
    def function(pair, scale, unused):
        return {"y": scale * pair["m"] @ pair["x"]}

    args = {"m": matrix, "x": x}, x[0], x
    for jacobian in (func.jacrev, func.jacfwd):
        by_pair, by_scale, by_unused = jacobian(function, (0, 1, -1))(*args)["y"]
        assert_close((by_pair["x"], by_scale, by_unused), (x[0] * matrix, matrix @ x, 0 * matrix))
    _, pull = func.vjp(function, *args)
    assert_close(pull({"y": x[:2]})[1], x[:2] @ matrix @ x)
    assert_close(func.linearize(torch.exp, x)[1](x), x * x.exp())


def test_per_sample_gradients_and_ensembles():
    models, batch = [nn.Linear(3, 1) for _ in range(2)], torch.rand(4, 3)
    parameters, buffers = func.stack_module_state(models)
    outputs = torch.vmap(lambda *state: func.functional_call(models[0], state, batch))(parameters, buffers)
    assert_close(outputs, torch.stack([model(batch) for model in models]))
    gradient = func.grad(lambda state, row: func.functional_call(models[0], state, row).sum())
    assert_close(
        func.vmap(gradient, (None, 0))(dict(models[0].named_parameters()), batch)["weight"][:, 0], batch
    )


def test_vmap_dimensions_and_randomness(matrix, x):
    found = func.vmap(lambda d, k: (d["a"] * d["b"] * k, x), ({"a": 1, "b": 0}, None), (-1, None))(
        {"a": matrix, "b": x}, 2
    )
    assert_close(found, (2 * matrix * x, x))
    assert func.vmap(torch.outer)(matrix[:0], matrix[:0]).shape == (0, 3, 3)
    assert len(func.vmap(torch.rand_like, randomness="same")(x).unique()) == 1
    assert len(func.vmap(torch.rand_like, randomness="different")(x).unique()) == 3


class Opaque(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad.detach())


@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (RuntimeError, lambda x: func.grad(torch.sin)(x)),
        (RuntimeError, lambda x: func.grad(torch.sum, 1)(x)),
        (RuntimeError, lambda x: func.grad(torch.sum, has_aux=True)(x)),
        (ValueError, lambda x: func.grad(torch.sum)(1.0)),
        (RuntimeError, lambda x: func.jvp(torch.sin, (x,), (x[:2],))),
        (NotImplementedError, lambda x: func.jvp(Opaque.apply, (x,), (x,))),
        (RuntimeError, lambda x: func.vmap(torch.rand_like)(x)),
        (ValueError, lambda x: func.vmap(torch.add)(x, x[:2])),
        (ValueError, lambda x: func.vmap(torch.sin, 1)(x)),
        (ValueError, lambda x: func.vmap(torch.sin, out_dims=None)(x)),
        (RuntimeError, lambda x: functional.vjp(torch.sin, x)),
        (TypeError, lambda x: functional.jacobian(torch.sin, [x])),
        (RuntimeError, lambda x: functional.hessian(torch.sin, x)),
    ],
)
def test_misuse_is_refused(x, error, misuse):
    with pytest.raises(error):
        misuse(x)
