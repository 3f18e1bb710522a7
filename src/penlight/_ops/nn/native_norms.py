"""The forms of the normalising layers that also return each mean and inverse standard deviation."""

from __future__ import annotations

from math import prod

from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import widened
from penlight._ops.nn.normalization import group_norm, layer_norm, normalize_batch, normalize_groups, unit_of


def _statistics_type(input: Tensor, *parameters: Tensor | None) -> dtype:
    return next((given.dtype for given in parameters if given is not None), input.dtype)


@composite()
def _statistics(input: Tensor, dims: Ints, eps: float, kind: dtype) -> tuple[Tensor, Tensor]:
    unit = unit_of(widened(input), dims) if input.numel() else 1
    values = widened(input) / unit
    mean = values.sum(dims, True) / max(prod(input.shape[dim] for dim in dims), 1)
    scale = ((values - mean).square().mean(dims, True) + eps / unit / unit).rsqrt()
    return (mean * unit).to(kind), (scale / unit).to(kind)


@composite("torch")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm` and the batch's statistics, which pass no gradient, and are empty unless `training`."""
    if training and not input.numel():
        raise RuntimeError(f"native_batch_norm has no statistics for the shape {tuple(input.shape)}")
    result = normalize_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)
    kind = _statistics_type(input, weight, bias, running_mean)
    if not training:
        return result, input.new_empty(0, dtype=kind), input.new_empty(0, dtype=kind)
    mean, scale = _statistics(input.detach(), (0, *range(2, input.ndim)), eps, kind)
    return result, mean.flatten(), scale.flatten()


@composite("torch")
def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm` of `N` samples with `C` channels of `HxW` positions, and each group's statistics."""
    layer = group_norm if input.numel() != group else normalize_groups  # only the first has a kernel
    result = layer(input.reshape(N, C, HxW), group, weight, bias, eps).reshape(input.shape)
    groups = input.reshape(N, group, C // group * HxW)
    mean, scale = _statistics(groups, (2,), eps, _statistics_type(input, weight, bias))
    return result, mean.squeeze(2), scale.squeeze(2)


@composite("torch", autocast="cuda:float32")
def native_layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm` and its statistics, which pass no gradient."""
    result = layer_norm(input, normalized_shape, weight, bias, eps)
    dims = tuple(range(-len(normalized_shape), 0))
    return result, *_statistics(input.detach(), dims, eps, _statistics_type(input, weight, bias))
