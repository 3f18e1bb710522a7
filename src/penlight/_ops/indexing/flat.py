"""Reads and writes the flattened tensor, by positions or by a mask."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, keep_out_apart
from penlight._ops.indexing.checks import require_storable
from penlight._ops.indexing.subscript import _index, _index_put, getitem


def _require_long(name: str, index: Tensor) -> None:
    if index.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: indices must be int64, not {index.dtype}; convert them with long()")


@composite()
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at the positions `index` of the flattened input, in the index's shape."""
    _require_long("take", index)
    return _index(input.reshape(-1), 0, (index,))


@composite(inplace=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes or adds `source` to the positions `index` of the flattened input."""
    _require_long("put", index)
    if index.numel() != source.numel():
        raise IndexError(f"put: got {index.numel()} indices for {source.numel()} values")
    flat = _index_put(input.reshape(-1), 0, (index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.view(input.shape)


def _require_mask(name: str, mask: Tensor) -> None:
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: the mask must be bool, not {mask.dtype}")


@composite()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true. The two tensors broadcast."""
    _require_mask("masked_select", mask)
    shape = _C.broadcast_shapes([input.shape, mask.shape])
    return getitem(input.expand(shape), mask.expand(shape))


@composite(inplace=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Puts consecutive elements of `source` where `mask` is true."""
    _require_mask("masked_scatter", mask)
    require_storable("masked_scatter", source, input)
    shape = _C.broadcast_shapes([input.shape, mask.shape])
    if mask.is_meta:
        return input.expand(shape).clone()
    positions = mask.expand(shape).reshape(-1).nonzero().view(-1)
    if len(positions) > source.numel():
        raise RuntimeError(
            f"masked_scatter: the mask picks {len(positions)} elements; the source has {source.numel()}"
        )
    return put(input.expand(shape), positions, source.reshape(-1)[: len(positions)])


keep_out_apart(take)
keep_out_apart(masked_select)
