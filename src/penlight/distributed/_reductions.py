"""The collectives that combine the ranks' values."""

from __future__ import annotations

from collections.abc import Sequence

import penlight
from penlight import Tensor
from penlight._core import dtypes
from penlight.distributed._groups import Group, ProcessGroup, member_of
from penlight.distributed._operands import (
    cut,
    fits,
    flatten,
    one_per_rank,
    outline,
    readable,
    require_alike,
    require_one_dtype,
    store,
    writable,
)  # fmt: skip
from penlight.distributed._types import ReduceOp
from penlight.distributed._work import Steps, Work

_BITWISE = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
_EXTREMES = (ReduceOp.MIN, ReduceOp.MAX)


class _Arithmetic:
    """A reduction of one dtype, in terms of the numbers and the operations that MPI has."""

    def __init__(self, name: str, op: ReduceOp, dtype: dtypes.dtype) -> None:
        if not isinstance(op, ReduceOp):
            raise TypeError(f"{name} needs a ReduceOp as op, but got {op!r}")
        if dtype.is_complex and op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise ValueError(f"{name} reduces complex numbers by SUM and AVG only, not by {op.name}")
        is_inexact = dtype.is_floating_point or dtype.is_complex
        if op in (_BITWISE if is_inexact else (ReduceOp.AVG,)):
            raise RuntimeError(f"{name} cannot reduce {dtype} by {op.name}")
        self.op, self.dtype = op, dtype
        self.mpi_op = {"AVG": "SUM", "PRODUCT": "PROD"}.get(op.name, op.name)
        if dtype is dtypes.bool:
            self.mpi_op = {"SUM": "BOR", "MAX": "BOR", "PROD": "BAND", "MIN": "BAND"}.get(
                self.mpi_op, op.name
            )
        # MPI's comparisons keep or drop a NaN by rank, so each value travels with a flag for it.
        self.flags_nans = dtype.is_floating_point and op in _EXTREMES
        self.width = 2 if self.flags_nans or dtype.is_complex else 1

    def encode(self, flat: Tensor) -> Tensor:
        if self.dtype is dtypes.bool:
            return flat.view(dtypes.uint8)
        if self.dtype.is_complex:
            return penlight.view_as_real(flat).view(-1)
        numbers = flat.float() if self.dtype in dtypes.HALVES else flat
        if not self.flags_nans:
            return numbers
        flags = numbers.isnan().to(numbers.dtype) * (1 if self.op is ReduceOp.MAX else -1)
        return penlight.stack([numbers, flags], 1).view(-1)

    def decode(self, numbers: Tensor, ranks: int) -> Tensor:
        if self.op is ReduceOp.AVG:
            numbers.div_(ranks)
        if self.dtype is dtypes.bool:
            return numbers.view(dtypes.bool)
        if self.dtype.is_complex:
            return penlight.view_as_complex(numbers.view(len(numbers) // 2, 2))
        return numbers[::2].masked_fill(numbers[1::2] != 0, float("nan")) if self.flags_nans else numbers


def reduction(
    name: str, group: ProcessGroup, tensor: Tensor, op: ReduceOp, root: int | None
) -> Steps[list[Tensor]]:
    """The steps of `reduce`, or without a root those of `all_reduce`."""
    arithmetic = _Arithmetic(name, op, tensor.dtype)
    title = f"{name} by {op.name}" + ("" if root is None else f" to rank {group._ranks[root]}")

    def steps() -> Steps[list[Tensor]]:
        require_alike(name, group, (yield from group._channel.share(title, outline(tensor))))
        numbers = arithmetic.encode(flatten(tensor))
        yield from group._channel.reduce(numbers, arithmetic.mpi_op, root)
        if root in (None, group.rank()):
            store(tensor, arithmetic.decode(numbers, group.size()))
        return [tensor]

    return steps()


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replaces `tensor` on every rank by the combination of all of them."""
    name = "all_reduce"
    if not (members := member_of(group, name)):
        return None
    return members._run(name, reduction(name, members, writable(name, tensor), op, None), async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """As `all_reduce`, but only the tensor of rank `dst` changes."""
    name = "reduce"
    if not (members := member_of(group, name)):
        return None
    root = members._peer("dst", dst, group_dst)
    tensor = (writable if root == members.rank() else readable)(name, tensor)
    return members._run(name, reduction(name, members, tensor, op, root), async_op)


def _reduce_scatter(
    group: ProcessGroup, output: Tensor, parts: Sequence[Tensor], op: ReduceOp, async_op: bool
) -> Work | None:
    name = "reduce_scatter"
    arithmetic = _Arithmetic(name, op, output.dtype)
    if not fits(outline(output), outline(parts[group.rank()])):
        raise RuntimeError(
            f"{name}: the output has shape {tuple(output.shape)}, but this rank's part of the input has "
            f"{tuple(parts[group.rank()].shape)}"
        )

    def steps() -> Steps[list[Tensor]]:
        notes = yield from group._channel.share(f"{name} by {op.name}", list(map(outline, parts)))
        for outlines in zip(*notes):
            require_alike(name, group, outlines)
        numbers = arithmetic.encode(penlight.cat(list(map(flatten, parts))))
        counts = [part.numel() * arithmetic.width for part in parts]
        numbers = yield from group._channel.reduce_scatter(numbers, arithmetic.mpi_op, counts)
        store(output, arithmetic.decode(numbers, group.size()))
        return [output]

    return group._run(name, steps(), async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Gives rank `i` the combination of every rank's `input_list[i]`."""
    name = "reduce_scatter"
    if not (members := member_of(group, name)):
        return None
    output = writable(name, output)
    parts = [readable(name, part) for part in one_per_rank(name, input_list, members)]
    require_one_dtype(name, [output, *parts])
    return _reduce_scatter(members, output, parts, op, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """`reduce_scatter` of equal parts of `input`, along its first dimension."""
    name = "reduce_scatter_tensor"
    if not (members := member_of(group, name)):
        return None
    output = writable(name, output)
    return _reduce_scatter(
        members, output, cut(name, readable(name, input), output, members.size()), op, async_op
    )


reduce_scatter_single = reduce_scatter_tensor
