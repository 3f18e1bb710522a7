"""ATen's forms of the normalising layers, and their gradients from the statistics that those return."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from penlight._aten.functions.own import OWN, functional, own, torch
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.rules import widened

_batch_norm = torch["native_batch_norm"]
own("_native_batch_norm_legit")(_batch_norm)
Mask = Sequence[bool]


@own("_native_batch_norm_legit.no_stats _native_batch_norm_legit.no_stats_out")
def _(input: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any) -> Any:
    return _batch_norm(input, weight, bias, None, None, *options)


@own()
def _native_batch_norm_legit_no_training(*args: Any) -> Any:
    return _batch_norm(*args[:5], False, *args[5:])


@own()
def _native_batch_norm_legit_functional(*args: Any) -> Any:
    running = [each.clone() for each in args[3:5]]
    return *_batch_norm(*args[:3], *running, *args[5:]), *running


def _reserve(input: Tensor) -> Tensor:
    """The place of cuDNN's workspace among the results."""
    return input.new_empty(0, dtype=dtypes.uint8)


@own()
def _batch_norm_with_update(*args: Any) -> Any:
    return *_batch_norm(*args[:5], True, *args[5:]), _reserve(args[0])


@own()
def _batch_norm_no_update(*args: Any) -> Any:
    return *_native_batch_norm_legit_no_training(*args), _reserve(args[0])


def _without_last(name: str, *args: Any) -> Tensor:
    """The last argument says whether cuDNN may run the op."""
    return functional[name](*args[:-1])


OWN |= {name: partial(_without_last, name) for name in ("group_norm", "layer_norm")}


@own()
def instance_norm(input: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *options: Any) -> Tensor:
    return _without_last("instance_norm", input, mean, var, weight, bias, *options)


@own()
def _weight_norm_interface(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """With a `dim` of -1, the norm is of the whole tensor."""
    squares = widened(v).square()
    if dim == -1:
        norms = squares.sum().sqrt()
    else:
        v.size(dim)  # which checks the dimension
        others = [each for each in range(v.ndim) if each != dim % v.ndim]
        norms = (squares.sum(others, True) if others else squares).sqrt()
    return (v * (g / norms)).to(v.dtype), norms.detach()


@own()
def _weight_norm(v: Tensor, g: Tensor, dim: int) -> Tensor:
    return _weight_norm_interface(v, g, dim)[0]


def _gradients(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    dims: Ints | None,
    shape: Ints,
) -> list[Tensor]:
    """For `(input - mean) * scale * weight + bias`, whose parameters have `shape`.

    The statistics were taken over `dims`, or are constants if that is None.
    """
    grad, normal = widened(grad), (widened(input) - mean) * scale
    pull = grad if weight is None else grad * weight.reshape(shape)
    if dims is not None:
        pull = pull - pull.mean(dims, True) - normal * (pull * normal).mean(dims, True)
    kind = (input if weight is None else weight).dtype
    return [
        (pull * scale).to(input.dtype),
        *(each.sum_to_size(shape).to(kind) for each in (grad * normal, grad)),
    ]


def _chosen(found: list[Tensor], shapes: Sequence[Ints], mask: Mask) -> tuple[Tensor | None, ...]:
    return tuple(each.reshape(shape) if wanted else None for each, shape, wanted in zip(found, shapes, mask))


@own()
def native_layer_norm_backward(
    grad: Tensor, input: Tensor, shape: Ints, mean: Tensor, rstd: Tensor, weight: Any, bias: Any, mask: Mask
) -> Any:
    kept = (*input.shape[: -len(shape)], *[1] * len(shape))
    dims = tuple(range(-len(shape), 0))
    found = _gradients(grad, input, mean.reshape(kept), rstd.reshape(kept), weight, dims, shape)
    return _chosen(found, (input.shape, shape, shape), mask)


@own()
def native_group_norm_backward(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Any,
    N: int,
    C: int,
    HxW: int,
    group: int,
    mask: Mask,
) -> Any:
    grad, grouped = (each.reshape(N, group, C // group, HxW) for each in (grad, input))
    mean, rstd = (each.reshape(N, group, 1, 1) for each in (mean, rstd))
    found = _gradients(grad, grouped, mean, rstd, weight, (2, 3), (group, C // group, 1))
    return _chosen(found, (input.shape, (C,), (C,)), mask)


@own()
def native_batch_norm_backward(
    grad: Tensor,
    input: Tensor,
    weight: Any,
    running_mean: Any,
    running_var: Any,
    mean: Any,
    scale: Any,
    train: bool,
    eps: float,
    mask: Mask,
) -> Any:
    if any(each is None for each in ((mean, scale) if train else (running_mean, running_var))):
        raise RuntimeError(f"batch norm's gradient needs the {'saved' if train else 'running'} statistics")
    if not train:
        mean, scale = running_mean, (widened(running_var) + eps).rsqrt()
    shape = (input.size(1), *[1] * (input.ndim - 2))
    dims = (0, *range(2, input.ndim)) if train else None
    found = _gradients(grad, input, mean.reshape(shape), scale.reshape(shape), weight, dims, shape)
    return _chosen(found, (input.shape, shape[:1], shape[:1]), mask)
