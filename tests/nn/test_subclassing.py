"""What libraries rely on when they derive from our classes, or reach into them."""

import inspect

import pytest

import penlight as torch
from penlight import distributions, nn
from penlight.nn import functional as F
from penlight.testing import assert_close


def refusing(base, *names):
    def refuse(*args, **kwargs):
        raise AssertionError("PyTorch does not call this method here")

    return type("Subclass", (base,), dict.fromkeys(names, refuse))


def test_conversions_and_loads_use_no_overridden_listing():
    layer = refusing(
        nn.Linear, "parameters", "named_parameters", "buffers", "modules", "named_modules", "to"
    )(1, 1)
    layer.double().cpu().load_state_dict({"weight": torch.ones(1, 1), "bias": torch.ones(1)})
    assert layer(torch.ones(1, dtype=torch.float64)).item() == 2


def test_containers_call_what_pytorchs_do():
    assert len(refusing(nn.ModuleList, "append", "__iter__")([nn.ReLU()]).insert(0, nn.ReLU())[1:]) == 1

    class Doubling(nn.ParameterList):
        def __setitem__(self, idx, param):
            super().__setitem__(idx, 2 * param)

    assert Doubling([torch.ones(())])[0].item() == 2


def test_assigning_to_a_buffer_registers_it_again():
    seen = []

    class Watching(nn.Module):
        def register_buffer(self, name, tensor, persistent=True):
            seen.append(persistent)
            super().register_buffer(name, tensor, persistent)

    module = Watching()
    module.register_buffer("scratch", torch.ones(1), False)
    module.scratch = torch.zeros(1)
    assert (seen, module.state_dict()) == ([False, False], {})


def test_an_overridden_call_impl_runs_without_hooks():
    class Negated(nn.Identity):
        def _call_impl(self, *args):
            return -super()._call_impl(*args)

    assert Negated()(1) == -1


def test_a_modules_signature_is_that_of_its_call():
    class Own(nn.Module):
        def __call__(self, only):
            return only

    found = [list(inspect.signature(each).parameters) for each in (nn.ReLU(), Own(), nn.ReLU)]
    assert found == [["args", "kwargs"], ["only"], ["inplace"]]


def test_a_lazy_layer_can_be_reset_before_its_first_input():
    model = nn.Sequential(nn.LazyConv1d(2, 1), nn.LazyBatchNorm1d(), nn.LazyLinear(3))
    for layer in model:
        layer.reset_parameters()
    assert model(torch.ones(2, 1, 4)).shape == (2, 2, 3)


def test_distributions_use_no_overridden_method_that_pytorchs_do_not():
    assert refusing(distributions.Normal, "rsample")(5.0, 1e-9).sample().item() == 5
    uniform = refusing(distributions.Uniform, "icdf", "entropy")(0.0, 1.0)
    assert uniform.log_prob(uniform.sample()).item() == 0
    assert refusing(distributions.Bernoulli, "_extended_shape")(0.5).log_prob(torch.ones(())).exp() == 0.5


def test_a_transform_can_also_be_a_module():
    class Shift(distributions.Transform, nn.Module):
        def __init__(self):
            super().__init__()
            self.by = nn.Parameter(torch.ones(1))

    assert len([*Shift().with_cache().parameters()]) == 1


@pytest.mark.parametrize(
    "name", ["Bernoulli", "Beta", "Dirichlet", "Exponential", "Gamma", "Normal", "Poisson"]
)
def test_natural_parameters_give_the_divergence(name):
    kind = getattr(distributions, name)
    count = 2 if name in ("Beta", "Gamma", "Normal") else 1
    p, q = (kind(*torch.tensor(rows)[:count]) for rows in ([[0.3, 0.6], [1.5, 2]], [[0.7, 0.2], [0.8, 3]]))
    assert_close(
        p._mean_exponent(p) - p._mean_exponent(q), distributions.kl_divergence(p, q), rtol=1e-4, atol=1e-5
    )


@pytest.fixture
def future():
    yield torch.__future__
    torch.__future__.set_overwrite_module_params_on_conversion(False)
    torch.__future__.set_swap_module_params_on_conversion(False)


def test_a_conversion_can_make_new_parameters(future):
    weight = (layer := nn.Linear(1, 1)).weight
    future.set_overwrite_module_params_on_conversion(True)
    assert (layer.double().weight.dtype, weight.dtype) == (torch.float64, torch.float32)


def test_swapping_keeps_parameter_objects_through_the_meta_device(future):
    weight = (layer := nn.Linear(1, 1, bias=False)).weight
    future.set_swap_module_params_on_conversion(True)
    assert layer.to("meta").weight is weight and weight.is_meta
    layer.load_state_dict({"weight": torch.full((1, 1), 3.0)}, assign=True)
    assert layer.weight is weight and isinstance(weight, nn.Parameter) and weight.item() == 3


def test_attention_can_be_put_together_from_its_parts():
    torch.manual_seed(0)
    layer, x, hidden = (
        nn.MultiheadAttention(4, 1, batch_first=True),
        torch.randn(2, 3, 4),
        torch.eye(3).bool(),
    )
    padding = torch.tensor([[False, False, True], [False] * 3])
    masks = [F._canonical_mask(each, "mask", None, "", x.dtype) for each in (hidden, padding)]
    q, k, v = (
        each[:, None] for each in F._in_projection_packed(x, x, x, layer.in_proj_weight, layer.in_proj_bias)
    )
    mixed = F.scaled_dot_product_attention(q, k, v, layer.merge_masks(*masks, x)[0])[:, 0]
    assert F._mha_shape_check(x, x, x, padding, hidden, 1)
    assert_close(layer.out_proj(mixed), layer(x, x, x, padding, attn_mask=hidden)[0])


def test_a_batch_is_scattered_and_gathered():
    batch = {"x": torch.arange(3.0), "name": "a"}
    parts = nn.parallel.scatter(batch, ["cpu", "cpu"])
    assert [(part["x"].tolist(), part["name"]) for part in parts] == [([0, 1], "a"), ([2], "a")]
    outputs = nn.parallel.parallel_apply([nn.Identity()] * 2, parts)
    assert nn.parallel.gather(outputs, "cpu")["x"].tolist() == [0, 1, 2]


def test_the_gradients_of_a_convolution_as_functions():
    torch.manual_seed(0)
    x, weight = torch.randn(2, 4, 7, requires_grad=True), torch.randn(6, 2, 3, requires_grad=True)
    slope = torch.randn_like(output := F.conv1d(x, weight, None, 2, 1, 1, 2))
    found = (
        nn.grad.conv1d_input(x.shape, weight, slope, 2, 1, 1, 2),
        nn.grad.conv1d_weight(x, weight.shape, slope, 2, 1, 1, 2),
    )
    assert_close(found, torch.autograd.grad(output, (x, weight), slope))
