"""Collectives that return new tensors, and pass gradients back. Every rank must take part in backward too.

Each is linear, so its derivative is another of them: its transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from penlight import distributed as dist
from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format
from penlight.autograd import Function
from penlight.distributed._groups import Group, resolve
from penlight.distributed._types import ReduceOp

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "all_to_all_single", "broadcast", "gather", "reduce",
    "reduce_scatter", "scatter",
]  # fmt: skip


class _Collective(Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], transpose: Callable[..., Any], *tensors: Tensor) -> Any:
        ctx.transpose = transpose
        return run()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        found = ctx.transpose(*gradients)
        return None, None, *(found if isinstance(found, tuple) else (found,))


def _filled(result: Any, collective: Callable[..., Any], *args: Any) -> Any:
    collective(result, *args)
    return tuple(result) if isinstance(result, list) else result


def _own(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=contiguous_format)


def _zeros(tensor: Tensor, count: int) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for _ in range(count)]


def _scaled(gradient: Tensor, op: ReduceOp, group: Group) -> Tensor:
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"only SUM and AVG pass gradients across ranks, not {op.name}")
    return gradient / dist.get_world_size(group) if op is ReduceOp.AVG else gradient


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The ranks' tensors combined."""
    return _Collective.apply(
        lambda: _filled(_own(tensor), dist.all_reduce, op, group),
        lambda gradient: all_reduce(_scaled(gradient, op, group), group=group),
        tensor,
    )


def _only_at(rank: int, gradient: Tensor) -> Tensor:
    """Zeros on the other ranks, with a history, so that all take part in a second backward pass."""
    return gradient if dist.get_rank() == rank else gradient.masked_fill(gradient.new_ones(()).bool(), 0)


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Tensor:
    """The tensor of rank `src`."""
    return _Collective.apply(
        lambda: _filled(_own(tensor), dist.broadcast, src, group),
        lambda gradient: _only_at(src, reduce(gradient, src, group=group)),
        tensor,
    )


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """On rank `dst`, the ranks' tensors combined. What the others get passes no gradient."""
    return _Collective.apply(
        lambda: _filled(_own(tensor), dist.reduce, dst, op, group),
        lambda gradient: broadcast(_scaled(gradient, op, group), dst, group),
        tensor,
    )


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Every rank's tensor."""
    return _Collective.apply(
        lambda: _filled(_zeros(tensor, resolve(group).size()), dist.all_gather, tensor, group),
        lambda *gradients: reduce_scatter(_zeros(gradients[0], 1)[0], gradients, group=group),
        tensor,
    )


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None
) -> Tensor:
    """The ranks' tensors for this rank, combined into `output`."""
    return _Collective.apply(
        lambda: _filled(output, dist.reduce_scatter, list(input_list), op, group).detach(),
        lambda gradient: all_gather(_scaled(gradient, op, group), group),
        *input_list,
    )


def gather(tensor: Tensor, dst: int = 0, group: Group = None) -> tuple[Tensor, ...]:
    """On rank `dst`, every rank's tensor. The others get zeros."""

    def run() -> tuple[Tensor, ...]:
        parts = _zeros(tensor, resolve(group).size())
        dist.gather(tensor, parts if dist.get_rank() == dst else None, dst, group)
        return tuple(parts)

    return _Collective.apply(run, lambda *gradients: scatter(gradients, dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Group = None) -> Tensor:
    """This rank's among the tensors of rank `src`. Every rank passes tensors of their shape."""
    given = list(tensors) if dist.get_rank() == src else None
    return _Collective.apply(
        lambda: _filled(_zeros(tensors[0], 1)[0], dist.scatter, given, src, group),
        lambda gradient: gather(gradient, src, group),
        *tensors,
    )


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Group = None
) -> tuple[Tensor, ...]:
    """What each rank has for this one, written to `output_tensor_list`."""
    shapes, outputs = (
        [each.shape for each in input_tensor_list],
        [each.detach() for each in output_tensor_list],
    )
    return _Collective.apply(
        lambda: _filled(outputs, dist.all_to_all, list(input_tensor_list), group),
        lambda *gradients: all_to_all(list(map(gradients[0].new_empty, shapes)), gradients, group),
        *input_tensor_list,
    )


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
) -> Tensor:
    """`all_to_all` of the rows of one tensor."""
    shape, sizes = input.shape, (output_split_sizes, input_split_sizes)
    return _Collective.apply(
        lambda: _filled(output.detach(), dist.all_to_all_single, input, *sizes, group),
        lambda gradient: all_to_all_single(gradient.new_empty(shape), gradient, *sizes[::-1], group),
        input,
    )
