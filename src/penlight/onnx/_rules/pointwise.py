"""Elementwise ops that ONNX has."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import penlight
from penlight import _C, dtype
from penlight._core.value_types import META
from penlight._dispatch.rules import comparison_type
from penlight._graph.symbols import hint, same
from penlight.onnx._graph import Graph, Unsupported, Value
from penlight.onnx._rules.table import rule


def _direct(op: str, g: Graph, *operands: Any) -> Value:
    return g.op(op, *(g.cast(operand, g.dtype) for operand in operands))


def _rounding(op: str, g: Graph, input: Value) -> Value:
    return g.op(op, input) if input.dtype.is_floating_point else input


def _arithmetic(op: str, on_bools: str, g: Graph, input: Any, other: Any, alpha: Any = 1) -> Value:
    if not same(alpha, 1):
        other = _arithmetic("Mul", "And", g, other, alpha)
    return _direct(on_bools if g.dtype is penlight.bool else op, g, input, other)


def _extreme(op: str, on_bools: str, g: Graph, input: Any, other: Any) -> Value:
    operands = g.cast(input, g.dtype), g.cast(other, g.dtype)
    return g.op(on_bools, *operands) if g.dtype is penlight.bool else g.extreme(op, *operands)


def _common_type(*operands: Any) -> dtype:
    """Booleans are compared as integers."""
    stand_ins = [
        _C.empty([1] * each.ndim, None, each.dtype, META) if isinstance(each, Value) else hint(each)
        for each in operands
    ]
    common = comparison_type(stand_ins)
    return common if common.is_floating_point or common is penlight.int32 else penlight.int64


def _compare(op: str, g: Graph, input: Any, other: Any) -> Value:
    common = _common_type(input, other)
    operands = g.cast(input, common), g.cast(other, common)
    if op == "NotEqual":
        return g.op("Not", g.op("Equal", *operands))
    if op.endswith("OrEqual") and g.opset < 12:
        return g.op("Or", g.op(op.removesuffix("OrEqual"), *operands), g.op("Equal", *operands))
    return g.op(op, *operands)


def _bitwise(op: str, g: Graph, *operands: Any) -> Value:
    return _direct(op if g.dtype is penlight.bool else f"Bitwise{op}", g, *operands)


for (
    _op
) in "Abs Neg Sign Exp Log Sqrt Reciprocal Erf Sigmoid Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh".split():  # noqa: SIM905
    rule(_op.lower())(partial(_direct, _op))
for _op in ("Asinh", "Acosh", "Atanh"):
    rule(_op.lower())(partial(_direct, _op))
for _name, _op in {"floor": "Floor", "ceil": "Ceil", "_round": "Round"}.items():
    rule(_name)(partial(_rounding, _op))
for _op in ("And", "Or", "Xor", "Not"):
    rule(f"logical_{_op.lower()}")(partial(_direct, _op))
    rule(f"bitwise_{_op.lower()}")(partial(_bitwise, _op))
for _name, _op in {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "gt": "Greater"}.items():
    rule(_name)(partial(_compare, _op))
rule("le")(partial(_compare, "LessOrEqual"))
rule("ge")(partial(_compare, "GreaterOrEqual"))
rule("add")(partial(_arithmetic, "Add", "Or"))
rule("sub")(partial(_arithmetic, "Sub", "Xor"))
rule("mul")(partial(_arithmetic, "Mul", "And"))
rule("maximum clamp_min")(partial(_extreme, "Max", "Or"))
rule("minimum clamp_max")(partial(_extreme, "Min", "And"))
rule("true_divide")(partial(_direct, "Div"))
rule("pow")(partial(_direct, "Pow"))


@rule("to clone contiguous detach cpu bool byte char short int long half bfloat16 float double _copy")
def _same_values(g: Graph, input: Value, *_: Any) -> Value:
    if g.result.device is META:
        raise Unsupported("a graph has no meta device")
    return input


@rule("_where")
def _where(g: Graph, condition: Value, input: Any, other: Any) -> Any:
    type = g.dtype if g.dtype.is_floating_point or g.dtype.itemsize >= 4 else penlight.int32
    return g.op("Where", g.cast(condition, penlight.bool), g.cast(input, type), g.cast(other, type))


@rule("masked_fill")
def _(g: Graph, input: Value, mask: Value, value: Any) -> Value:
    return _where(g, mask, value, input)


@rule("clamp")
def _clamp(g: Graph, input: Value, low: Any, high: Any) -> Value:
    result = g.cast(input, g.dtype)
    limits = [None if limit is None else g.cast(limit, g.dtype) for limit in (low, high)]
    has_clip = g.opset >= 12 or g.dtype is penlight.float32
    if has_clip and all(limit is not None and limit.ndim == 0 for limit in limits):
        return g.op("Clip", result, *limits)
    for op, limit in zip(("Max", "Min"), limits):
        result = result if limit is None else g.extreme(op, result, limit)
    return result


@rule("floor_divide")
def _(g: Graph, input: Any, other: Any) -> Value:
    left, right = g.cast(input, g.dtype), g.cast(other, g.dtype)
    if not g.dtype.is_floating_point:
        return g.floor_divide(left, right)
    # A rounded quotient can reach an integer that the exact one falls short of, as in 1 // 0.1.
    return g.op("Round", g.op("Div", g.op("Sub", left, _remainder(g, left, right)), right))


@rule("fmod")
def _fmod(g: Graph, input: Any, other: Any) -> Value:
    left, right = g.cast(input, g.dtype), g.cast(other, g.dtype)
    if g.dtype.is_floating_point:
        return g.op("Mod", left, right, fmod=1)
    return g.op("Sub", left, g.op("Mul", g.op("Div", left, right), right))


@rule("remainder")
def _remainder(g: Graph, input: Any, other: Any) -> Value:
    if not g.dtype.is_floating_point:
        return _direct("Mod", g, input, other)
    rest, right = _fmod(g, input, other), g.cast(other, g.dtype)
    signs_differ = g.arithmetic("Less", g.op("Mul", rest, g.op("Sign", right)), 0)
    return g.op("Where", signs_differ, g.op("Add", rest, right), rest)


@rule("isnan")
def _(g: Graph, input: Value) -> Value:
    return g.op("IsNaN", input if input.dtype.is_floating_point else g.cast(input, penlight.float32))


@rule("isinf")
def _(g: Graph, input: Value) -> Value:
    return g.op("IsInf", input if input.dtype is penlight.float64 else g.cast(input, penlight.float32))


@rule("relu")
def _(g: Graph, input: Value) -> Value:
    return g.op("Relu", input) if input.dtype.is_floating_point else _extreme("Max", "Or", g, input, 0)


@rule("functional.hardtanh")
def _(g: Graph, input: Value, low: float, high: float, inplace: bool) -> Value:
    return _clamp(g, input, low, high)


@rule("functional.relu6")
def _(g: Graph, input: Value, inplace: bool) -> Value:
    return _clamp(g, input, 0, 6)


@rule("functional.leaky_relu")
def _(g: Graph, input: Value, slope: float, inplace: bool) -> Value:
    return g.op("LeakyRelu", input, alpha=float(slope))


@rule("prelu")
def _(g: Graph, input: Value, weight: Value) -> Value:
    return g.op("PRelu", input, g.reshape(weight, (None, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()))


@rule("functional.elu")
def _(g: Graph, input: Value, alpha: float, inplace: bool) -> Value:
    return g.op("Elu", input, alpha=float(alpha))


@rule("functional.celu")
def _(g: Graph, input: Value, alpha: float, inplace: bool) -> Value:
    curve = g.arithmetic("Sub", g.op("Exp", g.arithmetic("Div", input, alpha)), 1)
    return g.op("Where", g.arithmetic("Greater", input, 0), input, g.arithmetic("Mul", curve, alpha))


@rule("functional.selu")
def _(g: Graph, input: Value, inplace: bool) -> Value:
    return g.op("Selu", input)


@rule("functional.hardsigmoid")
def _hardsigmoid(g: Graph, input: Value, inplace: bool) -> Value:
    return g.op("HardSigmoid", input, alpha=1 / 6, beta=0.5)


@rule("functional.hardswish")
def _(g: Graph, input: Value, inplace: bool) -> Value:
    return g.op("HardSwish", input) if g.opset >= 14 else g.op("Mul", input, _hardsigmoid(g, input, inplace))


@rule("functional.silu")
def _(g: Graph, input: Value, inplace: bool) -> Value:
    return g.op("Mul", input, g.op("Sigmoid", input))


@rule("functional.mish")
def _(g: Graph, input: Value, inplace: bool) -> Value:
    return g.op("Mul", input, g.op("Tanh", g.op("Softplus", input)))


@rule("functional.softplus")
def _(g: Graph, input: Value, beta: float, threshold: float) -> Value:
    scaled = input if same(beta, 1) else g.arithmetic("Mul", input, beta)
    smooth = g.op("Softplus", scaled)
    smooth = smooth if same(beta, 1) else g.arithmetic("Div", smooth, beta)
    return g.op("Where", g.arithmetic("Greater", scaled, threshold), input, smooth)


@rule("functional.logsigmoid")
def _(g: Graph, input: Value) -> Value:
    return g.op("Neg", g.op("Softplus", g.op("Neg", input)))


@rule("functional.gelu")
def _(g: Graph, input: Value, approximate: str) -> Value:
    if g.opset >= 20:
        return g.op("Gelu", input, approximate=approximate)
    if approximate == "none":
        curve = g.op("Erf", g.arithmetic("Div", input, 2**0.5))
    else:
        cubic = g.op("Add", input, g.arithmetic("Mul", g.arithmetic("Pow", input, 3), 0.044715))
        curve = g.op("Tanh", g.arithmetic("Mul", cubic, (2 / math.pi) ** 0.5))
    return g.arithmetic("Mul", g.op("Mul", input, g.arithmetic("Add", curve, 1)), 0.5)
