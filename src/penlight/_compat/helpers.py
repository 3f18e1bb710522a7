"""Small top-level functions that libraries call for the sake of PyTorch's tracers, in their eager meaning."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import penlight
from penlight._core.tensor import Tensor
from penlight._core.value_types import DeviceLike, is_expected
from penlight._dispatch.overrides import handle_torch_function, is_tensor_like

StorageBase = penlight.UntypedStorage
Message = Callable[[], str] | None


def _assert(condition: Any, message: str) -> Any:
    if not isinstance(condition, Tensor | int) and is_tensor_like(condition):  # a proxy of fx
        return handle_torch_function(_assert, (condition,), condition, message)
    if not is_expected(condition):
        raise AssertionError(message)
    return None


def _check_with(error_type: type[Exception], cond: bool, message: Message) -> None:
    if not isinstance(cond, bool):
        raise TypeError(f"the condition must be True or False, but got {type(cond).__name__}")
    if not is_expected(cond):
        raise error_type("a condition that the program checks is false" if message is None else message())


def _check(cond: bool, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_is_size(i: int, message: Message = None, *, max: int | None = None) -> None:
    _check((i >= 0) & (max is None or i <= max), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Message = None) -> None:
    _check_with(error_type, cond.all().item(), message)


def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert_async(tensor: Tensor, assert_msg: str = "a tensor that must not be zero is") -> None:
    _check(tensor.bool().item(), lambda: assert_msg)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return penlight.tensor(input.shape, dtype=penlight.int64)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def _has_compatible_shallow_copy_type(input: Tensor, other: Tensor) -> bool:
    """Whether `input.data = other` is possible."""
    return (input.layout, input.is_meta, input.is_quantized) == (
        other.layout,
        other.is_meta,
        other.is_quantized,
    )


def _sample_dirichlet(input: Tensor) -> Tensor:
    return penlight.distributions.Dirichlet(input).sample()


def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 off it."""
    return input.get_device()


def get_device_module(device: DeviceLike | None = None) -> ModuleType:
    """The module, such as `cpu` or `cuda`, that answers for a kind of device."""
    kind = penlight.device(
        (penlight.accelerator.current_accelerator() or "cpu") if device is None else device
    ).type
    if kind not in ("cpu", "cuda", "mps", "xpu"):
        raise RuntimeError(f"penlight has no module for the {kind} device")
    return importlib.import_module(f"penlight.{kind}")
