"""The dense tensors that a sparse one is made of. Gradients follow the values through all of this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import penlight
from penlight._core.absent_types import sparse_coo, sparse_csc, sparse_csr
from penlight._core.tensor import Tensor
from penlight._core.value_types import layout as Layout

PLACE_NAMES = {
    sparse_coo: ("indices",),
    sparse_csr: ("crow_indices", "col_indices"),
    sparse_csc: ("ccol_indices", "row_indices"),
}


def require_layout(layout: Layout) -> None:
    if layout not in PLACE_NAMES:
        raise NotImplementedError(f"penlight's sparse layouts are COO, CSR and CSC, not {layout}")


def check_range(coordinates: Tensor, shape: Sequence[int], first_dim: int = 0) -> None:
    if coordinates.numel() and not coordinates.is_meta:
        bounds = zip(coordinates.amin(1).tolist(), coordinates.amax(1).tolist())
        for dim, (low, high) in enumerate(bounds, first_dim):
            if low < 0 or high >= shape[dim]:
                raise RuntimeError(
                    f"a sparse tensor has index {low if low < 0 else high} in dimension {dim}, "
                    f"of size {shape[dim]}"
                )


def keys_of(coordinates: Tensor, shape: Sequence[int]) -> Tensor:
    """Each entry's position if the first dimensions of `shape` were flattened."""
    check_range(coordinates, shape)
    keys = coordinates[0] if len(coordinates) else coordinates.new_zeros(coordinates.shape[1])
    for along, size in zip(coordinates[1:], shape[1:]):
        keys = along.add(keys, alpha=size)
    return keys


