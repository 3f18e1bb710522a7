"""Makes sparse tensors from their parts, from dense tensors and from checkpoints."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import penlight
from penlight._core.absent_types import sparse_coo, sparse_csc, sparse_csr
from penlight._core.tensor import Tensor
from penlight._core.value_types import layout as Layout
from penlight._core.value_types import strided
from penlight._quantized.filling import when_filled
from penlight.sparse._entries import (
    PLACE_NAMES,
    Entries,
    check_range,
    is_rising,
    keys_of,
    listed,
    require_layout,
)
from penlight.sparse._tensors import SparseTensor, in_layout, recorded, tensor_of, values_at, wrapped

_MOST_REPEATED_INDICES = 1 << 24  # that a checkpoint may spread over less data


class check_sparse_tensor_invariants:
    """A block or decorator in which compressed indices must be in order. Their range is always checked."""

    _enabled = False

    def __init__(self, enable: bool = True) -> None:
        self.state = enable

    @staticmethod
    def is_enabled() -> bool:
        """Whether constructors check the order by default."""
        return check_sparse_tensor_invariants._enabled

    @staticmethod
    def enable() -> None:
        """Has constructors check the order by default."""
        check_sparse_tensor_invariants._enabled = True

    @staticmethod
    def disable() -> None:
        """Has constructors take any order by default."""
        check_sparse_tensor_invariants._enabled = False

    def __enter__(self) -> Self:
        self._before, check_sparse_tensor_invariants._enabled = self.is_enabled(), self.state
        return self

    def __exit__(self, *exception: object) -> None:
        check_sparse_tensor_invariants._enabled = self._before

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*args: Any, **kwargs: Any) -> Any:
            with type(self)(self.state):
                return function(*args, **kwargs)

        return checked


def _check_shapes(layout: Layout, places: Sequence[Tensor], values: Tensor, shape: Sequence[int]) -> None:
    given = ", ".join(
        f"{name} {tuple(part.shape)}"
        for name, part in zip((*PLACE_NAMES[layout], "values"), (*places, values))
    )
    if any(part.layout is not strided or part.is_quantized for part in (*places, values)):
        raise RuntimeError("the parts of a sparse tensor must be ordinary dense tensors")
    if layout is sparse_coo:
        fits = places[0].ndim == 2 and places[0].dtype is penlight.int64 and len(places[0]) <= len(shape)
        fits = fits and values.shape == (places[0].shape[1], *shape[len(places[0]) :])
    elif places[0].ndim > 1:
        raise NotImplementedError(f"{layout} takes no batch dimensions, but got {given}; use COO")
    elif places[0].dtype is not places[1].dtype or places[0].dtype not in (penlight.int32, penlight.int64):
        raise RuntimeError(
            f"indices must be all int32 or all int64, not {places[0].dtype} and {places[1].dtype}"
        )
    else:
        fits = len(shape) >= 2 and places[0].shape == (shape[layout is sparse_csc] + 1,)
        fits = fits and places[1].ndim == 1 and values.shape == (len(places[1]), *shape[2:])
    if not fits:
        raise RuntimeError(f"{given} do not make a tensor of shape {tuple(shape)} in {layout}")


def _is_in_order(entries: Entries) -> bool:
    """Checks the indices too. Compressed rows are not spread out for that."""
    if entries.layout is sparse_coo:
        return is_rising(keys_of(entries.places[0], entries.shape))
    starts, minor = entries.places
    entries.counts()
    check_range(minor.unsqueeze(0), entries.shape, int(entries.layout is sparse_csr))
    rises = minor.new_ones(len(minor) + 1, dtype=penlight.bool)
    rises[1:-1] = minor[1:] > minor[:-1]
    return bool(rises.index_fill_(0, starts.long(), True).all())


def _checked(entries: Entries, strict: bool) -> Entries:
    """Checks the indices, and withdraws a claim to be coalesced that is not true."""
    if entries.values.is_meta:
        return entries
    if not entries.is_coalesced:
        check_range(entries.coordinates(), entries.shape)
        return entries
    if _is_in_order(entries):
        return entries
    if strict:
        raise RuntimeError(f"these indices in {entries.layout} must be in order, and name each place once")
    return entries._replace(is_coalesced=False)


def _made(entries: Entries, requires_grad: bool, pin_memory: bool, check: bool | None) -> Tensor:
    _check_shapes(entries.layout, entries.places, entries.values, entries.shape)
    strict = check_sparse_tensor_invariants.is_enabled() if check is None else check
    tensor = tensor_of(_checked(entries, strict), shares_indices=True)
    tensor = tensor.pin_memory() if pin_memory else tensor
    return tensor.requires_grad_() if requires_grad else tensor


def _values(values: Any, dtype: Any, device: Any) -> Tensor:
    return penlight.as_tensor(values, dtype=dtype, device=device or getattr(values, "device", None))


def _extent(indices: Tensor) -> int:
    return max(int(indices.max()) + 1, 0) if indices.numel() else 0


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: penlight.dtype | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A tensor with `values[k]` at `indices[:, k]`, added up where a place repeats; or zeros of a size."""
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError("sparse_coo_tensor takes indices and values, or a size alone")
        size = tuple(indices if size is None else size)
        indices, values = penlight.empty(len(size), 0, device="cpu"), []
    values = _values(values, dtype, device)
    values = values if values.ndim else values.reshape(1)
    indices = penlight.as_tensor(indices, dtype=penlight.int64, device=values.device)
    if size is None:
        size = (*map(_extent, penlight.atleast_2d(indices)), *values.shape[1:])
    entries = listed(indices, values, tuple(map(operator.index, size)), bool(is_coalesced))
    return _made(entries, requires_grad, pin_memory, check_invariants)


