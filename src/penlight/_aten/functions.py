"""The function behind each ATen name. Most are the op that users know by that name; the others are here."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, Number
from penlight._dispatch.registry import EXPORTS

_torch, _functional = EXPORTS["torch"], EXPORTS["functional"]
_REDUCTIONS = ("none", "mean", "sum")
# In nn.functional, with ATen's parameters.
_FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d gelu glu hardsigmoid hardswish
    hardtanh hardtanh_ leaky_relu leaky_relu_ linear mish one_hot pad relu6 scaled_dot_product_attention silu
    softplus softshrink
"""
# The public function of this name takes other parameters than ATen's.
_UNLIKE = """
    align_tensors atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors cartesian_prod cdist
    chain_matmul gradient istft lu meshgrid norm range set_ stft tensordot to unique_consecutive
"""
_OWN: dict[str, Callable[..., Any]] = {}


def _aten(function: Callable[..., Any]) -> None:
    _OWN[function.__name__] = function


def function_for(name: str) -> Callable[..., Any] | None:
    if name in _OWN or name in _UNLIKE.split():
        return _OWN.get(name)
    if name in _FUNCTIONAL.split():
        return _functional[name]
    family, _, member = name.partition("_")
    if family in ("linalg", "special", "fft"):
        return EXPORTS[family].get(member)
    return _torch.get(name) or EXPORTS["Tensor"].get(name)


@_aten
def alias(input: Tensor) -> Tensor:
    return input[...]


@_aten
def slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    input.size(dim)  # which checks the dimension
    return input[(builtins.slice(None),) * (dim % input.ndim) + (builtins.slice(start, end, step),)]


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(builtins.slice(None) if each is None else each for each in indices)


@_aten
def index(input: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return input[_subscript(indices)]


@_aten
def _unsafe_view(input: Tensor, size: Ints) -> Tensor:
    return input.view(size)


@_aten
def _to_copy(input: Tensor, *, pin_memory: bool | None = None, **options: Any) -> Tensor:
    if "layout" in options:
        raise NotImplementedError(f"a tensor cannot be given the layout {options['layout']}")
    copied = input.to(copy=True, **options)
    return copied.pin_memory() if pin_memory else copied


@_aten
def copy(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    return input.clone().copy_(src)


@_aten
def _local_scalar_dense(input: Tensor) -> Number:
    return input.item()


@_aten
def _softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return input.softmax(dim, dtypes.float32 if half_to_float else None)


@_aten
def _log_softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return input.log_softmax(dim, dtypes.float32 if half_to_float else None)


@_aten
def _softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    return (output * (grad - (grad * output).sum(dim, True))).to(input_dtype)


@_aten
def _log_softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    return (grad - output.exp() * grad.sum(dim, True)).to(input_dtype)


@_aten
def threshold_backward(grad: Tensor, input: Tensor, threshold: Number) -> Tensor:
    return grad.masked_fill(input <= threshold, 0)


@_aten
def sigmoid_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (output * (1 - output)).conj()


@_aten
def tanh_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output * output).conj()


@_aten
def elu(input: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scale * input.where(input > 0, _functional["elu"](input * input_scale, alpha))


@_aten
def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return _functional["embedding"](indices, weight, padding, None, 2.0, scale_grad_by_freq, sparse)


@_aten
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Ints | None = None) -> Tensor:
    """The path only orders the contractions."""
    return _torch["einsum"](equation, *tensors)


@_aten
def mse_loss(input: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return _functional["mse_loss"](input, target, reduction=_REDUCTIONS[reduction])


@_aten
def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
) -> Any:
    pool = _functional["max_pool2d_with_indices"]
    return pool(input, kernel_size, stride or kernel_size, padding, dilation, ceil_mode=ceil_mode)


@_aten
def _adaptive_avg_pool2d(input: Tensor, output_size: Ints) -> Tensor:
    return _functional["adaptive_avg_pool2d"](input, output_size)


@_aten
def _adaptive_avg_pool3d(input: Tensor, output_size: Ints) -> Tensor:
    return _functional["adaptive_avg_pool3d"](input, output_size)
