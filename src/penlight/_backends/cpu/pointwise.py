"""The elementwise loops of csrc/kernels/pointwise/."""

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.kernels import tuned, tuned_in_place, tuned_pointwise
from penlight._ops.creation.factories import empty_like
from penlight._ops.nn import activations, binary_losses, rectifiers, regression_losses, smooth_activations
from penlight._ops.pointwise import (
    arithmetic,
    bessel,
    bounds,
    comparison,
    division,
    error_functions,
    exponentials,
    gamma,
    logic,
    polynomials,
    powers,
    rounding,
    signs,
    trigonometry,
)
from penlight._ops.random import rejection
from penlight._ops.shape import complex_views

# The ops that have a loop of their own name.
_NAMESAKES = {
    arithmetic: "add sub mul true_divide _divisor_backward neg addcmul addcdiv _lerp",
    comparison: "eq ne lt le gt ge _where isnan isinf isposinf isneginf isfinite",
    bounds: "maximum minimum _share_of_larger clamp_min clamp_max _where_ordered _clamp _clamp_backward"
    " _nan_to_num",
    logic: "logical_not logical_and logical_or logical_xor bitwise_not bitwise_and bitwise_or bitwise_xor"
    " bitwise_left_shift bitwise_right_shift",
    division: "reciprocal _reciprocal_backward fmod remainder floor_divide",
    powers: "square sqrt _sqrt_backward rsqrt _rsqrt_backward _fixed_power _fixed_power_backward _pow hypot",
    signs: "abs _abs_backward sign copysign angle",
    rounding: "floor ceil trunc frac _round _nextafter",
    exponentials: "exp exp2 expm1 log log2 log10 log1p xlogy logaddexp logaddexp2 sigmoid _sigmoid_backward",
    trigonometry: "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh _tanh_backward",
    error_functions: "erf _erf_backward erfc erfinv erfcx ndtri",
    gamma: "lgamma",
    rectifiers: """relu _relu_backward _hardtanh_backward _leaky_relu _leaky_relu_backward _slope_backward
        _hardsigmoid _hardsigmoid_backward _hardswish _hardswish_backward""",
    smooth_activations: """_gelu _gelu_backward _tanh_gelu _tanh_gelu_backward _silu _silu_backward _mish
        _mish_backward _elu _elu_backward _elu_backward_from_result softplus _softplus_backward logsigmoid
        _logsigmoid_backward""",
    regression_losses: "_squared_error _squared_error_backward _huber_error _huber_error_backward",
    binary_losses: "_is_probability _log_loss _log_loss_backward _logistic_loss _logistic_loss_backward",
}

# The ops that use another's loop. Over a composite, it saves running the definition in the usual case.
_BORROWERS = (
    (rectifiers._hardtanh, "_clamp"),
    (rectifiers._hardtanh_from_result, "_clamp"),
    (rectifiers._leaky_relu_from_result, "_leaky_relu"),
    (smooth_activations._elu_from_result, "_elu"),
    (division.div, "true_divide"),
    (powers.pow, "_fixed_power"),
    (bounds.clamp, "_clamp"),
    (activations.relu, "relu"),
    (activations.silu, "_silu"),
)

for _module, _names in _NAMESAKES.items():
    for _name in _names.split():
        tuned_pointwise(getattr(_module, _name))
for _op, _loop in _BORROWERS:
    tuned_pointwise(_op, _loop)

# Complex numbers have loops of their own, for the calls that the real ones decline.
for _op, _plain, _into in (
    (arithmetic.add, _C.complex_add, _C.complex_add_into),
    (arithmetic.sub, _C.complex_sub, _C.complex_sub_into),
    (arithmetic.mul, _C.complex_mul, _C.complex_mul_into),
):
    _real, _real_into = _C.pointwise_kernel(_op.__name__)
    tuned(_op)(_C.either(_real, _plain))
    tuned_in_place(_op)(_C.either(_real_into, _into))
tuned(signs.abs)(_C.either(_C.pointwise_kernel("abs")[0], _C.complex_abs))


def _negated_parts(input: Tensor) -> Any:
    if not input.is_complex() or input.is_conj() or input.is_neg():
        return NotImplemented
    result = empty_like(input)
    arithmetic.neg(complex_views.view_as_real(input), out=complex_views.view_as_real(result))
    return result


tuned(arithmetic.neg)(_C.either(_C.pointwise_kernel("neg")[0], _negated_parts))

_logit = _C.pointwise_kernel("logit")[0]


@tuned(exponentials.logit, dtypes.float32, dtypes.float64)
def _(input: Tensor, eps: float | None) -> Any:
    if eps is None or eps < 0:
        return _logit(input)
    return _logit(input.clamp(eps, 1 - eps)) if eps <= 1 - eps else NotImplemented


_floored, _truncated = (_C.pointwise_kernel(name)[0] for name in ("floor_divide", "truncated quotient"))