def is_rising(keys: Tensor) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _merged_groups(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """`groups_of` two rising runs of keys, one after the other, with no sort."""
    below = penlight.searchsorted(left, right)
    is_new = left[below.clamp(max=len(left) - 1)] != right
    (news,) = is_new.nonzero(as_tuple=True)
    places = penlight.arange(len(left), device=left.device)
    lefts = penlight.searchsorted(right[news], left).add_(places)
    rights = is_new.cumsum(0).add_(below).sub_(is_new.long())
    firsts = left.new_empty(len(left) + len(news)).scatter_(0, lefts, places)
    return firsts.scatter_(0, rights[news], news + len(left)), penlight.cat((lefts, rights))


def groups_of(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each distinct key first comes, by rising key, and each key's rank among those."""
    falls = keys[1:] <= keys[:-1]
    if not keys.is_meta and falls.sum() == 1:  # as in the sum of two coalesced tensors
        return _merged_groups(*keys.tensor_split([int(falls.nonzero()) + 1]))
    ordered, order = keys.sort(stable=True)
    is_first = penlight.ones_like(keys, dtype=penlight.bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return order[is_first], penlight.empty_like(keys).scatter_(0, order, is_first.cumsum(0).sub_(1))


def totals(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros((count, *values.shape[1:])).index_add_(0, groups, values)


def positions_in(keys: Tensor, wanted: Tensor) -> Tensor:
    """Where each of `wanted` is among the rising `keys`, or else the count of those."""
    found = penlight.searchsorted(keys, wanted)
    return found.where(penlight.cat((keys, keys.new_full((1,), -1)))[found] == wanted, len(keys))


def matches(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The positions of every pair of equal keys."""
    ordered, order = right.sort(stable=True)
    left = left.contiguous()
    starts = penlight.searchsorted(ordered, left)
    counts = penlight.searchsorted(ordered, left, right=True) - starts
    firsts = penlight.repeat_interleave(counts)
    shifts = starts - counts.cumsum(0) + counts
    return firsts, order[penlight.arange(len(firsts), device=left.device) + shifts[firsts]]


class Entries(NamedTuple):
    layout: Layout
    shape: tuple[int, ...]
    places: tuple[Tensor, ...]  # as PLACE_NAMES has them
    values: Tensor
    is_coalesced: bool  # no place comes twice, and they are in the layout's order

    @property
    def sparse_dim(self) -> int:
        return len(self.shape) - self.values.ndim + 1

    def holding(self, values: Tensor) -> Entries:
        return self._replace(values=values, shape=(*self.shape[: self.sparse_dim], *values.shape[1:]))

    def coordinates(self) -> Tensor:
        """A row for each sparse dimension, and a column for each entry."""
        return self.places[0] if self.layout is sparse_coo else penlight.stack(self.axes())

    def counts(self) -> Tensor:
        """How many entries each compressed row or column has."""
        starts, total = self.places[0].long(), len(self.places[1])
        counts = starts.diff()
        if starts[0] != 0 or starts[-1] != total or (counts < 0).any():
            raise RuntimeError(
                f"{PLACE_NAMES[self.layout][0]} must rise from 0 to the number of values, {total}"
            )
        return counts

    def axes(self) -> tuple[Tensor, ...]:
        """The rows of `coordinates`."""
        if self.layout is sparse_coo:
            return self.places[0].unbind()
        major, minor = penlight.repeat_interleave(self.counts()), self.places[1].long()
        return (major, minor) if self.layout is sparse_csr else (minor, major)

    def coo(self) -> Entries:
        in_order = self.is_coalesced and self.layout is not sparse_csc
        return Entries(sparse_coo, self.shape, (self.coordinates(),), self.values, in_order)

    def coalesced(self) -> Entries:
        if self.is_coalesced:
            return self
        if self.layout is not sparse_coo:
            return self.coo().in_layout(self.layout, self.places[0].dtype)
        firsts, groups = groups_of(keys_of(self.places[0], self.shape))
        values = totals(self.values, groups, len(firsts))
        return Entries(sparse_coo, self.shape, (self.places[0].index_select(1, firsts),), values, True)

    def transposed(self) -> Entries:
        """With the first two dimensions exchanged, which are the sparse ones."""
        shape = (self.shape[1], self.shape[0], *self.shape[2:])
        if self.layout is sparse_coo:
            return Entries(sparse_coo, shape, (self.places[0].flip(0),), self.values, False)
        return self._replace(layout=sparse_csc if self.layout is sparse_csr else sparse_csr, shape=shape)

    def in_layout(self, layout: Layout, index_type: penlight.dtype = penlight.int64) -> Entries:
        if layout is self.layout:
            return self
        if layout is sparse_coo:
            return self.coo().coalesced()
        require_layout(layout)
        if self.sparse_dim != 2:
            raise NotImplementedError(
                f"{layout} takes two sparse dimensions and no batch, but this has {self.sparse_dim}; use COO"
            )
        if layout is sparse_csc:
            return self.coo().transposed().in_layout(sparse_csr, index_type).transposed()
        ordered = self.coo().coalesced()
        rows, columns = ordered.places[0]
        starts = penlight.searchsorted(
            rows.contiguous(), penlight.arange(self.shape[0] + 1, device=rows.device)
        )
        places = starts.to(index_type), columns.to(index_type)
        return Entries(layout, self.shape, places, ordered.values, True)

    def add_to(self, dense: Tensor) -> Tensor:
        coordinates, values = self.coordinates(), self.values.to(dense.dtype)
        check_range(coordinates, self.shape)
        if self.sparse_dim == 0:
            return dense.add_(values.sum(0, dtype=dense.dtype))
        if self.sparse_dim == 1:
            return dense.index_add_(0, coordinates[0], values)
        return dense.index_put_(tuple(coordinates), values, accumulate=True)

    def dense(self) -> Tensor:
        return self.add_to(self.values.new_zeros(self.shape))

    def at(self, coordinates: Tensor) -> Tensor:
        """The values at these places, with zeros where there is no entry."""
        own, count = self.coo().coalesced(), self.sparse_dim
        if len(coordinates) < count:
            raise NotImplementedError(
                f"sparse tensors with {count} and {len(coordinates)} sparse dimensions cannot be combined"
            )
        keys, wanted = keys_of(own.places[0], self.shape), keys_of(coordinates[:count], self.shape)
        found = positions_in(keys, wanted)
        padded = penlight.cat((own.values, own.values.new_zeros((1, *own.values.shape[1:]))))
        return padded[(found, *coordinates[count:])]


def listed(coordinates: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool = False) -> Entries:
    return Entries(sparse_coo, tuple(shape), (coordinates,), values, is_coalesced or len(values) < 2)
