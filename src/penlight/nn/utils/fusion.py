"""Folds a batch normalisation in evaluation mode into the layer before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import penlight
from penlight import Tensor
from penlight.nn.parameter import Parameter

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module

M = TypeVar("M", bound="Module")


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and the bias of one convolution that does the work of both layers."""
    with penlight.no_grad():
        scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
        bias = ((0 if conv_b is None else conv_b) - bn_rm) * scale + (0 if bn_b is None else bn_b)
        weight = conv_w * scale.reshape(-1, *[1] * (conv_w.dim() - 1 - transpose))
    trains_bias = conv_b is not None and conv_b.requires_grad
    return Parameter(weight.to(conv_w.dtype), conv_w.requires_grad), Parameter(
        bias.to(conv_w.dtype), trains_bias
    )


def fuse_conv_bn_eval(conv: M, bn: Module, transpose: bool = False) -> M:
    """A copy of `conv` that computes `bn(conv(x))`."""
    from copy import deepcopy

    if conv.training or bn.training or bn.running_mean is None:
        raise AssertionError("fusing needs both layers in evaluation mode, and running statistics")
    fused = deepcopy(conv)
    norm = bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias
    fused.weight, fused.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *norm, transpose)
    return fused


def fuse_linear_bn_weights(
    linear_w: Tensor,
    linear_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor,
    bn_b: Tensor,
) -> tuple[Parameter, Parameter]:
    """The weight and the bias of one linear layer that does the work of both layers."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_linear_bn_eval(linear: M, bn: Module) -> M:
    """A copy of `linear` that computes `bn(linear(x))`."""
    return fuse_conv_bn_eval(linear, bn)
