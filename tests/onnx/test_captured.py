"""Programs that are graphs already, and graphs within graphs."""

import io

import pytest

import penlight as torch
from penlight import nn
from penlight.export import Dim
from penlight.nn.attention.bias import causal_lower_right
from tests.onnx.runtime import assert_agree, check, export, op_types, run, session


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.stem(x).mean(2)).view(x.size(0), 1, -1)


def through_a_file(package, program):
    file = io.BytesIO()
    package.save(program, file)
    return package.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_exported_program_brings_its_example_and_its_axes(is_loaded):
    model, x = Network().eval(), torch.randn(5, 3, 11)
    axes = ({0: Dim("batch", max=8), 2: Dim.DYNAMIC},)
    program = torch.export.export(model, (torch.randn(2, 3, 7),), dynamic_shapes=axes)
    loaded = session(export(through_a_file(torch.export, program) if is_loaded else program).model_proto)
    assert_agree(run(loaded, [x]), model(x))
    with pytest.raises(Exception, match="exported only for sizes"):
        run(loaded, [torch.randn(9, 3, 7)])


@pytest.mark.parametrize(
    "captured",
    [
        lambda model, x: torch.jit.script(model),
        torch.jit.trace,
        lambda model, x: through_a_file(torch.jit, torch.jit.trace(model, x)),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,), dynamic_shapes=([Dim.AUTO] * 3,)).module(),
    ],
)
def test_a_module_that_has_been_captured_and_run(captured):
    x = torch.randn(2, 3, 7)
    module = captured(Network().eval(), x)
    with torch.no_grad():
        for _ in range(4):
            module(x)
    check(module, (x,), (torch.randn(5, 3, 11),))


def test_cond_keeps_both_branches():
    layer = nn.Linear(3, 3)

    def model(x):
        return torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x * x.size(0), (x,))

    assert "If" in op_types(check(model, (torch.rand(2, 3),), (-torch.rand(4, 3),), (torch.rand(1, 3),)))


def test_masked_attention_that_gives_its_weights():
    class Attention(nn.MultiheadAttention):
        def forward(self, x, padding):
            return super().forward(x, x, x, key_padding_mask=padding)

    def example(batch, length):
        return torch.randn(batch, length, 4), torch.arange(length) > torch.arange(batch)[:, None]

    model, other = Attention(4, 2, batch_first=True).eval(), example(3, 7)
    check(model, example(2, 5), other, example(1, 1))
    program = torch.export.export(model, example(2, 5), dynamic_shapes=[{0: Dim("n"), 1: Dim("m")}] * 2)
    torch.testing.assert_close(through_a_file(torch.export, program).module()(*other), model(*other))


def spoilt_keys(batch, length):
    """Queries, keys, values and which keys are seen. Some that are seen are spoilt too."""
    query, key, value = torch.randn(3, batch, 2, length, 4)
    key[..., -1, 0], key[..., -2, 1] = torch.nan, torch.inf
    value[..., -1, 0], value[..., -2, 1] = -torch.inf, torch.nan
    value[0, 0, 1, 2], value[0, 1, 1, 3], key[-1, 1, 2, 0] = torch.inf, torch.nan, torch.nan
    return query, key, value, (torch.arange(length) < length - 2).expand(batch, 1, 1, length).clone()


class Masked(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options

    def forward(self, query, key, value, seen):
        return nn.functional.scaled_dot_product_attention(query, key, value, **self.options(seen))


@pytest.mark.parametrize(
    "options",
    [
        lambda seen: {"attn_mask": seen},
        lambda seen: {"attn_mask": seen & seen.mT},
        lambda seen: {"attn_mask": seen[0, 0].mT},
        lambda seen: {"attn_mask": torch.where(seen, 0.5, -torch.inf)},
        lambda seen: {"is_causal": True},
        lambda seen: {"attn_mask": causal_lower_right(seen.size(-1), seen.size(-1))},
    ],
)
def test_what_a_mask_hides_has_no_effect(options):
    model, other = Masked(options), spoilt_keys(3, 7)
    example = tuple(each.nan_to_num(0, 0, 0) for each in spoilt_keys(2, 5))
    assert model(*other).isfinite().any() and model(*other).isnan().any()
    check(model, example, other, opset_version=11)
    check(model, spoilt_keys(2, 5), other)
    program = torch.export.export(model, example, dynamic_shapes=[[Dim.AUTO] * 4] * 4).run_decompositions()
    torch.testing.assert_close(program.module()(*other), model(*other), equal_nan=True)


@pytest.mark.parametrize("need_weights", [False, True])
def test_padding_that_holds_nan_has_no_effect(need_weights):
    layer = nn.MultiheadAttention(4, 2, batch_first=True).eval()

    def model(x, memory):
        return layer(x, memory, memory, memory[..., 0].isnan(), need_weights)[: 1 + need_weights]

    x, memory = torch.randn(3, 2, 4), torch.randn(3, 6, 4)
    memory[0, 4:] = memory[2] = torch.nan
    assert model(x, memory)[0].isfinite().all()
    check(model, (torch.randn(2, 3, 4), torch.randn(2, 5, 4)), (x, memory))
