"""How the ops that differ from ATen's are said in its words.

A translation gets the op's arguments. It calls `shown`, or other ops, which are shown in turn. It returns
NotImplemented for a call that ATen's overloads cannot say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from penlight import _C
from penlight._aten.modes import no_dispatch, offer
from penlight._aten.table import aten
from penlight._core.dtypes import dtype
from penlight._core.pytree import leaves_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Number, channels_last, contiguous_format, device
from penlight._dispatch.registry import OPS, F, Op
from penlight._dispatch.rules import check_fill, format_strides
from penlight._ops.shape import slices, views

TRANSLATIONS: dict[Op, Callable[..., Any]] = {}
WRITES: dict[Op, Callable[..., Any]] = {}  # for the in-place forms
_END = 2**63 - 1  # how ATen says that a slice has no end


def shown(overload: Any, *args: Any, **kwargs: Any) -> Any:
    return offer(overload, *overload._schema.spelt(overload.bind(args, kwargs)))


def _translates(op: str | Op, table: dict[Op, Callable[..., Any]] = TRANSLATIONS) -> Callable[[F], F]:
    def register(function: F) -> F:
        table[OPS[op] if isinstance(op, str) else op] = function
        return function

    return register


def _renamed(ours: str, theirs: str, **kwargs: Any) -> None:
    """The op is the first overload of `theirs` that takes its arguments in order."""

    def translation(name: str, *args: Any) -> Any:
        args = tuple(list(arg) if isinstance(arg, tuple) else arg for arg in args)
        for overload in getattr(aten, name)._overloads.values():
            try:
                bound = overload.bind(args, kwargs)
            except RuntimeError:
                continue
            return offer(overload, *overload._schema.spelt(bound))
        return NotImplemented

    TRANSLATIONS[OPS[ours]] = lambda *args: translation(theirs, *args)
    if aten._find(f"{theirs}_"):
        WRITES[OPS[ours]] = lambda *args: translation(f"{theirs}_", *args)


for _name in (
    "clamp",
    "complex",
    "embedding",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "lerp",
    "mish",
    "pow",
    "round",
    "silu",
    "where",
):
    _renamed(f"_{_name}", _name)
_renamed("_fixed_power", "pow")
_renamed("_tanh_gelu", "gelu", approximate="tanh")
_renamed("true_divide", "div")


@_translates(views._view)
def _(input: Tensor, shape: Sequence[int]) -> Any:
    return shown(aten.view.default, input, list(shape))


@_translates(views._reinterpret)
def _(input: Tensor, type: dtype) -> Any:
    return shown(aten.view.dtype, input, type)


@_translates(slices._narrow)
def _(input: Tensor, dim: int, start: int, end: int) -> Any:
    return shown(aten.slice.Tensor, input, dim, start, end)


@_translates("_basic_index")
def _(input: Tensor, index: Any) -> Any:
    parts = index if type(index) is tuple else (index,)
    _C.basic_index(
        _C.hollow(input.shape, None, 0, input.dtype, input.device), index
    )  # which checks the index
    skipped = input.ndim - sum(part is not None and part is not ... for part in parts)
    result, dim = input, 0
    for part in parts:
        if part is None:
            result = shown(aten.unsqueeze.default, result, dim)
        elif isinstance(part, int):
            result = shown(aten.select.int, result, dim, part)
            continue
        elif part not in (..., slice(None)):
            end = _END if part.stop is None else part.stop
            result = shown(aten.slice.Tensor, result, dim, part.start or 0, end, part.step or 1)
        dim += skipped if part is ... else 1
    return shown(aten.alias.default, input) if result is input else result


@_translates("_index")
def _(input: Tensor, dim: int, indices: Sequence[Tensor]) -> Any:
    return shown(aten.index.Tensor, input, [None] * dim + list(indices))


@_translates("_copy")
def _(input: Tensor, type: dtype, strides: Sequence[int] | None, place: device) -> Any:
    options: dict[str, Any] = {}
    if strides is not None:
        formats = (contiguous_format, channels_last)[: 1 + (input.ndim == 4)]
        fitting = [each for each in formats if tuple(format_strides(input.shape, each)) == tuple(strides)]
        if not fitting:
            return NotImplemented
        options["memory_format"] = fitting[0]
    if type is input.dtype and place is input.device:
        return shown(aten.clone.default, input, **options)
    return shown(
        aten._to_copy.default, input, dtype=type, device=None if place is input.device else place, **options
    )


@_translates("_full")
def _(size: Sequence[int], value: Number, type: dtype, place: device) -> Any:
    try:
        check_fill(value, type)
    except RuntimeError:
        return NotImplemented
    return shown(aten.full.default, list(size), value, dtype=type, device=place)


@_translates("tensor")
def _(data: Any, type: dtype | None, place: Any, requires_grad: bool, pin_memory: bool | None) -> Any:
    if leaves_of(Tensor, data):
        return NotImplemented
    with no_dispatch():
        constant = OPS["tensor"](data, dtype=type, device=place, pin_memory=pin_memory)
    return shown(aten.lift_fresh.default, constant)


@_translates("_assign", WRITES)
def _(input: Tensor, src: Operand) -> Any:
    if isinstance(src, Tensor):
        return shown(aten.copy_.default, input, src)
    return shown(aten.fill_.Scalar, input, src)


@_translates("softmax")
def _(input: Tensor, dim: int, type: dtype | None) -> Any:
    return shown(aten._softmax.default, input.to(type or input.dtype), dim, False)


@_translates("log_softmax")
def _(input: Tensor, dim: int, type: dtype | None) -> Any:
    return shown(aten._log_softmax.default, input.to(type or input.dtype), dim, False)


def _rows(input: Tensor) -> Tensor:
    return input if input.ndim == 2 else input.reshape(prod(input.shape[:-1]), input.shape[-1])


def _shaped(result: Tensor, shape: Sequence[int]) -> Tensor:
    return result if result.shape == tuple(shape) else result.view(shape)


@_translates("linear")
def _(input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    shape = OPS["linear"].rule(input, weight, bias).shape
    if weight.ndim == 2 and bias is not None and bias.ndim == 1:
        return _shaped(bias.addmm(_rows(input), weight.t()), shape)
    product = input @ weight.t()
    return product if bias is None else product + bias


@_translates("matmul")
def _(input: Tensor, other: Tensor) -> Any:
    shape = OPS["matmul"].rule(input, other).shape
    right = other.unsqueeze(1) if other.ndim == 1 else other
    if right.ndim == 2:
        return _shaped(_rows(input).mm(right), shape)
    left = input.unsqueeze(0) if input.ndim == 1 else input
    batch = _C.broadcast_shapes([left.shape[:-2], right.shape[:-2]])
    left, right = (x.expand(*batch, *x.shape[-2:]).reshape(prod(batch), *x.shape[-2:]) for x in (left, right))
    return _shaped(left.bmm(right), shape)


def _convolution(transposed: bool) -> Callable[..., Any]:
    def translation(input: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
        size, stride, padding, dilation, groups, _ = geometry
        spare = []  # of the larger side, after the last window
        for given, made, taps, step, pad, gap in zip(
            input.shape[2:], size, weight.shape[2:], stride, padding, dilation
        ):
            large, small = (made, given) if transposed else (given, made)
            spare.append(large + 2 * pad - (small - 1) * step - gap * (taps - 1) - 1)
            if pad < 0 or not 0 <= spare[-1] < step:
                return NotImplemented
        if not weight.numel() or input.ndim != weight.ndim or len(size) != weight.ndim - 2:
            return NotImplemented
        extra = spare if transposed else [0] * len(spare)
        lists = map(list, (stride, padding, dilation))
        return shown(aten.convolution.default, input, weight, bias, *lists, transposed, extra, groups)

    return translation


_translates("_conv_forward")(_convolution(False))
_translates("_conv_transposed")(_convolution(True))
