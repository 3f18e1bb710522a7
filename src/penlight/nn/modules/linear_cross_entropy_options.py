"""The options of `linear_cross_entropy`."""

from __future__ import annotations

from dataclasses import dataclass

from penlight import dtype


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """How PyTorch may cut the batch to save memory. Here scores are held whole, and `acc_dtype` raises."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: dtype | None = None