@tuned(division._rounded_quotient)
def _(input: Any, other: Any, down: bool) -> Any:
    return (_floored if down else _truncated)(input, other)


_polygammas = [_C.pointwise_kernel(name)[0] for name in ("digamma", "trigamma")]
_modified_bessel = _C.pointwise_kernel("modified Bessel")[0]
_HIGHEST_BESSEL_ORDER = 2

tuned(gamma.igamma)(_C.pointwise_kernel("igamma")[0])
tuned(gamma.igammac)(_C.pointwise_kernel("igammac")[0])
tuned(error_functions.log_ndtr)(_C.pointwise_kernel("log_ndtr")[0])
tuned(rejection._gamma_quantile_slope, dtypes.float64)(_C.pointwise_kernel("gamma quantile slope")[0])


@tuned(gamma._polygamma)
def _(input: Any, n: int) -> Any:
    return _polygammas[n](input) if n < len(_polygammas) else NotImplemented


@tuned(bessel._modified_bessel)
def _(input: Any, order: int, scaled: bool) -> Any:
    return _modified_bessel(input, order, int(scaled)) if order <= _HIGHEST_BESSEL_ORDER else NotImplemented


_bessel = _C.pointwise_kernel("Bessel")[0]
# Each function's family, order and scaling, under SciPy's name for it.
_BESSEL_OPTIONS = {"airy": (3, 0, 0)} | {
    f"{letter}{order}{suffix}": ("jyk".index(letter), order, len(suffix))
    for letter, suffix in (("j", ""), ("y", ""), ("k", ""), ("k", "e"))
    for order in (0, 1)
}


@tuned(bessel._by_scipy)
def _(input: Any, name: str, scipy_name: str) -> Any:
    return _bessel(input, *_BESSEL_OPTIONS[scipy_name])


_polynomials = {name: _C.pointwise_kernel(name)[0] for name in polynomials.STEPS}
_HIGHEST_DEGREE = 1 << 12  # the definition takes higher ones, because Ctrl-C can stop it


@tuned(polynomials._by_recurrence)
def _(x: Any, n: Any, name: str) -> Any:
    if isinstance(n, Tensor) and not n.numel():
        return NotImplemented
    highest = n.max().item() if isinstance(n, Tensor) else n
    return _polynomials[name](x, n) if highest <= _HIGHEST_DEGREE else NotImplemented


_threshold, _hardshrink, _softshrink = (
    _C.pointwise_kernel(name)[0] for name in ("threshold", "hardshrink", "softshrink")
)
_FITS_FLOAT32 = 1e38


def _are_ordinary(*numbers: Any) -> bool:
    return all(type(number) in (int, float) and abs(number) < _FITS_FLOAT32 for number in numbers)


@tuned(activations.threshold, dtypes.float32, dtypes.float64)
def _(input: Tensor, threshold: Any, value: Any, inplace: bool) -> Any:
    return _threshold(input, threshold, value, inplace) if _are_ordinary(threshold, value) else NotImplemented


@tuned(activations.hardshrink, dtypes.float32, dtypes.float64)
def _(input: Tensor, lambd: float) -> Any:
    return _hardshrink(input, lambd) if _are_ordinary(lambd) else NotImplemented


@tuned(activations.softshrink, dtypes.float32, dtypes.float64)
def _(input: Tensor, lambd: float) -> Any:
    return _softshrink(input, lambd) if _are_ordinary(lambd) and lambd >= 0 else NotImplemented


@tuned(comparison.isreal)
def _(input: Tensor) -> Any:
    if input.is_complex() or not input.is_contiguous():
        return NotImplemented
    return input.new_ones(input.shape, dtype=dtypes.bool)


@tuned(signs._complex)
def _(real: Tensor, imag: Tensor) -> Any:
    alike = real.dtype is imag.dtype and real.shape == imag.shape and real.is_contiguous()
    if not alike or real.dtype not in (dtypes.float32, dtypes.float64):
        return NotImplemented
    result = real.to(real.dtype.to_complex())
    result.imag.copy_(imag)
    return result


@tuned(complex_views.conj_physical, dtypes.complex64)
def _(input: Tensor) -> Any:
    """Read as an int64, a number has the sign of its imaginary part in the top bit."""
    if input.is_conj() or input.is_neg() or input.numel() < 2 or not input.is_contiguous():
        return NotImplemented
    result = input.new_empty(input.shape)
    logic.bitwise_xor(input.flatten().view(dtypes.int64), -(1 << 63), out=result.view(-1).view(dtypes.int64))
    return result


_gated = _C.pointwise_kernel("gated")[0]


@tuned(activations.glu, dtypes.float32, dtypes.float64)
def _(input: Tensor, dim: int) -> Any:
    if not -input.ndim <= dim < input.ndim or input.shape[dim] % 2:
        return NotImplemented
    return _gated(*input.split([input.shape[dim] // 2] * 2, dim))
