"""Autocast's layer of the interpreter stack. The core comes here only for an op that has a policy."""

from __future__ import annotations

import _thread
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import bfloat16, float16, float32, float64
from penlight._core.pytree import leaves_of, map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.facts import AUTOCAST_BITS
from penlight._dispatch.registry import Op
from penlight._dispatch.writes import call_open_op

DEFAULT_DTYPES = {"cpu": bfloat16, "cuda": float16, "mps": float16, "xpu": float16, "xla": bfloat16}


class _Settings(_thread._local):
    def __init__(self) -> None:
        self.dtypes = dict(DEFAULT_DTYPES)
        self.enabled_elsewhere: dict[str, bool] = {}
        self.caches, self.depth = True, 0
        self.cache: dict[tuple[Any, ...], tuple[Tensor, Tensor, Any, Tensor]] = {}  # see `_cast`


settings = _Settings()


def is_eligible(tensor: Tensor, kind: str) -> bool:
    """Whether autocast for a `kind` of device may change the tensor's type."""
    return tensor.is_floating_point() and tensor.dtype is not float64 and tensor.device.type == kind


def _cast(tensor: Tensor, dtype: dtypes.dtype, kind: str) -> Tensor:
    if tensor.dtype is dtype or not is_eligible(tensor, kind):
        return tensor
    is_weight = tensor.requires_grad and tensor.is_leaf and tensor._base is None
    if not (is_weight and settings.caches and settings.depth) or (writes := _C.memory_writes(tensor)) < 0:
        return tensor.to(dtype)
    key = id(tensor), dtype, _C.is_grad_enabled(), _C.is_inference_mode_enabled()
    # An entry holds the weight, so that its id is not reused, and an alias, to notice a new `.data`.
    entry, stamp = settings.cache.get(key), (tensor._version, writes)
    if entry is None or entry[2] != stamp or not tensor.is_set_to(entry[1]):
        entry = settings.cache[key] = tensor, tensor.detach(), stamp, tensor.to(dtype)
    return entry[3]


def _eligible_types(values: Any, kind: str) -> set[dtypes.dtype]:
    return {tensor.dtype for tensor in leaves_of(Tensor, values) if is_eligible(tensor, kind)}


def _cast_all(op: Op, policy: str, kind: str, args: tuple[Any, ...], kwargs: Any) -> Any:
    if policy == "refused":
        if any(tensor.device.type == kind for tensor in leaves_of(Tensor, args)):
            raise RuntimeError(f"{op.__name__} can overflow under autocast; use its form with logits")
        return args, kwargs
    dtype = settings.dtypes[kind] if policy == "lower" else float32
    if policy in ("widest", "state"):
        found = _eligible_types(args[:2] if policy == "state" else (args, kwargs), kind)
        dtype = found.pop() if len(found) == 1 else float32
    return map_leaves(Tensor, lambda tensor: _cast(tensor, dtype, kind), (args, kwargs))


def _has_out(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> bool:
    if kwargs is not None:
        return kwargs.get("out") is not None
    return "out" in op.parameters and args[op.parameters.index("out")] is not None


def call_cast(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any] | None, devices: int) -> Any:
    """Runs the op under its policies for `devices`. Autocast is off by now.

    `args` has a value for each parameter. Only an op with `*args` has `kwargs`, and gets both as they came.
    """
    for_parts = 0
    for kind, policy in () if _has_out(op, args, kwargs) else op.facts.autocast.items():
        if devices & AUTOCAST_BITS[kind]:
            policy = policy if isinstance(policy, str) else policy(kind, *args)
            if policy == "parts":
                for_parts |= AUTOCAST_BITS[kind]
            elif policy:
                args, kwargs = _cast_all(op, policy, kind, args, kwargs)
    _C.set_autocast(for_parts)  # the core restores it
    if kwargs is not None:
        return call_open_op(op.definition, args, kwargs, False)
    return (_C.call_definition if for_parts else _C.evaluate)(op, args)
