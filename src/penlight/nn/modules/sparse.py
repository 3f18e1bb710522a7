"""Tables of vectors that are looked up by index."""

from __future__ import annotations

from typing import Any, Self

import penlight
from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn import init
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    changed_settings,
)
from penlight.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    """What Embedding and EmbeddingBag share: the weight, and its row of padding."""

    num_embeddings: int
    embedding_dim: int

    def _set_up(
        self,
        padding_idx: int | None,
        weight: Tensor | None,
        device: Device,
        dtype: DType,
        freeze: bool = False,
    ) -> None:
        name, rows = type(self).__name__, self.num_embeddings
        if padding_idx and not -rows <= padding_idx < rows:
            raise AssertionError(f"{name}: padding_idx={padding_idx} is outside the {rows} rows")
        self.padding_idx = padding_idx % rows if padding_idx else padding_idx
        shape = rows, self.embedding_dim
        if weight is not None and weight.shape != shape:
            raise AssertionError(f"{name}: the weight must have shape {shape}, not {tuple(weight.shape)}")
        values = penlight.empty(shape, device=device, dtype=dtype) if weight is None else weight
        self.weight = Parameter(values, not freeze)
        if weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    @classmethod
    def _around(cls, embeddings: Tensor, **options: Any) -> Any:
        if embeddings.dim() != 2:
            raise AssertionError(f"from_pretrained: needs a matrix, not shape {tuple(embeddings.shape)}")
        return cls(*embeddings.shape, _weight=embeddings, **options)

    def _describe(self, **defaults: object) -> str:
        changed = changed_settings(self, **defaults, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return f"{self.num_embeddings}, {self.embedding_dim}{changed}"


class Embedding(_Table):
    """Gives the row of `weight` for each index. The row `padding_idx` starts at zero and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim, self.sparse = num_embeddings, embedding_dim, sparse
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self._set_up(padding_idx, _weight, device, dtype, _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer that uses the memory of `embeddings` as its weight."""
        scaling = {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        return cls._around(embeddings, _freeze=freeze, padding_idx=padding_idx, sparse=sparse, **scaling)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )

    def extra_repr(self) -> str:
        return self._describe(padding_idx=None) + changed_settings(self, sparse=False)


class EmbeddingBag(_Table):
    """Gives the sum, mean or maximum of the rows of `weight` for each bag of indices."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim, self.sparse = num_embeddings, embedding_dim, sparse
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.mode, self.include_last_offset = mode, include_last_offset
        self._set_up(padding_idx, _weight, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer that uses the memory of `embeddings` as its weight."""
        scaling = {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        bags = {"mode": mode, "include_last_offset": include_last_offset, "padding_idx": padding_idx}
        return cls._around(embeddings, sparse=sparse, **scaling, **bags).requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        scaling = self.max_norm, self.norm_type, self.scale_grad_by_freq
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *scaling, self.mode, self.sparse, *bags)

    def extra_repr(self) -> str:
        return f"{self._describe()}, mode={self.mode!r}{changed_settings(self, padding_idx=None)}"
