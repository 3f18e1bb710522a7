"""The generated and written kernels, at sizes that cross their blocks, warps and packs."""

import math

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from penlight._core.dtypes import DTYPES
from tests.cuda.helpers import assert_like_the_cpu
from tests.ops.harness import assert_close, assert_same_bits

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_are_the_cpus(source):
    values = torch.tensor([0, 1, 2.75, 100, 127.5]).to(source)
    for target in DTYPES:
        assert values.cuda().to(target).tolist() == values.to(target).tolist()


def test_rounding_to_half_types_is_the_cpus():
    values = torch.cat(
        [torch.randn(1000), torch.tensor([1e-7, -1e-40, 65520, 3.4e38, math.inf, math.nan, -0.0])]
    )
    for kind in (torch.float16, torch.bfloat16):
        assert_same_bits(values.cuda().to(kind).float(), values.to(kind).float())


def test_copies_between_devices_of_any_layout():
    values = torch.randn(2, 3, 4, 2, 3, 5, dtype=torch.complex64)
    for view in (
        values.permute(5, 3, 1, 4, 2, 0),
        values[:, 1:, ::2].conj(),
        values.conj().imag,
        values[0, :0],
    ):
        there = torch.empty(view.shape, dtype=torch.complex128, device="cuda").copy_(view)
        back = (
            torch.empty(2, *view.shape, dtype=torch.complex64)
            .conj()
            .copy_(there.transpose(0, 1).contiguous().transpose(0, 1))
        )
        assert torch.equal(back, view.to(torch.complex64).expand_as(back))


def test_special_values_are_the_cpus():
    values = torch.tensor([0.0, -0.0, 1e-40, 0.1, -1, 1, 2.5, -3e38, math.inf, -math.inf, math.nan])
    unary = "abs sign relu sigmoid tanh exp log log1p sqrt rsqrt reciprocal round erf erfinv isinf signbit"
    for name in unary.split():
        torch.testing.assert_close(
            getattr(values.cuda(), name)().cpu(), getattr(values, name)(), equal_nan=True
        )
    for name in ("maximum", "minimum", "remainder", "floor_divide", "logaddexp", "pow", "copysign", "le"):
        found = getattr(values.cuda()[:, None], name)(values.cuda()).cpu()
        torch.testing.assert_close(found, getattr(values[:, None], name)(values), equal_nan=True, msg=name)


def test_numbers_keep_their_kind_and_sign():
    whole = torch.ones(3, dtype=torch.int64, device="cuda")
    assert [(whole * number).dtype for number in (1, 1.0)] == [torch.int64, torch.float32]
    assert [(1 / (whole * zero))[0].item() for zero in (0.0, -0.0)] == [math.inf, -math.inf]
    assert (whole + 2**62).tolist() == [2**62 + 1] * 3
    assert (whole.byte() < 300).all() and not (whole.byte() == 257).any()


def test_every_fused_chain_is_one_kernel(monkeypatch):
    from penlight._backends.cuda.elementwise import Plan
    from penlight._dispatch.registry import ELEMENTWISE

    def argument(annotation):
        tensor = torch.rand(5, device="cuda")
        return tensor if "Tensor" in annotation or "Operand" in annotation else 0.5

    chains = [op for op in ELEMENTWISE if op.is_composite and op.__name__.endswith("_backward")]
    launches, run = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda *args: launches.append(run(*args)))
    counts = {}
    for op in chains:
        arguments = [argument(op.definition.__annotations__[name]) for name in op.parameters]
        launches.clear()
        op(*arguments)
        counts[op.__name__] = len(launches)
    assert len(chains) > 20 and counts == dict.fromkeys(counts, 1)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((20011,), (0,)),
        ((700, 37), (0,)),
        ((3, 5000), (1,)),
        ((300, 3), (1,)),
        ((9, 5, 23, 21), (0, 2, 3)),
        ((4, 130, 3), (1,)),
        ((2, 3, 4, 5, 6), (0, 2, 4)),
        ((3, 4, 5, 6), (0, 2)),
    ],
)
def test_reductions(shape, dims):
    def reduced(x):
        return x.sum(dims), x.mean(dims), x.amax(dims), x.amin(dims), x.var(dims), x.norm(2, dims)

    assert_like_the_cpu(reduced, torch.randn(shape) + 3)


