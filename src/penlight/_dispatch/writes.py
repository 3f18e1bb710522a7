"""Stores a finished result, for the in-place and `out=` calls that no kernel writes directly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core.dtypes import int64
from penlight._core.tensor import Tensor
from penlight._dispatch.rules import can_cast


def _check_cast(result: Tensor, target: Tensor) -> None:
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} cannot be stored in a tensor of {target.dtype}")
    if result.device is not target.device:
        raise RuntimeError(f"a result on {result.device} cannot be stored in a tensor on {target.device}")


def store_in_place(target: Tensor, result: Tensor, name: str) -> Tensor:
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}_: the result has shape {tuple(result.shape)}, which does not fit the tensor of shape "
            f"{tuple(target.shape)} that it is to replace; use {name}()"
        )
    _check_cast(result, target)
    return target.copy_(result)


def _keeps_shape(result: Tensor, target: Tensor) -> bool:
    """Resizing lays elements out afresh, which would take a strided target over its neighbours."""
    if result.shape == target.shape:
        return True
    if not target.numel() or target._is_dense():
        return False
    if result.numel() != target.numel():
        raise RuntimeError(
            f"out= is a strided view of shape {tuple(target.shape)}, and a result of {tuple(result.shape)} "
            "would overwrite elements beside it; pass an empty tensor or one of the right shape"
        )
    return True


def _resize_for(result: Tensor, target: Tensor) -> None:
    if target.numel():
        import warnings

        shapes = f"from {tuple(target.shape)} to {tuple(result.shape)}"
        warnings.warn(
            f"out= is resized {shapes}; pass an empty tensor or one of the right shape", stacklevel=3
        )
    target.resize_(result.shape)


def store_in_out(out: Any, result: Any) -> Any:
    single = isinstance(result, Tensor)
    results, targets = ((result,), (out,)) if single else (result, out)
    fits = isinstance(results, tuple) and isinstance(targets, tuple | list) and len(targets) == len(results)
    if not fits or not all(isinstance(value, Tensor) for value in (*targets, *results)):
        raise TypeError("out= needs one tensor for each tensor that the op returns")
    for value, target in zip(results, targets):
        _check_cast(value, target)
        if not single and value.dtype is int64 and target.dtype is not int64:
            raise RuntimeError(f"out= needs an int64 tensor for an int64 result, not one of {target.dtype}")
    # A result can be a view of an input, and so of one of the targets.
    results = [value.clone() if value._base is not None else value for value in results]
    for value, target in [pair for pair in zip(results, targets) if not _keeps_shape(*pair)]:
        _resize_for(value, target)
    for value, target in zip(results, targets):
        target.copy_(value if value.shape == target.shape else value.reshape(target.shape))
    return out if single else getattr(result, "_make", tuple)(targets)


def call_open_op(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool
) -> Any:
    """Gives an op with `*args` or `**kwargs` its other forms."""
    if in_place:
        target, *rest = args
        source = target.clone() if _C.is_grad_enabled() else target
        return store_in_place(target, function(source, *rest, **kwargs), function.__name__)
    out = kwargs.pop("out", None)
    result = function(*args, **kwargs)
    if out is None:
        return result
    if _C.is_grad_enabled() and any(
        part.requires_grad for part in (result if isinstance(result, tuple) else (result,))
    ):
        raise RuntimeError(f"{function.__name__}(): out= records no gradients, but an argument requires them")
    return store_in_out(out, result)
