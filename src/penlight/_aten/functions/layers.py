"""ATen's forms of activations, convolution, pooling, padding, resizing and lookup."""

from __future__ import annotations

from functools import partial
from math import floor, inf
from typing import Any

from penlight._aten.functions.own import OWN, functional, own, torch
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.writes import call_open_op
from penlight._ops.nn.activations import _exponential_unit


@own()
def _softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return input.softmax(dim, dtypes.float32 if half_to_float else None)


@own()
def _log_softmax(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return input.log_softmax(dim, dtypes.float32 if half_to_float else None)


@own()
def _safe_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """A row that is -inf throughout gives zeros."""
    is_hidden = (input == -inf).all(dim, True)
    return input.masked_fill(is_hidden, 0).softmax(dim, dtype).masked_fill(is_hidden, 0)


@own()
def elu(input: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return _exponential_unit(input, False, alpha * scale, scale, input_scale)


@own()
def elu_(input: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return _exponential_unit(input, True, alpha * scale, scale, input_scale)


@own()
def gelu_(input: Tensor, approximate: str) -> Tensor:
    return call_open_op(functional["gelu"], (input,), {"approximate": approximate}, True)


@own()
def _prelu_kernel(input: Tensor, weight: Tensor) -> Tensor:
    return input.where(input > 0, input * weight)


@own()
def log_sigmoid_forward(input: Tensor) -> tuple[Tensor, Tensor]:
    return functional["logsigmoid"](input), (-input.detach().abs()).exp()


@own()
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return input.clone(), torch["ones_like"](input, dtype=dtypes.bool)
    kept = torch["empty_like"](input, dtype=dtypes.bool).bernoulli_(1 - p)
    return input * kept * (1 / (1 - p) if p < 1 else 0.0), kept


@own()
def embedding(weight: Tensor, indices: Tensor, padding_idx: int, by_frequency: bool, sparse: bool) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return functional["embedding"](indices, weight, padding, None, 2.0, by_frequency, sparse)


@own("_embedding_bag _embedding_bag_forward_only")
def _(*args: Any) -> tuple[Tensor, ...]:
    return torch["embedding_bag"](*args[:-1], None if args[-1] < 0 else args[-1])


@own()
def _convolution(*args: Any) -> Tensor:
    """The arguments after `groups` choose among cuDNN's algorithms."""
    return torch["convolution"](*args[:9])


@own()
def _convolution_mode(input: Tensor, weight: Tensor, *args: Any) -> Tensor:
    if weight.ndim not in (3, 4, 5):
        raise RuntimeError(
            f"a convolution's weight has 3 to 5 dimensions, but its shape is {tuple(weight.shape)}"
        )
    return functional[f"conv{weight.ndim - 2}d"](input, weight, *args)


def _max_pool(name: str, input: Tensor, kernel: Ints, stride: Ints, *args: Any) -> Any:
    return functional[name](input, kernel, stride or kernel, *args)


def _padded(mode: str, rank: int, input: Tensor, padding: Any) -> Tensor:
    padding = [padding] * 2 * rank if isinstance(padding, int) else padding
    if len(padding) != 2 * rank:
        raise RuntimeError(f"padding {rank} dimensions takes {2 * rank} numbers, not {padding}")
    return functional["pad"](input, padding, mode)


for _rank in (1, 2, 3):
    OWN[f"max_pool{_rank}d_with_indices"] = partial(_max_pool, f"max_pool{_rank}d_with_indices")
    OWN[f"adaptive_max_pool{_rank}d"] = functional[f"adaptive_max_pool{_rank}d_with_indices"]
    OWN[f"reflection_pad{_rank}d"] = partial(_padded, "reflect", _rank)
    OWN[f"replication_pad{_rank}d"] = partial(_padded, "replicate", _rank)


def _resizing(name: str, mode: str, rank: int) -> None:
    """Enters `vec`, which takes a size or factors, and the overloads that take both."""

    def resize(input: Tensor, size: Any, *rest: Any) -> Tensor:
        *corners, factors = rest
        if input.ndim != rank + 2 or (size is None) == (factors is None):
            raise RuntimeError(
                f"{name} needs an input of {rank + 2} dimensions, and either a size or factors"
            )
        return functional["interpolate"](input, size, factors, mode, *corners, antialias=name.endswith("_aa"))

    def resize_to(input: Tensor, size: Any, *rest: Any) -> Tensor:
        corners, factors = (
            rest[:-rank],
            [factor if factor and factor > 0 else None for factor in rest[-rank:]],
        )
        size = [size] * rank if isinstance(size, int) else list(size)
        if any(corners) or not any(factors):
            return resize(input, size, *corners, None)
        if size != [factor and floor(old * factor) for old, factor in zip(input.shape[2:], factors)]:
            raise NotImplementedError(
                f"{name}: the factors {factors} do not take {tuple(input.shape[2:])} to {size}"
            )
        return resize(input, None, *corners, factors)

    OWN[f"{name}.vec"], OWN[name] = resize, resize_to
    RESIZING.append(name)


RESIZING: list[str] = []
for _rank, _mode in enumerate(("linear", "bilinear", "trilinear"), 1):
    _resizing(f"upsample_{_mode}{_rank}d", _mode, _rank)
    _resizing(f"upsample_nearest{_rank}d", "nearest", _rank)
    _resizing(f"_upsample_nearest_exact{_rank}d", "nearest-exact", _rank)
_resizing("upsample_bicubic2d", "bicubic", 2)
for _mode in ("bilinear", "bicubic", "lanczos"):
    _resizing(f"_upsample_{_mode}2d_aa", _mode, 2)