@pytest.mark.parametrize("kind", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(19, 70), (3, 1500)])
def test_rows(kind, shape):
    x, weight, bias = (
        torch.randn(shape).to(kind),
        torch.randn(shape[1]).to(kind),
        torch.randn(shape[1]).to(kind),
    )
    assert_like_the_cpu(lambda x: (x.softmax(1), x.log_softmax(1), x.softmax(0)), x, factor=4)
    assert_like_the_cpu(lambda x, *affine: F.layer_norm(x, shape[1:], *affine), x, weight, bias)
    assert_like_the_cpu(lambda x, weight: F.rms_norm(x, shape[1:], weight, 1e-6), x, weight)
    assert_like_the_cpu(
        F.cross_entropy, x, torch.randint(shape[1], shape[:1]).index_fill(0, torch.tensor(1), -100)
    )


def test_norms_of_huge_values_and_of_many_rows():
    row = torch.linspace(-2, 3, 32, device="cuda")
    assert_close(F.layer_norm(row * 1e25, (32,)), F.layer_norm(row, (32,)), "float32")
    assert_like_the_cpu(nn.LayerNorm(6), torch.randn(150, 6))


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(2, 3, 1, 2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, True, False),
        nn.MaxPool3d((2, 3, 2), 2),
        nn.AvgPool3d(2, 1, 1),
        nn.AdaptiveAvgPool2d(1),
    ],
    ids=str,
)
def test_pooling(layer):
    assert_like_the_cpu(layer, torch.randn(2, 5, 17, 14))


def test_repeated_indices_are_taken_in_order():
    index, rows = torch.randint(7, (3000,)), torch.randn(3000, 5)
    spread = index[:, None].expand(-1, 5)
    for write in (
        lambda x, index, spread, rows: x.index_add(0, index, rows),
        lambda x, index, spread, rows: x.scatter_add(0, spread, rows),
        lambda x, index, spread, rows: x.index_copy(0, index, rows),
        lambda x, index, spread, rows: x.t().index_put((index[:50] % 5, index[50:100]), rows[:50, 0]),
    ):
        operands = torch.zeros(7, 5), index, spread, rows
        first, second = (write(*(each.cuda() for each in operands)) for _ in range(2))
        assert_same_bits(first, second)
        assert_close(first, write(*operands), "float32")
    assert_like_the_cpu(lambda table, index: F.embedding(index, table, 2), torch.randn(7, 5), index)


OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    *((name, {}) for name in ("AdamW", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "ASGD", "Rprop")),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizers(name, options, monkeypatch):
    starts = [torch.randn(shape) for shape in [(2100,), (0,), (), *[(3, 5)] * 30]] + [torch.randn(4, 6).t()]
    slopes = [[torch.randn_like(start) for start in starts] for _ in range(7)]

    def trained(device):
        params = [nn.Parameter(start.to(device, copy=True)) for start in starts]
        optimizer = getattr(torch.optim, name)(params, **options)
        for number, gradients in enumerate(slopes):
            for param, gradient in zip(params[number == 1 :], gradients[number == 1 :]):
                param.grad = gradient.to(device)
            optimizer.step()
            optimizer.zero_grad()
        return params, [list(optimizer.state[param].values()) for param in params]

    expected = trained("cpu")
    monkeypatch.delattr("penlight._ops.optim.steps.step_on_copies")
    assert_close(trained("cuda"), expected, "float32")


def test_an_optimizer_takes_tied_strided_and_half_parameters():
    def trained(device):
        memory = torch.linspace(1, 2, 24, device=device)
        params = [nn.Parameter(each) for each in (memory[:8], memory[4:12], memory[12::2], memory.bfloat16())]
        for param in params:
            param.grad = torch.ones_like(param)
        torch.optim.Adam(params, 0.25).step()
        return params

    assert_close(trained("cuda"), trained("cpu"), "float32")


def test_index_add_reads_its_own_target_first():
    x, index = torch.tensor([1.0, 2, 3], device="cuda"), torch.tensor([1, 2, 0], device="cuda")
    assert x.index_add_(0, index, x).tolist() == [4, 3, 5]
    assert index.index_add_(0, index, torch.full_like(index, 5)).tolist() == [6, 7, 5]


def test_a_plan_keeps_the_sign_of_a_number():
    x = torch.ones(1, device="cuda")
    assert [x.copysign(sign).item() for sign in (math.nan, -math.nan, 0.0, -0.0)] == [1, -1, 1, -1]


def test_a_bool_serves_as_an_integer_argument():
    assert_like_the_cpu(lambda x: F.avg_pool2d(x, 2, divisor_override=True), torch.randn(1, 1, 4, 4))


def test_writing_to_an_empty_expanded_tensor():
    assert torch.zeros(1, 0, device="cuda").expand(3, 0).add_(1).shape == (3, 0)


def test_layer_norm_of_values_whose_differences_overflow():
    x = torch.tensor([[3e38, -3e38, 3e38]])
    assert_close(F.layer_norm(x.cuda(), (3,)), F.layer_norm(x.double(), (3,)), "float32")
