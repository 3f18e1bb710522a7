"""Masks for `flex_attention`: a function of four indices, and lists of the blocks that it does not hide."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import reduce
from inspect import signature
from math import prod
from operator import and_, or_
from typing import Any, NoReturn, Self

import penlight
from penlight import Tensor
from penlight.func import vmap
from penlight.nn import functional as F

Mod = Callable[..., Tensor]
BLOCK = 128
_LISTS = [
    f"{full}{side}_{what}"
    for side in ("kv", "q")
    for full in ("", "full_")
    for what in ("num_blocks", "indices")
]


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    """Hides nothing."""
    return penlight.ones((), dtype=penlight.bool, device=batch.device)


def and_masks(*mask_mods: Mod) -> Mod:
    """Shows what all of them show."""
    return lambda b, h, q, kv: reduce(and_, (mod(b, h, q, kv) for mod in mask_mods), noop_mask(b, h, q, kv))


def or_masks(*mask_mods: Mod) -> Mod:
    """Shows what any of them shows."""
    return lambda b, h, q, kv: reduce(or_, (mod(b, h, q, kv) for mod in mask_mods), ~noop_mask(b, h, q, kv))


def at_every_index(mod: Mod, shape: Any, device: Any, *scores: Tensor) -> Tensor:
    """`mod(batch, head, query, key)` over a 4-d shape. With `scores`, it gets an element of those first."""
    for axis in reversed(range(4)):
        mod = vmap(mod, in_dims=(*[0] * len(scores), *(0 if each == axis else None for each in range(4))))
    return mod(*scores, *(penlight.arange(size, device=device) for size in shape))


def create_mask(
    mod_fn: Mod, B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: Any = None
) -> Tensor:
    """Where a `mask_mod` is true, or where a `score_mod` does not give minus infinity."""
    shape = (B or 1, H or 1, Q_LEN, KV_LEN)
    if sum(each.default is each.empty for each in signature(mod_fn).parameters.values()) == 5:
        return ~at_every_index(mod_fn, shape, device, penlight.zeros(shape, device=device)).isneginf()
    return at_every_index(mod_fn, shape, device)


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, how many blocks are true, and the columns with those first."""
    return blocks.sum(-1).int(), blocks.int().argsort(dim=-1, descending=True, stable=True).int().contiguous()


