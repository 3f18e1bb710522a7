"""The update rules: kernels against definitions, on every layout and dtype."""

import pytest

import penlight
from penlight import nn, optim

TUNED = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    (optim.Adam, {"weight_decay": 0.1, "maximize": True}),
    (optim.Adam, {"betas": (0.5, 0.5), "amsgrad": True}),
    (optim.AdamW, {"weight_decay": 0.3}),
    (optim.RMSprop, {"momentum": 0.5, "weight_decay": 0.1}),
    (optim.RMSprop, {"centered": True}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    (optim.Adadelta, {"eps": 0.01}),
]
EVERY = [*TUNED, *((kind, {}) for kind in (optim.Adamax, optim.NAdam, optim.RAdam, optim.ASGD, optim.Rprop))]

LAYOUTS = {
    "plain": lambda values: values.clone(),
    "transposed": lambda values: values.t().contiguous().t(),
    "stepped": lambda values: penlight.stack([values, values], 2)[:, :, 1],
}


def trained(kind, options, starts, grads, arrange=penlight.clone, arrange_grad=penlight.clone):
    params = [nn.Parameter(arrange(start)) for start in starts]
    optimizer = kind(params, lr=0.05, **options)
    for step in grads:
        for param, grad in zip(params, step):
            param.grad = arrange_grad(grad)
        optimizer.step()
    return [param.detach() for param in params]


def problem(*shapes):
    starts, *grads = [[penlight.randn(shape) for shape in shapes] for _ in range(5)]
    return starts, grads


@pytest.mark.parametrize(("kind", "options"), TUNED)
def test_kernel_matches_the_definition(kind, options, monkeypatch):
    starts, grads = problem((), (0,), (3, 7), (20_011,), (16,))
    wide = trained(kind, options, starts, grads, penlight.Tensor.double, penlight.Tensor.double)
    monkeypatch.setattr(kind, "_moved", None)
    for ours, exact in zip(trained(kind, options, starts, grads), wide):
        assert ours.flatten().tolist() == pytest.approx(exact.flatten().tolist(), abs=2e-5)


@pytest.mark.parametrize(("kind", "options"), EVERY)
def test_layout_changes_no_bit(kind, options):
    starts, grads = problem((5, 19), (3, 2))
    results = [
        [each.tolist() for each in trained(kind, options, starts, grads, arrange, arrange_grad)]
        for arrange in LAYOUTS.values()
        for arrange_grad in LAYOUTS.values()
    ]
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize(("kind", "options"), EVERY)
def test_complex_parameter_is_a_pair_of_real_ones(kind, options):
    def paired(values):
        return penlight.view_as_complex(values.clone())

    starts, grads = problem((5, 2))
    (result,) = trained(kind, options, starts, grads, paired, paired)
    assert penlight.view_as_real(result).tolist() == trained(kind, options, starts, grads)[0].tolist()


def test_half_precision_is_computed_in_single():
    param = nn.Parameter(penlight.ones(2, dtype=penlight.float16))
    param.grad = penlight.tensor([0, 1e-4], dtype=penlight.float16)
    optim.Adam([param], lr=0.5).step()
    assert param.tolist() == pytest.approx([1, 0.5], abs=1e-3)


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float64])
def test_autograd_sees_the_write(dtype):
    param = nn.Parameter(penlight.ones(3, dtype=dtype))
    param.grad = penlight.ones(3, dtype=dtype)
    loss = (param * param).sum()
    optim.SGD([param]).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_overlapping_parameters_each_get_their_step():
    values = penlight.zeros(30_000)
    params = [nn.Parameter(values[:20_000]), nn.Parameter(values[10_000:])]
    for param in params:
        param.grad = penlight.ones(20_000)
    optim.SGD(params, lr=1.0).step()
    assert values.tolist() == [-1] * 10_000 + [-2] * 10_000 + [-1] * 10_000


def test_gradient_that_overlaps_its_parameter_is_read_first():
    values = penlight.arange(41.0)
    param = nn.Parameter(values[1:])
    param.grad = values[:-1]
    optim.SGD([param], lr=1.0).step()
    assert param.tolist() == [1] * 40


def test_parameter_that_overlaps_itself_is_refused():
    param = nn.Parameter(penlight.zeros(1).expand(3))
    param.grad = penlight.ones(3)
    optimizer = optim.Adam([param])
    with pytest.raises(RuntimeError):
        optimizer.step()
    assert (param.tolist(), optimizer.state[param]["step"].item()) == ([0, 0, 0], 0)


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float64])
def test_options_may_be_tensors(dtype):
    param = nn.Parameter(penlight.zeros((), dtype=dtype))
    param.grad = penlight.ones((), dtype=dtype)
    optim.Adam([param], lr=penlight.tensor([0.5]), betas=(penlight.tensor(0.5), penlight.tensor(0.75))).step()
    assert param.item() == pytest.approx(-0.5)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.RMSprop])
def test_differentiable_step(kind):
    def stepped(start, grad, rate):
        param = start.clone()
        optimizer = kind([param], lr=rate, weight_decay=0.1, differentiable=True)
        for scale in (1, 2):
            param.grad = grad * scale
            optimizer.step()
        return param

    inputs = [(penlight.rand(shape, dtype=penlight.float64) + 0.5).requires_grad_() for shape in (3, 3, ())]
    assert penlight.autograd.gradcheck(stepped, inputs)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_finds_the_bottom_of_a_curved_valley(search):
    x, y = nn.Parameter(penlight.tensor(-1.2).double()), nn.Parameter(penlight.ones(1).double())
    optimizer = optim.LBFGS([x, y], max_iter=200, line_search_fn=search)

    def closure():
        optimizer.zero_grad()
        loss = (10 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == pytest.approx(10 * 0.44**2 + 2.2**2)
    assert [x.item(), y.item()] == pytest.approx([1, 1], abs=1e-3)


def test_line_search_backs_away_from_nan():
    x = nn.Parameter(penlight.tensor(0.5).double())
    optimizer = optim.LBFGS([x], lr=10, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = 10 * x - x.log()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(0.1, abs=1e-4)
