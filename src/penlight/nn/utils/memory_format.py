"""Lays out the weights of convolutions alone, whose results then follow them."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import penlight

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module

M = TypeVar("M", bound="Module")


def _converted(module: M, kinds: tuple[type, ...], format: penlight.memory_format) -> M:
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.weight.data = layer.weight.detach().clone(memory_format=format)
    return module


def convert_conv2d_weight_memory_format(module: M, memory_format: penlight.memory_format) -> M:
    """Gives the weight of each `Conv2d` and `ConvTranspose2d` in `module` that format."""
    return _converted(module, (penlight.nn.Conv2d, penlight.nn.ConvTranspose2d), memory_format)


def convert_conv3d_weight_memory_format(module: M, memory_format: penlight.memory_format) -> M:
    """Gives the weight of each `Conv3d` and `ConvTranspose3d` in `module` that format."""
    return _converted(module, (penlight.nn.Conv3d, penlight.nn.ConvTranspose3d), memory_format)