def _dense(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    places = indices.long().where(
        penlight.arange(indices.shape[-1], device=indices.device) < counts[..., None], columns
    )
    return places.new_zeros(*counts.shape, columns + 1, dtype=penlight.bool).scatter(-1, places, True)[
        ..., :columns
    ]


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _lost_in_slicing(*indices: Tensor) -> NoReturn:
    raise RuntimeError(
        "the indices of a sliced BlockMask start from 0 again; set its mask_mod to one that allows for that"
    )


class BlockMask:
    """A key is seen if its block is listed as full, or is in the other list and `mask_mod` is true for it."""

    def __init__(
        self,
        seq_lengths: tuple[int, int],
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None,
        full_kv_indices: Tensor | None,
        q_num_blocks: Tensor | None,
        q_indices: Tensor | None,
        full_q_num_blocks: Tensor | None,
        full_q_indices: Tensor | None,
        BLOCK_SIZE: tuple[int, int] = (BLOCK, BLOCK),
        mask_mod: Mod = noop_mask,
    ) -> None:
        if kv_indices.ndim < 2 or (full_kv_num_blocks is None) != (full_kv_indices is None):
            raise RuntimeError("a BlockMask needs indices of at least 2 dimensions, and counts for each list")
        self.seq_lengths, self.BLOCK_SIZE, self.mask_mod = seq_lengths, BLOCK_SIZE, mask_mod
        self.kv_num_blocks, self.kv_indices = kv_num_blocks, kv_indices
        self.full_kv_num_blocks, self.full_kv_indices = full_kv_num_blocks, full_kv_indices
        self.q_num_blocks, self.q_indices = q_num_blocks, q_indices
        self.full_q_num_blocks, self.full_q_indices = full_q_num_blocks, full_q_indices

    @classmethod
    def from_kv_blocks(
        cls,
        kv_num_blocks: Tensor,
        kv_indices: Tensor,
        full_kv_num_blocks: Tensor | None = None,
        full_kv_indices: Tensor | None = None,
        BLOCK_SIZE: int | tuple[int, int] = BLOCK,
        mask_mod: Mod | None = None,
        seq_lengths: tuple[int, int] | None = None,
        compute_q_blocks: bool = True,
    ) -> Self:
        """From the blocks of keys for each block of queries. The lists the other way round follow."""
        sides = _pair(BLOCK_SIZE)
        lengths = seq_lengths or tuple(count * side for count, side in zip(kv_indices.shape[-2:], sides))
        lists = kv_num_blocks, kv_indices, full_kv_num_blocks, full_kv_indices, None, None, None, None
        made = cls(lengths, *lists, sides, mask_mod or noop_mask)  # type: ignore[arg-type]
        if compute_q_blocks:
            partial, full = made._blocks()
            made.q_num_blocks, made.q_indices = _listed(partial.mT)
            if full_kv_indices is not None:
                made.full_q_num_blocks, made.full_q_indices = _listed(full.mT)
        return made

    def _blocks(self) -> tuple[Tensor, Tensor]:
        """Grids of the blocks that `mask_mod` applies to, and of the full ones."""
        columns = max(self.kv_indices.shape[-1], -(-self.seq_lengths[1] // self.BLOCK_SIZE[1]))
        partial = _dense(self.kv_num_blocks, self.kv_indices, columns)
        if self.full_kv_num_blocks is None or self.full_kv_indices is None:
            return partial, penlight.zeros_like(partial)
        return partial, _dense(self.full_kv_num_blocks, self.full_kv_indices, columns)

    def _visible(self, shape: Any) -> Tensor:
        """Truth values that broadcast to `shape`."""
        if tuple(shape[2:]) != tuple(self.seq_lengths):
            raise ValueError(
                f"the block mask is for the lengths {self.seq_lengths}, not for {tuple(shape[2:])}"
            )
        device = self.kv_indices.device
        rows, columns = (
            penlight.arange(size, device=device) // side for size, side in zip(shape[2:], self.BLOCK_SIZE)
        )
        partial, full = (grid.index_select(-1, columns).index_select(-2, rows) for grid in self._blocks())
        shown = at_every_index(self.mask_mod, shape, device)
        return full | (partial & shown[tuple(slice(None if step else 1) for step in shown.stride())])

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.kv_indices.shape[:-2], *self.seq_lengths)

    def numel(self) -> int:
        return prod(self.shape)

    def to_dense(self) -> Tensor:
        """1 for each block that is listed, and 0 for the others."""
        return or_(*self._blocks()).int()

    def sparsity(self) -> float:
        """The percentage of the elements that lie in no listed block."""
        return 100 * (1 - self.to_dense().sum().item() * prod(self.BLOCK_SIZE) / self.numel())

    def to(self, device: Any) -> Self:
        moved = copy(self)
        vars(moved).update(
            {name: tensor.to(device) for name in _LISTS if (tensor := vars(self)[name]) is not None}
        )
        return moved

    def __getitem__(self, index: Any) -> Self:
        """By batch, head and block of queries. It keeps all its dimensions, but needs a new `mask_mod`."""
        parts = index if isinstance(index, tuple) else (index,)
        kept = tuple(slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts)
        lists = [None if (tensor := vars(self)[name]) is None else tensor[kept] for name in _LISTS[:4]]
        return self.from_kv_blocks(*lists, self.BLOCK_SIZE, _lost_in_slicing, self.seq_lengths)  # type: ignore[arg-type, call-arg]

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, sparsity={self.sparsity():.2f}%)"


def create_block_mask(
    mask_mod: Mod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = BLOCK,
    _compile: bool = False,
    separate_full_blocks: bool = True,
) -> BlockMask:
    """From `mask_mod(batch, head, query, key)`. None for `B` or `H` says that it does not depend on that."""
    down, across = _pair(BLOCK_SIZE)
    shown = at_every_index(mask_mod, (B or 1, H or 1, Q_LEN, KV_LEN), device)
    blocks = (
        F.pad(shown, (0, -KV_LEN % across, 0, -Q_LEN % down))
        .unflatten(3, (-1, across))
        .unflatten(2, (-1, down))
    )
    some, full = blocks.any((3, 5)), blocks.all((3, 5))
    lists: Any = (*_listed(some & ~full), *_listed(full)) if separate_full_blocks else _listed(some)
    return BlockMask.from_kv_blocks(
        *lists, BLOCK_SIZE=BLOCK_SIZE, mask_mod=mask_mod, seq_lengths=(Q_LEN, KV_LEN)
    )  # type: ignore[misc]
