"""`fuse_modules`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from penlight import nn
from penlight.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

_NORMS: dict[type, type] = {
    nn.Linear: nn.BatchNorm1d,
    **{getattr(nn, f"Conv{n}d"): getattr(nn, f"BatchNorm{n}d") for n in "123"},
    **{getattr(nn, f"ConvTranspose{n}d"): getattr(nn, f"BatchNorm{n}d") for n in "123"},
}


def _fused(layers: list[Any]) -> nn.Module:
    first, *rest = layers
    if rest and type(rest[0]) is _NORMS.get(type(first)):
        norm = rest.pop(0)
        if isinstance(first, nn.Linear):
            first = fuse_linear_bn_eval(first, norm)
        else:
            first = fuse_conv_bn_eval(first, norm, first.transposed)
    is_known = type(first) in (*_NORMS, nn.BatchNorm2d, nn.BatchNorm3d) and len(layers) > 1
    if not is_known or [type(each) for each in rest] not in ([], [nn.ReLU]):
        raise AssertionError(f"these layers cannot be fused: {[type(each).__name__ for each in layers]}")
    return nn.Sequential(first, *rest).train(first.training) if rest else first


def fuse_modules(model: nn.Module, modules_to_fuse: Sequence[Any], inplace: bool = False) -> nn.Module:
    """Folds BatchNorm into the layer before it, and groups a ReLU with them, for each list of names.

    The first name then holds the whole, and the others an Identity.
    """
    model = model if inplace else copy.deepcopy(model)
    groups = [modules_to_fuse] if all(isinstance(each, str) for each in modules_to_fuse) else modules_to_fuse
    replacements: dict[str, nn.Module] = {}
    for names in filter(None, groups):
        layers = [model.get_submodule(name) for name in names]
        if any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers):
            raise NotImplementedError(f"fusing {names} would lose their hooks; register those afterwards")
        replacements[names[0]] = _fused(layers)
        replacements |= {name: nn.Identity().train(layers[0].training) for name in names[1:]}
    for name, layer in replacements.items():
        model.set_submodule(name, layer)
    return model
