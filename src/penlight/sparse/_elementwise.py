"""The elementwise ops that leave zeros as they are, and sums with dense tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import penlight
from penlight._core.absent_types import sparse_coo
from penlight._core.tensor import Tensor
from penlight.sparse._entries import Entries, keys_of, listed, positions_in
from penlight.sparse._tensors import (
    HANDLERS,
    SparseTensor,
    entries_of,
    handles,
    in_layout,
    is_tracked,
    overwrite,
    recorded,
    refuse,
    tensor_of,
    terms_of,
    values_at,
    wrapped,
)

_KEEPING_ZERO = """
    abs absolute angle arcsin arcsinh arctan arctanh asin asinh atan atanh ceil conj_physical deg2rad erf
    erfinv expm1 fix floor frac isinf isnan isneginf isposinf log1p nan_to_num rad2deg round sgn sign
    signbit sin sinh sqrt square tan tanh trunc
"""


def _on_values(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    own = entries_of(input)
    return tensor_of(own.holding(getattr(own.values, name)(*args, **kwargs)), name.title())


HANDLERS.update({name: partial(_on_values, name) for name in _KEEPING_ZERO.split()})


@handles("relu")
def _relu(input: Tensor, inplace: bool = False) -> Tensor:
    result = _on_values("relu", input)
    return overwrite(input, result) if inplace else result


@handles("conj")
def _conj(input: Tensor) -> Tensor:
    return _on_values("conj_physical", input) if input.is_complex() else input


HANDLERS["resolve_conj"] = lambda input: (
    _on_values("resolve_conj", input) if input._values().is_conj() else input
)


@handles("pow")
def _pow(input: Any, exponent: Any) -> Tensor:
    if not isinstance(exponent, int | float) or not exponent > 0:
        refuse("pow, but for an exponent that is a number above 0,", RuntimeError)
    return _on_values("pow", input, exponent)


def _times(input: Tensor, factor: complex) -> Tensor:
    if not isinstance(input, SparseTensor):
        return input * factor
    own = input._entries
    result = wrapped(own.holding(own.values * factor))
    return recorded("Mul", result, (input,), lambda grad: (_times(grad, factor.conjugate()),))


@handles("neg negative")
def _neg(input: SparseTensor) -> Tensor:
    own = input._entries
    return recorded("Neg", wrapped(own.holding(-own.values)), (input,), lambda grad: (_times(grad, -1),))


def _require_alike(name: str, input: Tensor, other: Tensor) -> None:
    if input.shape != other.shape:
        raise RuntimeError(
            f"{name}: sparse tensors do not broadcast, so shapes {tuple(input.shape)} and "
            f"{tuple(other.shape)} must be equal"
        )
    if (
        isinstance(input, SparseTensor)
        and isinstance(other, SparseTensor)
        and input.sparse_dim() != other.sparse_dim()
    ):
        raise RuntimeError(
            f"{name}: the tensors have {input.sparse_dim()} and {other.sparse_dim()} sparse dimensions"
        )


@handles("mul multiply")
def _mul(input: Any, other: Any) -> Tensor:
    if not isinstance(input, SparseTensor):
        input, other = other, input
    if not isinstance(other, Tensor):
        return _times(input, other.item() if hasattr(other, "item") else other)
    if isinstance(other, SparseTensor):
        _require_alike("mul", input, other)
        left, right = (entries_of(each).coo().coalesced() for each in (input, other))
        keys, wanted = (keys_of(each.places[0], each.shape) for each in (right, left))
        found = positions_in(keys, wanted)
        mine = (found < len(keys)).nonzero()[:, 0]
        theirs = found[mine]
        both = listed(
            left.places[0].index_select(1, mine),
            left.values[mine] * right.values[theirs],
            left.shape,
            left.is_coalesced,
        )
        return tensor_of(both.in_layout(input.layout), "Mul")
    if penlight.broadcast_shapes(input.shape, other.shape) != input.shape:
        _require_alike("mul", input, other)
    own = terms_of(input)
    factors = values_at(other.expand(input.shape), own.coordinates()) if other.ndim else other
    return tensor_of(own.holding(own.values * factors), "Mul")


@handles("div divide true_divide")
def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if isinstance(other, SparseTensor) or getattr(other, "shape", ()) != ():
        refuse("division, but by one number,", RuntimeError)
    if rounding_mode or isinstance(other, Tensor):
        return _on_values("div", input, other, rounding_mode=rounding_mode)
    own = input._entries
    result = wrapped(own.holding(own.values / other))
    return recorded("Div", result, (input,), lambda grad: (grad / other.conjugate(),))


HANDLERS["floor_divide"] = partial(_div, rounding_mode="floor")


def _joined(left: Entries, right: Entries) -> Entries:
    coordinates = penlight.cat((left.coordinates(), right.coordinates()), 1)
    both = listed(coordinates, penlight.cat((left.values, right.values)), left.shape)
    if left.layout is not sparse_coo:
        return both.in_layout(left.layout, left.places[0].dtype)
    return both.coalesced() if left.is_coalesced and right.is_coalesced else both


def _scaled_term(input: Any, other: Any, alpha: Any) -> Tensor:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        refuse("adding a number", RuntimeError)
    _require_alike("add", input, other)
    if (
        isinstance(alpha, float)
        and not penlight.promote_types(input.dtype, other.dtype).is_floating_point
        and not other.is_complex()
        and not input.is_complex()
    ):
        raise RuntimeError(f"add: alpha must be an integer for tensors of integers, not {alpha}")
    return other if alpha == 1 else _mul(other, alpha) if isinstance(other, SparseTensor) else other * alpha


@handles("add")
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    terms: Any = input, _scaled_term(input, other, alpha)
    layouts = [each.layout for each in terms]
    with penlight.no_grad():
        if penlight.strided in layouts:
            dense, sparse = terms if layouts[0] is penlight.strided else terms[::-1]
            dtype = penlight.promote_types(dense.dtype, sparse.dtype)
            total = sparse._entries.add_to(
                dense.to(dtype, copy=True, memory_format=penlight.contiguous_format)
            )
        else:
            total = wrapped(_joined(terms[0]._entries, terms[1]._entries))
    return recorded("Add", total, terms, lambda grad: [in_layout(grad, layout) for layout in layouts])


@handles("add_")
def _add_in_place(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    if isinstance(input, SparseTensor):
        if isinstance(other, Tensor) and input.numel() <= 1:  # backward adds a dense gradient so
            other = other.to_sparse(input.sparse_dim())
        return overwrite(input, add(input, other, alpha=alpha))
    term = _scaled_term(input, other, alpha)
    if not penlight.can_cast(term.dtype, input.dtype):
        raise RuntimeError(f"a result of {term.dtype} cannot be written to a tensor of {input.dtype}")
    return input.add_(term.to_dense(masked_grad=False)) if is_tracked(term) else terms_of(term).add_to(input)


def _negated(alpha: Any, *operands: Any) -> Any:
    if any(getattr(each, "dtype", None) is penlight.bool for each in operands):
        raise RuntimeError("sub does not take bool tensors; convert them first")
    return -alpha


@handles("sub subtract")
def _sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return add(input, other, alpha=_negated(alpha, input, other))


@handles("sub_ subtract_")
def _sub_in_place(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return _add_in_place(input, other, alpha=_negated(alpha, input, other))
