"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

import sys
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.rules import widened
from penlight._ops.nn import normalization as ops
from penlight.autograd.function import Function, once_differentiable
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.batchnorm import _BatchNorm
from penlight.nn.modules.module import Module


def _pooled_statistics(values: Tensor, group: Any) -> tuple[Tensor, Tensor, int]:
    """The mean and the biased variance of each channel over all ranks, and the number of values in each."""
    distributed = penlight.distributed
    own = values.new_zeros((3, values.shape[1]), dtype=penlight.float64)
    if values.numel():
        own[0], own[1] = ops._channel_statistics(values)
        own[2] = values.numel() // values.shape[1]
    everyone = own.new_empty((distributed.get_world_size(group), *own.shape))
    distributed.all_gather_into_tensor(everyone, own, group)
    means, variances, counts = everyone.unbind(1)
    total = int(counts[:, :1].sum())
    if total < 2:
        raise ValueError(f"SyncBatchNorm needs more than one value for each channel to train, not {total}")
    mean = (means * counts).sum(0) / total
    variance = ((variances + (means - mean).square()) * counts).sum(0) / total
    return mean.to(values.dtype), variance.to(values.dtype), total


class _Standardize(Function):
    """The gradient flows through the pooled statistics, and so gathers a part from every rank."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, mean: Tensor, variance: Tensor, total: int, eps: float, group: Any
    ) -> Tensor:
        ctx.save_for_backward(values, mean, variance)
        ctx.total, ctx.eps, ctx.group = total, eps, group
        return ops.batch_norm(values, mean, variance, eps=eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, mean, variance = ctx.saved_tensors
        standard = ops.batch_norm(values, mean, variance, eps=ctx.eps)
        dims = ops._other_than_channels(values)
        sums = penlight.stack([grad.sum(dims), (grad * standard).sum(dims)])
        penlight.distributed.all_reduce(sums, group=ctx.group)
        level, slope = (ops._by_channel(each, values) for each in sums / ctx.total)
        scale = ops._by_channel((variance + ctx.eps).rsqrt(), values)
        return (grad - level).sub_(standard.mul_(slope)).mul_(scale), *[None] * 5


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation that, in training, takes its statistics from all the group's ranks."""

    __module__ = "penlight.nn.modules.batchnorm"  # where PyTorch's pickles look

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm needs a shape (N, C, ...), but got {tuple(input.shape)}")

    def _has_company(self) -> bool:
        distributed = sys.modules.get("penlight.distributed")
        if distributed is None or not distributed.is_initialized():
            return False
        return distributed.get_world_size(self.process_group) > 1

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_meta or not self._has_company():
            return super().forward(input)
        self._check_input_dim(input)
        running = {"running_mean": self.running_mean, "running_var": self.running_var}
        parameters = {"weight": self.weight, "bias": self.bias}
        ops._check_parameters("SyncBatchNorm", input, (input.shape[1],), **parameters, **running)
        values = widened(input)
        mean, variance, total = _pooled_statistics(values.detach(), self.process_group)
        standard = _Standardize.apply(values, mean, variance, total, self.eps, self.process_group)
        if self.track_running_stats and self.running_mean is not None:
            steps = self.num_batches_tracked.add_(1)
            momentum = 1 / steps.item() if self.momentum is None else self.momentum
            ops._update_running(self.running_mean, mean, momentum)
            ops._update_running(self.running_var, variance, momentum, total / (total - 1))
        return ops._channel_affine(standard, input, self.weight, self.bias).to(input.dtype)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replaces every batch normalisation in `module` by one of this class with the same tensors."""
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        if not isinstance(module, _BatchNorm):
            return module
        twin = cls(
            module.num_features,
            module.eps,
            module.momentum,
            module.affine,
            module.track_running_stats,
            process_group,
        )
        twin._parameters.update(module._parameters)
        twin._buffers.update(module._buffers)
        twin._modules.update(module._modules)
        twin.training = module.training
        return twin
