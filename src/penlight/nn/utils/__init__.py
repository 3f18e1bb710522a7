"""Tools that work on modules, their parameters and their gradients."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from penlight._names.discovery import submodule
from penlight.nn.utils.clip_grad import (
    clip_grad_norm,
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from penlight.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from penlight.nn.utils.fusion import (
    fuse_conv_bn_eval,
    fuse_conv_bn_weights,
    fuse_linear_bn_eval,
    fuse_linear_bn_weights,
)
from penlight.nn.utils.init import skip_init
from penlight.nn.utils.memory_format import (
    convert_conv2d_weight_memory_format,
    convert_conv3d_weight_memory_format,
)
from penlight.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from penlight.nn.utils.weight_norm import remove_weight_norm, weight_norm

if TYPE_CHECKING:
    from penlight.nn.utils import parametrizations, parametrize, rnn, stateless


__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "convert_conv2d_weight_memory_format",
    "convert_conv3d_weight_memory_format",
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "stateless",
    "vector_to_parameters",
    "weight_norm",
]


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
