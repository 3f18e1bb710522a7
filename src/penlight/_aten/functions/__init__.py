"""The function behind each ATen overload. Most are the op that users know by that name."""

from __future__ import annotations

from functools import partial
from typing import Any

from penlight._aten.functions import (
    attention,
    foreach,
    gradients,
    layers,
    losses,
    norms,
    products,
    segments,
    tensors,
)
from penlight._aten.functions.own import OWN, functional, torch
from penlight._aten.schema import FunctionSchema
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import EXPORTS, Function

__all__ = [
    "attention",
    "layers",
    "losses",
    "norms",
    "own_function",
    "products",
    "public_function",
    "segments",
    "tensors",
]

# In nn.functional, with ATen's parameters.
_FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d gelu glu hardsigmoid hardswish
    hardtanh leaky_relu linear mish one_hot pad relu6 scaled_dot_product_attention silu
    softplus softshrink
"""
# The public function of this name takes other parameters than ATen's.
_UNLIKE = "align_tensors gradient lu set_"
_RENAMED = {
    "_adaptive_avg_pool2d": functional["adaptive_avg_pool2d"],
    "_adaptive_avg_pool3d": functional["adaptive_avg_pool3d"],
    "_pdist_forward": functional["pdist"],
    "_unsafe_view": Tensor.view,
    "col2im": functional["fold"],
    "im2col": functional["unfold"],
    "log_sigmoid": functional["logsigmoid"],
    "native_channel_shuffle": functional["channel_shuffle"],
    "lift_fresh_copy": Tensor.clone,
    **{name: getattr(Tensor, name) for name in ("detach_", "dim", "is_contiguous")},
    **{
        f"__{prefix}{operator}__": EXPORTS["Tensor"][f"bitwise_{name}{suffix}"]
        for operator, name in zip(
            ("and", "or", "xor", "lshift", "rshift"), ("and", "or", "xor", "left_shift", "right_shift")
        )
        for prefix, suffix in (("", ""), ("i", "_"))
    },
}
# These are nn.functional's with `inplace=True`, which writes with no copy and so stays fused.
_IN_PLACE = "celu_ hardsigmoid_ hardswish_ hardtanh_ leaky_relu_ mish_ relu6_ selu_ silu_"
# Forms that only ATen has: an op that returns a new tensor, from one that works in place.
_ON_A_COPY = "cauchy exponential geometric log_normal normal_functional uniform zero"


def public_function(name: str) -> Function | None:
    """One whose defaults are the schema's, so that they are left out of the call."""
    if name in _RENAMED or name in _UNLIKE.split():
        return _RENAMED.get(name)
    if name in _FUNCTIONAL.split():
        return functional[name]
    if name in _IN_PLACE.split():
        return partial(functional[name[:-1]], inplace=True)
    if name in _ON_A_COPY.split():
        return partial(_on_a_copy, f"{name.removesuffix('_functional')}_")
    if name.startswith("_foreach_"):
        return getattr(foreach, name, None)
    family, _, member = name.partition("_")
    if family in ("linalg", "special", "fft"):
        return EXPORTS[family].get(member)
    return torch.get(name) or EXPORTS["Tensor"].get(name)


def _on_a_copy(method: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return getattr(input.clone(), method)(*args, **kwargs)


def own_function(schema: FunctionSchema) -> Function | None:
    """One that is written for ATen alone, and gets every argument."""
    name = schema.name.removeprefix("aten::")
    exact = OWN.get(f"{name}.{schema.overload_name or 'default'}")
    return exact or OWN.get(name) or gradients.derived(schema)
