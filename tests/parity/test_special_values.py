"""Elementwise ops agree with PyTorch at infinities, NaN, signed zeros and kinks, in each dtype."""

VALUES = "torch.tensor([-inf, -1e4, -30, -3, -1, -0.5, -0.0, 0, 1e-20, 0.5, 1, 3, 6, 30, 1e4, inf, nan])"
FUNCTIONS = """
    abs acos acosh angle asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp exp2 expm1 floor
    frac frexp i0 lgamma log log10 log1p log2 logit nan_to_num reciprocal relu round rsqrt sigmoid sign sin
    sinc sinh sqrt square tan tanh trunc special.entr special.erfcx special.i0e special.i1e special.log_ndtr
    special.ndtr special.ndtri special.spherical_bessel_j0 special.modified_bessel_k1
"""
ACTIVATIONS = """
    relu relu6 hardtanh leaky_relu hardshrink softshrink hardsigmoid hardswish silu mish elu celu selu
    softsign tanhshrink softplus logsigmoid
"""
BINARY = """
    add mul div floor_divide remainder fmod pow maximum fmin clamp_min atan2 hypot copysign nextafter
    heaviside logaddexp xlogy special.xlog1py isclose le logical_xor
"""


def test_functions_of_one_tensor(pytorch):
    names = [f"torch.{name}" for name in FUNCTIONS.split()] + [f"F.{name}" for name in ACTIVATIONS.split()]
    dtypes = ("float16", "bfloat16", "float32", "float64")
    pytorch.check(f"{name}({VALUES}.to(torch.{dtype}))" for name in names for dtype in dtypes)


def test_functions_of_two_tensors(pytorch):
    pytorch.check(
        f"x = {VALUES}.to(torch.{dtype}); torch.{name}(x[:, None], x)"
        for name in BINARY.split()
        for dtype in ("float32", "float64")
    )


def test_gradients_at_kinks(pytorch):
    kinks = "x = torch.tensor([-3, -1, -0.5, 0, 0.5, 1, 3, 6], requires_grad=True)"
    results = [f"F.{name}(x)" for name in ACTIVATIONS.split()]
    results += [
        f"F.{name}(x * 1, inplace=True)" for name in ["relu6", "leaky_relu", "hardswish", "silu", "elu"]
    ]
    results += ["x.abs()", "x.clamp(-1, 1)", "x.maximum(x.flip(0).detach() - 0.5)", "x**0", "x**2", "0**x"]
    results += ["x.sinc()", "torch.special.i1(x)", "torch.special.i0e(x)", "x.xlogy(x.detach().abs())"]
    pytorch.check(f"{kinks}; torch.autograd.grad(({result}).sum(), x)" for result in results)


def test_losses_at_their_limits(pytorch):
    pytorch.check(
        f"x = torch.tensor([0., 1, 0, 1], requires_grad=True); y = torch.tensor([0., 0, 1, 1]); "
        f"z = F.{loss}, reduction='none'); z, torch.autograd.grad(z.sum(), x)"
        for loss in (
            "binary_cross_entropy(x, y",
            "binary_cross_entropy_with_logits((x - 0.5) * 1e30, y",
            "kl_div(x, y",
            "l1_loss(x, y",
            "smooth_l1_loss(x, y",
            "gaussian_nll_loss(x, y, y",
            "poisson_nll_loss(x, y, log_input=False, full=True",
        )
    )