def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: penlight.dtype | None = None,
    layout: Layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """`sparse_csr_tensor` or `sparse_csc_tensor`, as `layout` says."""
    if layout is None or layout in (strided, sparse_coo):
        raise RuntimeError(f"sparse_compressed_tensor needs layout=sparse_csr or sparse_csc, not {layout}")
    require_layout(layout)
    values = _values(values, dtype, device)
    starts, minor = (
        penlight.as_tensor(
            each, dtype=None if hasattr(each, "dtype") else penlight.int64, device=values.device
        )
        for each in (compressed_indices, plain_indices)
    )
    if size is None:
        sides = max(starts.numel() - 1, 0), _extent(minor)
        size = (*(sides if layout is sparse_csr else sides[::-1]), *values.shape[1:])
    entries = Entries(layout, tuple(map(operator.index, size)), (starts, minor), values, True)
    return _made(entries, requires_grad, pin_memory, check_invariants)


def _in(layout: Layout, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("layout") not in (None, layout):
        raise RuntimeError(f"this function makes {layout}, not {options['layout']}")
    return {**options, "layout": layout}


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """A matrix whose row `i` has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`."""
    return sparse_compressed_tensor(crow_indices, col_indices, values, size, **_in(sparse_csr, options))


def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """A matrix whose column `j` has the entries from `ccol_indices[j]` up to `ccol_indices[j + 1]`."""
    return sparse_compressed_tensor(ccol_indices, row_indices, values, size, **_in(sparse_csc, options))


def sparse_zeros(size: Sequence[int], layout: Layout, requires_grad: bool, **options: Any) -> Tensor:
    if not isinstance(layout, Layout):
        raise TypeError(f"layout must be one such as strided or sparse_coo, not {layout!r}")
    return in_layout(sparse_coo_tensor(size=size, **options), layout).requires_grad_(requires_grad)


def typed_constructor(dtype: penlight.dtype) -> Callable[..., Tensor]:
    def construct(*args: Any, device: Any = None) -> Tensor:
        """`sparse_coo_tensor` for one dtype: from indices, values and a size, or from sizes alone."""
        if all(isinstance(each, int) for each in args):
            args = (args or (0,),)
        return sparse_coo_tensor(*args, dtype=dtype, device=device)

    return construct


def to_sparse(
    input: Tensor, sparse_dim: int | None, layout: Layout | None, blocksize: Any, dense_dim: int | None
) -> Tensor:
    layout = layout or sparse_coo
    require_layout(layout)
    if blocksize is not None:
        raise RuntimeError(f"{layout} has no blocks, so it takes no blocksize")
    if dense_dim is not None:
        if sparse_dim is not None:
            raise TypeError("to_sparse takes sparse_dim or dense_dim, not both")
        sparse_dim = input.ndim - dense_dim
    if isinstance(input, SparseTensor):
        if sparse_dim not in (None, input.sparse_dim()):
            raise RuntimeError(
                f"a tensor with {input.sparse_dim()} sparse dimensions cannot get {sparse_dim}"
            )
        return in_layout(input, layout)
    count = input.ndim if sparse_dim is None else sparse_dim
    if not min(1, input.ndim) <= count <= input.ndim:
        raise RuntimeError(f"a tensor of {input.ndim} dimensions cannot have {count} sparse ones")
    if layout is not sparse_coo and count < 2:
        raise RuntimeError(f"{layout} needs two sparse dimensions, but this has {count}")
    with penlight.no_grad():
        kept = input != 0
        coordinates = (kept.flatten(count).any(-1) if count < input.ndim else kept).nonzero().t().contiguous()
        values = values_at(input, coordinates)
        entries = listed(coordinates, values if count else values.clone(), input.shape, True).in_layout(
            layout
        )
    return recorded("ToSparse", wrapped(entries), (input,), lambda grad: (grad.to_dense(masked_grad=False),))


def rebuild(layout: Layout, data: Sequence[Any]) -> Tensor:
    require_layout(layout)
    count = len(PLACE_NAMES[layout])
    places, (values, size, *flags) = tuple(data[:count]), data[count:]
    if not all(isinstance(each, Tensor) for each in (*places, values)):
        raise RuntimeError("a sparse tensor's parts are of no known form")
    if any(each.numel() > max(each.untyped_storage().nbytes(), _MOST_REPEATED_INDICES) for each in places):
        raise RuntimeError("a sparse tensor has more indices than data for them")
    _check_shapes(layout, places, values, size)
    tensor = wrapped(
        Entries(layout, tuple(size), places, values, layout is not sparse_coo or any(flags)),
        shares_indices=True,
    )

    def check() -> None:
        tensor._cell[0] = _checked(tensor._entries, False)

    when_filled(check)
    return tensor
