import copy
import io
import pickle
import weakref

import pytest

import penlight as torch
from penlight import nn
from penlight.ao.low_bit import LowBitWeight
from penlight.nn import functional as F

TOKENS = torch.tensor([[0, 5, 36], [17, 17, 2]])
both_widths = pytest.mark.parametrize("bits", [8, 4])


class Conv1D(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.nf = outputs
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.randn(outputs) / 10)

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, -2), self.weight).unflatten(0, x.shape[:-1])


class Model(nn.Module):
    def __init__(self, seed=0, vocabulary=37):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.up, self.down = nn.Embedding(vocabulary, 40), nn.Linear(40, 70), Conv1D(70, 40)
        self.attend = nn.MultiheadAttention(40, 2)
        self.head = nn.Linear(40, vocabulary, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.down(self.up(self.embed(tokens)).relu())
        return self.head(x + self.attend(x, x, x)[0])


def quantized(bits=8, seed=0):
    return torch.quantize_weights(Model(seed), bits=bits)


def error(got, expected):
    return float((got - expected).norm() / expected.norm())


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(("bits", "bound"), [(8, 0.02), (4, 0.2)])
def test_the_model_computes_from_codes_alone(bits, bound, monkeypatch):
    model = Model()
    expected = model(TOKENS).detach()
    floats = [
        weakref.ref(layer.weight) for layer in (model.head, model.up, model.down, model.attend.out_proj)
    ]
    assert torch.quantize_weights(model, bits=bits) is model
    assert [each() for each in floats] == [None] * 4
    assert model.head.weight is model.embed.weight
    assert f"bias=True, bits={bits}" in repr(model.up)
    monkeypatch.setattr(LowBitWeight, "dequantize", None)
    assert 0 < error(model(TOKENS), expected) < bound
    x = torch.randn(3, 40)
    assert torch.equal(x @ model.head.weight.T, model.head(x))


@both_widths
def test_rounding_is_no_worse_than_from_the_extreme(bits):
    torch.manual_seed(0)
    layer = nn.Linear(64, 300)
    groups = torch.randn(300, 2, 32) * torch.logspace(-6, 3, 300)[:, None, None]
    layer.weight.data = groups.flatten(1).clone()
    steps = groups.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
    plain = ((groups / steps).round() - groups / steps).norm()
    ours = (
        (torch.quantize_weights(layer, bits).weight.dequantize().view(300, 2, 32) - groups) / steps
    ).norm()
    assert ours < plain * (1.02 if bits == 8 else 0.85)


@both_widths
def test_zeros_stay_and_what_is_not_finite_shows(bits):
    layer = nn.Linear(33, 5, bias=False)
    layer.weight.data[0], layer.weight.data[1, 3], layer.weight.data[2, 32] = 0, torch.nan, torch.inf
    result = torch.quantize_weights(layer, bits)(torch.ones(33))
    assert (result[0], result.isfinite().tolist()) == (0, [True, False, False, True, True])


@both_widths
def test_the_embedding_looks_rows_up_in_the_codes(bits):
    embed = quantized(bits).embed
    for tokens in (TOKENS, TOKENS.int(), TOKENS[0, 1], TOKENS[:0]):
        assert torch.equal(embed(tokens), embed.weight.dequantize()[tokens.long()])
    for token in (-1, 37):
        with pytest.raises(IndexError):
            embed(torch.tensor([token]))
    with pytest.raises(RuntimeError, match="max_norm"):
        F.embedding(TOKENS, embed.weight, max_norm=1)


@both_widths
@pytest.mark.parametrize(
    "twin_of",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: through_a_file(x, weights_only=False)],
)
def test_copies_are_whole_and_apart(bits, twin_of):
    model = quantized(bits)
    twin, expected = twin_of(model), model(TOKENS)
    assert torch.equal(twin(TOKENS), expected)
    assert twin.head.weight is twin.embed.weight
    assert isinstance(twin.head.weight, nn.Parameter)
    twin.load_state_dict(quantized(bits, seed=1).state_dict())
    assert torch.equal(twin(TOKENS), quantized(bits, seed=1)(TOKENS))
    assert torch.equal(model(TOKENS), expected)


@both_widths
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("of_floats", [False, True])
def test_loading_a_state(bits, assign, of_floats):
    state = through_a_file((Model() if of_floats else quantized(bits)).state_dict())
    assert {type(value) for value in state.values()} == {torch.Tensor}
    with torch.device("meta" if assign else "cpu"):
        model = quantized(bits, seed=1)
    model.load_state_dict(state, assign=assign)
    assert torch.equal(model(TOKENS), quantized(bits)(TOKENS))
    assert model.head.weight is model.embed.weight
    assert type(model.down.weight) is LowBitWeight


