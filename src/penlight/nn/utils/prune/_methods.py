"""The ways to choose what is pruned. An `amount` is a count if it is an integer, and otherwise a fraction."""

from __future__ import annotations

from numbers import Integral, Real

import penlight
from penlight import Tensor
from penlight.nn.utils.prune._base import BasePruningMethod


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is 0."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"the mask must have shape {tuple(t.shape)}, not {tuple(self.mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


class _ByRank(BasePruningMethod):
    """Prunes the `amount` of units that `_merits` ranks lowest."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, Real):
            raise TypeError(f"amount is a count or a fraction, not {type(amount).__name__}")
        if amount < 0 or not (isinstance(amount, Integral) or amount <= 1):
            raise ValueError(f"amount is a count of at least 0 or a fraction from 0 to 1, not {amount}")
        self.amount: float = amount

    def _merits(self, t: Tensor) -> Tensor:
        """A number for each unit, in a shape that broadcasts to that of `t`."""
        raise NotImplementedError

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        merits = self._merits(t.detach())
        count = int(self.amount) if isinstance(self.amount, Integral) else round(self.amount * merits.numel())
        if count > merits.numel():
            raise ValueError(f"cannot prune {count} of the {merits.numel()} that are left")
        kept = default_mask.new_ones(merits.numel())
        kept[merits.flatten().topk(count, largest=False).indices] = 0
        return default_mask * kept.view(merits.shape)


class RandomUnstructured(_ByRank):
    """Prunes elements at random."""

    def _merits(self, t: Tensor) -> Tensor:
        return -penlight.rand_like(t)


class L1Unstructured(_ByRank):
    """Prunes the elements of least magnitude."""

    def _merits(self, t: Tensor) -> Tensor:
        return t.abs()


class _BySlice(_ByRank):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _slice_merits(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def _merits(self, t: Tensor) -> Tensor:
        if t.ndim < 2:
            raise ValueError(
                f"structured pruning needs at least 2 dimensions, not the shape {tuple(t.shape)}"
            )
        merits = self._slice_merits(t.movedim(self.dim, 0).flatten(1))
        return merits.view(-1, *[1] * (t.ndim - 1)).movedim(0, self.dim)


class RandomStructured(_BySlice):
    """Prunes slices along `dim` at random."""

    def _slice_merits(self, rows: Tensor) -> Tensor:
        return penlight.rand(len(rows))


class LnStructured(_BySlice):
    """Prunes the slices along `dim` whose norm of order `n` is least."""

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _slice_merits(self, rows: Tensor) -> Tensor:
        return rows.norm(self.n, dim=1)
