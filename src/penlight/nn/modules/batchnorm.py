"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.lazy import LazyLayer
from penlight.nn.modules.module import Module
from penlight.nn.modules.normalization import add_scale_and_shift, describe_bias, reset_scale_and_shift
from penlight.nn.modules.utils import (
    require_rank,
    settings,
)

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
]


class _NormBase(Module):
    """A scale and a shift per channel, and running statistics."""

    _version = 2  # version 1 had no num_batches_tracked
    _ranks: Sequence[int]
    num_features: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        add_scale_and_shift(self, (num_features,), affine, bias, device, dtype)
        statistics = {
            "running_mean": penlight.zeros(num_features, device=device, dtype=dtype),
            "running_var": penlight.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": penlight.zeros((), device=device, dtype=penlight.int64),
        }
        for name, statistic in statistics.items():
            self.register_buffer(name, statistic if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            for name, start in (("running_mean", 0), ("running_var", 1), ("num_batches_tracked", 0)):
                getattr(self, name).fill_(start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_scale_and_shift(self)

    def _check_input_dim(self, input: Tensor) -> None:
        require_rank(self, input, self._ranks)

    def extra_repr(self) -> str:
        text = f"{self.num_features}, {settings(self, 'eps', 'momentum', 'affine')}"
        return f"{text}, {describe_bias(self)}, {settings(self, 'track_running_stats')}"

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        count = self.num_batches_tracked
        if count is not None and (local_metadata.get("version") or 1) < 2:
            kept = penlight.zeros((), dtype=count.dtype, device="cpu") if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", kept)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)


class _BatchNorm(_NormBase):
    """With `momentum=None` the running statistics are plain averages over all batches."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance = self.running_mean, self.running_var
        if not self.training:
            return F.batch_norm(input, mean, variance, self.weight, self.bias, mean is None, 0.0, self.eps)
        if not self.track_running_stats:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        count, momentum = self.num_batches_tracked, self.momentum
        if momentum is None:
            momentum = 0.0 if count is None or count.is_meta else 1 / (count.item() + 1)
        output = F.batch_norm(input, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        if count is not None:  # only now, so that a refused batch is not counted
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (batch, channels[, length]) over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width) over the batch."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (batch, channels, depth, height, width) over the batch."""

    _ranks = (5,)


class _LazyNormBase(LazyLayer):
    num_features: int
    _PER_CHANNEL = ("weight", "bias", "running_mean", "running_var")

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._defer(*self._PER_CHANNEL, device=device, dtype=dtype)

    def initialize_parameters(self: Any, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = input.shape[1 if isinstance(self, _BatchNorm) else 1 - self._ranks[1]]
        self._materialize(**dict.fromkeys(self._PER_CHANNEL, (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A BatchNorm1d that takes `num_features` from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A BatchNorm2d that takes `num_features` from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A BatchNorm3d that takes `num_features` from its first input."""

    cls_to_become = BatchNorm3d


def __getattr__(name: str) -> Any:
    if name != "SyncBatchNorm":
        raise AttributeError(f"{__name__} has no {name!r}")
    from penlight.nn.modules._sync_batchnorm import SyncBatchNorm

    return SyncBatchNorm
