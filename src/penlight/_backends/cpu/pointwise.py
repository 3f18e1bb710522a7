"""The elementwise loops of csrc/kernels/pointwise/."""

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._dispatch.kernels import tuned, tuned_in_place, tuned_pointwise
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
    powers,
    rounding,
    signs,
    trigonometry,
)
from penlight._ops.random import rejection

# The ops that have a loop of their own name.
_NAMESAKES = {
    arithmetic: "add sub mul true_divide _divisor_backward neg addcmul addcdiv _lerp",
    comparison: "eq ne lt le gt ge _where isnan isinf isfinite",
    bounds: "maximum minimum _share_of_larger clamp_min clamp_max _where_ordered _clamp _clamp_backward"
    " _nan_to_num",
    logic: "logical_not logical_and logical_or logical_xor bitwise_not bitwise_and bitwise_or bitwise_xor",
    division: "reciprocal _reciprocal_backward fmod remainder floor_divide",
    powers: "square sqrt _sqrt_backward rsqrt _rsqrt_backward _fixed_power _fixed_power_backward _pow hypot",
    signs: "abs _abs_backward sign copysign",
    rounding: "floor ceil trunc frac _round",
    exponentials: "exp exp2 expm1 log log2 log10 log1p xlogy logaddexp sigmoid _sigmoid_backward",
    trigonometry: "sin cos tan asin acos atan atan2 sinh cosh tanh _tanh_backward",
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

_floored, _truncated = (_C.pointwise_kernel(name)[0] for name in ("floor_divide", "truncated quotient"))


@tuned(division._rounded_quotient)
def _(input: Any, other: Any, down: bool) -> Any:
    return (_floored if down else _truncated)(input, other)


_polygammas = [_C.pointwise_kernel(name)[0] for name in ("digamma", "trigamma")]
_modified_bessel = _C.pointwise_kernel("modified Bessel")[0]
_HIGHEST_BESSEL_ORDER = 2

tuned(error_functions.log_ndtr)(_C.pointwise_kernel("log_ndtr")[0])
tuned(rejection._gamma_quantile_slope, dtypes.float64)(_C.pointwise_kernel("gamma quantile slope")[0])


@tuned(gamma._polygamma)
def _(input: Any, n: int) -> Any:
    return _polygammas[n](input) if n < len(_polygammas) else NotImplemented


@tuned(bessel._modified_bessel)
def _(input: Any, order: int, scaled: bool) -> Any:
    return _modified_bessel(input, order, int(scaled)) if order <= _HIGHEST_BESSEL_ORDER else NotImplemented
