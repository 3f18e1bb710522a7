"""ATen's own ways to index, convert, measure and check tensors, and its forms of general functions."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import partial
from math import inf, prod
from operator import attrgetter, methodcaller
from typing import Any

from penlight._aten.functions.own import OWN, numbered, own, torch
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Number, is_expected
from penlight._dispatch.registry import EXPORTS, Function
from penlight._ops.shape.complex_views import NEGATED, with_signs

_fft = EXPORTS["fft"]
Indices = Sequence[Tensor | None]


@own()
def alias(input: Tensor) -> Tensor:
    return input[...]


@own()
def lift_fresh(input: Tensor) -> Tensor:
    return input


OWN |= {
    "numpy_T": attrgetter("T"),
    "matrix_H": attrgetter("H"),
    "mT": attrgetter("mT"),
    "mH": attrgetter("mH"),
    "_conj": methodcaller("conj"),
    "_neg_view": lambda input: with_signs(input, NEGATED),
    "nonzero_numpy": lambda input: input.nonzero(as_tuple=True),
}


@own("max_unpool2d max_unpool3d")
def _(input: Tensor, indices: Tensor, size: Ints, *window: Ints) -> Tensor:
    first = -len(size)
    flat = input.new_zeros(*input.shape[:first], prod(size))
    return flat.scatter(-1, indices.flatten(first), input.flatten(first)).unflatten(-1, size)


@own()
def pad_sequence(sequences: Sequence[Tensor], batch_first: bool, value: float, side: str) -> Tensor:
    if not sequences or side not in ("left", "right"):
        raise RuntimeError("pad_sequence needs at least one sequence, and a side of 'left' or 'right'")
    first, longest = sequences[0], max(each.size(0) for each in sequences)
    pairs = (
        (each.to(first.dtype), first.new_full((longest - each.size(0), *first.shape[1:]), value))
        for each in sequences
    )
    padded = [torch["cat"](pair if side == "right" else pair[::-1]) for pair in pairs]
    return torch["stack"](padded, 0 if batch_first else 1)


@own()
def slice(input: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    input.size(dim)  # which checks the dimension
    return input[(builtins.slice(None),) * (dim % input.ndim) + (builtins.slice(start, end, step),)]


@own()
def _reshape_alias(input: Tensor, size: Ints, stride: Ints) -> Tensor:
    return input.as_strided(size, stride)


def _subscript(indices: Indices) -> tuple[Any, ...]:
    return tuple(builtins.slice(None) if each is None else each for each in indices)


@own("index _unsafe_index")
def _(input: Tensor, indices: Indices) -> Tensor:
    return input[_subscript(indices)]


@own("index_put_ _index_put_impl_")
def _put(input: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool = False) -> Tensor:
    """An index of None takes its whole dimension. `unsafe` only allows the indices to go unchecked."""
    if len(given := [each for each in indices if each is not None]) == len(indices):
        return input.index_put_(given, values, accumulate)
    if not accumulate:
        input[_subscript(indices)] = values
        return input
    ranges = [torch["arange"](length, device=input.device) for length in input.shape]
    places = [grid[_subscript(indices)] for grid in meshgrid(ranges)]
    return input.index_put_(places, values, True)


@own("index_put _unsafe_index_put")
def _(input: Tensor, *args: Any) -> Tensor:
    return _put(input.clone(), *args)


@own("to.dtype_layout")
def _to(input: Tensor, *, pin_memory: bool | None = None, layout: Any = None, **options: Any) -> Tensor:
    if layout is not None:
        raise NotImplementedError(f"a tensor cannot be given the layout {layout}")
    result = input.to(**{name: value for name, value in options.items() if value is not None})
    return result.pin_memory() if pin_memory else result


OWN["_to_copy"] = partial(_to, copy=True)


@own("to")
def _(input: Tensor, *args: Any) -> Tensor:
    *target, non_blocking, copy, format = args
    return input.to(
        *target, non_blocking=non_blocking, copy=copy, **{"memory_format": format} if format else {}
    )


@own()
def copy(input: Tensor, src: Tensor, non_blocking: bool) -> Tensor:
    return input.clone().copy_(src)


@own("bernoulli.Tensor")
def _(input: Tensor, p: Tensor, *, generator: Any) -> Tensor:
    return torch["empty_like"](input).bernoulli_(p, generator=generator)


OWN |= dict.fromkeys(("size.int", "sym_size.int"), lambda input, dim: input.size(dim))
OWN |= dict.fromkeys(("size.default", "sym_size.default"), lambda input: list(input.shape))
OWN |= dict.fromkeys(
    ("stride.int", "sym_stride.int", "stride.default", "sym_stride.default"),
    lambda input, *dim: input.stride(*dim),
)
# As methods, which the tensors of a capture override.
OWN |= {
    name: methodcaller(name.removeprefix("sym_"))
    for name in ("sym_numel", "storage_offset", "sym_storage_offset")
}
OWN |= dict.fromkeys(("item", "_local_scalar_dense", "ScalarImplicit.default"), methodcaller("item"))
OWN |= dict.fromkeys(
    ("is_contiguous.memory_format", "sym_is_contiguous"),
    lambda input, format: input.is_contiguous(memory_format=format),
)
OWN |= {"Int.Tensor": int, "Float.Tensor": float, "Bool.Tensor": bool}


@own("_assert_async _assert_scalar")
def _require(condition: Any, message: str = "") -> None:
    if not getattr(condition, "is_meta", False) and not is_expected(condition):
        raise RuntimeError(message or "a value that the program asserts is zero")


@own()
def _assert_tensor_metadata(
    input: Tensor, size: Any, stride: Any, dtype: Any, *, device: Any, layout: Any = None
) -> None:
    kind = device and str(device).partition(":")[0]
    for what, found, wanted in (
        ("shape", tuple(input.shape), size if size is None else tuple(size)),
        ("strides", input.stride(), stride if stride is None else tuple(stride)),
        ("dtype", input.dtype, dtype),
        ("device", input.device.type, None if input.is_meta else kind),
        ("layout", input.layout, layout),
    ):
        _require(wanted in (None, found), f"the program needs a tensor with the {what} {wanted}, not {found}")


@own()
def sym_constrain_range(size: int, *, min: int | None, max: int | None) -> None:
    low, high = -inf if min is None else min, inf if max is None else max
    _require((low <= size) & (size <= high), f"the program needs a number from {low} to {high}, not {size}")


@own()
def sym_constrain_range_for_size(size: int, *, min: int | None, max: int | None) -> None:
    sym_constrain_range(size, min=min or 0, max=max)


def _spread(function: Function, tensors: Tensor | Sequence[Tensor], **options: Any) -> Any:
    """For a function that takes its tensors one by one. ATen gives it a list."""
    return function(tensors) if isinstance(tensors, Tensor) else function(*tensors, **options)


def _each(function: Function, tensors: Tensor | Sequence[Tensor]) -> Any:
    return function(tensors) if isinstance(tensors, Tensor) else [function(each) for each in tensors]


OWN |= {
    name: partial(_spread, torch[name])
    for name in ("block_diag", "broadcast_tensors", "cartesian_prod", "chain_matmul")
}
OWN |= {f"atleast_{rank}d": partial(_each, torch[f"atleast_{rank}d"]) for rank in (1, 2, 3)}


@own()
def meshgrid(tensors: Sequence[Tensor], *, indexing: str = "ij") -> Any:
    return torch["meshgrid"](*tensors, indexing=indexing)


@own()
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Ints | None) -> Tensor:
    """The path only orders the contractions."""
    return torch["einsum"](equation, *tensors)


@own()
def tensordot(input: Tensor, other: Tensor, dims: Ints, other_dims: Ints) -> Tensor:
    return torch["tensordot"](input, other, (dims, other_dims))


@own()
def norm(
    input: Tensor, p: Number | None, dim: Any = (), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    dims = dim if isinstance(dim, int) else dim or None
    return EXPORTS["linalg"]["vector_norm"](input, 2 if p is None else p, dims, keepdim, dtype=dtype)


@own("cdist _cdist_forward")
def _(x1: Tensor, x2: Tensor, p: float, mode: int | None) -> Tensor:
    modes = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
    return torch["cdist"](x1, x2, p, numbered("compute_mode", mode or 0, *modes))


@own("stft.default")
def _(
    input: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None, *rest: Any
) -> Tensor:
    return torch["stft"](input, n_fft, hop, length, window, False, "constant", *rest)


# The second argument is 0 for no division, 1 for one by the root of the length, and 2 for one by the length.
def _scaling(forward: bool, number: int) -> str:
    return numbered("normalization", number, *("backward", "ortho", "forward")[:: 1 if forward else -1])


@own()
def _fft_r2c(input: Tensor, dim: Ints, normalization: int, onesided: bool) -> Tensor:
    return _fft["rfftn" if onesided else "fftn"](input, None, dim, _scaling(True, normalization))


@own()
def _fft_c2c(input: Tensor, dim: Ints, normalization: int, forward: bool) -> Tensor:
    return _fft["fftn" if forward else "ifftn"](input, None, dim, _scaling(forward, normalization))


@own()
def _fft_c2r(input: Tensor, dim: Ints, normalization: int, last_size: int) -> Tensor:
    sizes = [*map(input.size, dim[:-1]), last_size]
    return _fft["irfftn"](input, sizes, dim, _scaling(False, normalization))


def _distinct(name: str, input: Tensor, dim: int | None, inverse: bool, counts: bool) -> tuple[Tensor, ...]:
    """What is not asked for is empty, unless the search is along a dimension."""
    values, *extras = torch[name](input, return_inverse=True, return_counts=True, dim=dim)
    return values, *(
        extra if wanted or dim is not None else input.new_empty(0, dtype=dtypes.int64)
        for extra, wanted in zip(extras, (inverse, counts))
    )


# The values always come sorted, which `sorted=False` allows.
OWN |= {
    "_unique": lambda input, sorted, inverse: _distinct("unique", input, None, inverse, False)[:2],
    "_unique2": lambda input, sorted, *wanted: _distinct("unique", input, None, *wanted),
    "unique_dim": lambda input, dim, sorted, *wanted: _distinct("unique", input, dim, *wanted),
    "unique_dim_consecutive": partial(_distinct, "unique_consecutive"),
    "unique_consecutive": lambda input, inverse, counts, dim: _distinct(
        "unique_consecutive", input, dim, inverse, counts
    ),
}
