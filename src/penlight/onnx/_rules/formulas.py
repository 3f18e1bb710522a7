"""Elementwise ops that ONNX lacks, in terms of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor, where
from penlight._dispatch.rules import floating
from penlight.nn.functional import logsigmoid
from penlight.onnx._rules.table import definition


def _real(input: Tensor) -> Tensor:
    return input.to(floating(input.dtype))


def _tensors(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    """Both operands, of which one may be a number, as tensors of one floating type."""
    type = floating(penlight.result_type(input, other))
    return penlight.as_tensor(input, dtype=type), penlight.as_tensor(other, dtype=type)


def _log1p(input: Tensor) -> Tensor:
    """The factor makes up for the rounding of the sum."""
    total = 1 + _real(input)
    return where(total == 1, input, total.log() * where(total.isinf(), 1, input / (total - 1)))


def _expm1(input: Tensor) -> Tensor:
    half = (input / 2).tanh()
    return where(input.abs() < 1, 2 * half / (1 - half), input.exp() - 1)


def _logaddexp(input: Tensor, other: Tensor) -> Tensor:
    gap = where(input == other, 0, (input - other).abs())
    return input.maximum(other) + (-gap).exp().log1p()


def _atan2(input: Tensor, other: Tensor) -> Tensor:
    slope = where(input.isinf() & other.isinf(), input.sign() * other.sign(), input / other)
    angle = where((input == 0) & (other == 0), 0, slope.atan())
    return where(other.signbit(), where(input.signbit(), angle - math.pi, angle + math.pi), angle)


def _nan_to_num(input: Tensor, nan: Any, posinf: Any, neginf: Any) -> Tensor:
    if not input.is_floating_point():
        return input.clone()
    most = penlight.finfo(input.dtype).max
    result = input.masked_fill(input.isposinf(), most if posinf is None else posinf)
    result = result.masked_fill(input.isneginf(), -most if neginf is None else neginf)
    return result.masked_fill(input.isnan(), nan or 0)


def _logit(input: Tensor, eps: float | None) -> Tensor:
    inside = input if eps is None else input.clamp(eps, 1 - eps)
    return (inside / (1 - inside)).log()


def _divide(input: Any, other: Any, *, rounding_mode: str | None) -> Any:
    if rounding_mode != "trunc":
        return penlight.floor_divide(input, other) if rounding_mode else NotImplemented
    if penlight.result_type(input, other).is_floating_point:
        return (input / other).trunc()
    return (input - penlight.fmod(input, other)) // other


def _times_log(logarithm: Callable[[Tensor], Tensor]) -> Callable[[Any, Any], Tensor]:
    def product(input: Any, other: Any) -> Tensor:
        factor, argument = _tensors(input, other)
        return where((factor == 0) & ~argument.isnan(), 0, factor * logarithm(argument))

    return product


def _copysign(input: Any, other: Any) -> Tensor:
    size, sign = _tensors(input, other)
    return where(sign.signbit(), -size.abs(), size.abs())


def _huber_error(input: Tensor, target: Tensor, delta: float, divisor: float) -> Tensor:
    gap = (input - target).abs()
    return where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)) / divisor


def _logistic_loss(input: Tensor, target: Tensor, weight: Any) -> Tensor:
    positive = target if weight is None else target * weight
    return -(positive * logsigmoid(input) + (1 - target) * logsigmoid(-input))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda input: input.sqrt().reciprocal(),
    "square": lambda input: input * input,
    "exp2": lambda input: 2.0**input,
    "expm1": _expm1,
    "log2": lambda input: input.log() / math.log(2),
    "log10": lambda input: input.log() / math.log(10),
    "log1p": _log1p,
    "logit": _logit,
    "logaddexp": _logaddexp,
    "xlogy": _times_log(lambda value: value.log()),
    "special.xlog1py": _times_log(lambda value: value.log1p()),
    "erfc": lambda input: 1 - input.erf(),
    "sinc": lambda input: where(input == 0, 1, (input * math.pi).sin() / (input * math.pi)),
    "atan2": _atan2,
    "hypot": lambda input, other: (input * input + other * other).sqrt(),
    "trunc": lambda input: where(input < 0, input.ceil(), input.floor()),
    "frac": lambda input: input - input.trunc(),
    "signbit": lambda input: (input < 0) | (1 / input < 0),
    "copysign": _copysign,
    "heaviside": lambda input, values: where(input == 0, values, input > 0),
    "div": _divide,
    "addcmul": lambda input, tensor1, tensor2, value: input + value * tensor1 * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, value: input + value * tensor1 / tensor2,
    "lerp": lambda input, end, weight: input + weight * (end - input),
    "fmax": lambda input, other: where((input >= other) | other.isnan(), input, other),
    "fmin": lambda input, other: where((input <= other) | other.isnan(), input, other),
    "isfinite": lambda input: ~(input.isnan() | input.isinf()),
    "isposinf": lambda input: input.isinf() & (input > 0),
    "isneginf": lambda input: input.isinf() & (input < 0),
    "nan_to_num": _nan_to_num,
    "bitwise_left_shift": lambda input, other: input * 2**other,
    "bitwise_right_shift": lambda input, other: input // 2**other,
    "_huber_error": _huber_error,
    "_log_loss": lambda input, target: (
        -(target * input.log().clamp(min=-100) + (1 - target) * (-input).log1p().clamp(min=-100))
    ),
    "_logistic_loss": _logistic_loss,
    "_squared_error": lambda input, target: (input - target).square(),
}
for _name, _formula in _FORMULAS.items():
    definition(_name)(_formula)