def test_a_state_that_does_not_fit_changes_nothing():
    model, other = quantized(), quantized(seed=1).state_dict()
    expected = model(TOKENS)
    for state in (
        quantized(4).state_dict(),
        torch.quantize_weights(Model(vocabulary=38)).state_dict(),
        Model(vocabulary=38).state_dict(),
        {key: value for key, value in other.items() if key != "head.weight_scales"},
        other | {"extra": torch.ones(1)},
    ):
        with pytest.raises(RuntimeError, match="load_state_dict"):
            model.load_state_dict(state)
        assert torch.equal(model(TOKENS), expected)
    with pytest.raises(RuntimeError, match="size mismatch"):
        Model().load_state_dict(other, strict=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_conversion_keeps_the_codes(dtype):
    model = quantized()
    expected, codes = model(TOKENS), model.up.weight.grouped.codes
    result = model.to(dtype)(TOKENS)
    assert (result.dtype, model.up.weight.dtype) == (dtype, dtype)
    assert error(result, expected) < 0.03
    assert model.up.weight.grouped.codes is codes
    assert isinstance(model.up.weight, nn.Parameter)
    assert model.head.weight is model.embed.weight


def test_moves():
    model = quantized().share_memory()
    assert model.up.weight.grouped.codes.is_shared()
    assert model.to("meta")(TOKENS.to("meta")).shape == (2, 3, 37)
    model.to_empty(device="cpu").load_state_dict(quantized().state_dict())
    assert torch.equal(model(TOKENS), quantized()(TOKENS))


def test_autocast():
    model = quantized()
    with torch.autocast("cpu", torch.bfloat16):
        result = model(TOKENS)
    assert error(result, model(TOKENS)) < 0.03


def test_gradients_reach_the_other_parameters():
    model, plain = quantized(), Model()
    for each in (model, plain):
        each(TOKENS).square().sum().backward()
    for name in ("down.bias", "attend.in_proj_weight"):
        assert error(model.get_parameter(name).grad, plain.get_parameter(name).grad) < 0.03
    assert model.up.weight.grad is None
    with pytest.raises(RuntimeError, match="no gradient"):
        model.requires_grad_()


def test_hooks_stay():
    model, seen = Model(), []
    model.up.register_forward_hook(lambda layer, inputs, output: seen.append(output.shape))
    torch.quantize_weights(torch.quantize_weights(model), bits=4)(TOKENS)
    assert (seen, model.up.weight.grouped.bits) == ([(2, 3, 70)], 4)


def test_other_ops_read_the_floats_and_no_write_is_lost():
    weight = quantized().up.weight
    floats = weight.dequantize()
    for read in (torch.sum, lambda x: x[3:5] * 2, lambda x: torch.cat([x, x]), lambda x: x @ floats.T):
        assert torch.equal(read(weight), read(floats))
    assert torch.equal(torch.zeros(70, 40).copy_(weight), floats)
    assert weight.tolist() == floats.tolist()
    for write in (
        lambda: weight.mul_(2),
        lambda: weight.data.normal_(),
        lambda: weight.data.__iadd__(1),
        lambda: weight.__setitem__(0, 1),
        lambda: weight[0].data[1:].zero_(),
        lambda: nn.init.zeros_(weight),
        lambda: nn.init.xavier_uniform_(weight),
        lambda: torch.add(floats, 1, out=weight),
    ):
        with pytest.raises(RuntimeError, match="as a whole"):
            write()
    assert torch.equal(weight.dequantize(), floats)
    weight.data.copy_(2 * floats)
    assert error(weight.dequantize(), 2 * floats) < 0.01
    weight.data = floats[:9]
    assert error(weight.dequantize(), floats[:9]) < 0.01


def test_bad_arguments():
    for bits in (2, 8.0, "8", None):
        with pytest.raises(ValueError, match="bits"):
            torch.quantize_weights(Model(), bits)
    with pytest.raises(TypeError):
        torch.quantize_weights(torch.ones(2, 2))
    model = nn.Sequential(nn.Linear(2, 2), nn.LazyLinear(2))
    with pytest.raises(ValueError, match="'1'"):
        torch.quantize_weights(model)
    assert type(model[0].weight) is nn.Parameter
    for features in (39, 41):
        with pytest.raises(RuntimeError):
            quantized().up(torch.ones(features))
