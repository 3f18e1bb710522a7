"""The tensors that operations read and write: checking them, comparing them across ranks, flattening them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.tensor import Tensor
from penlight.distributed._groups import ProcessGroup
from penlight.distributed._types import DistBackendError

Outline: TypeAlias = tuple[str, tuple[int, ...]]  # dtype and shape


def readable(name: str, tensor: Any) -> Tensor:
    """The tensor without its history, which communication is no part of."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} needs a tensor, but got {type(tensor).__name__}")
    if tensor.is_meta:
        raise RuntimeError(f"{name} moves data, and a meta tensor has none")
    if tensor.is_cuda:
        raise RuntimeError(f"{name} moves tensors of the CPU only, but got one on {tensor.device}")
    return tensor.detach()


def writable(name: str, tensor: Any) -> Tensor:
    tensor = readable(name, tensor)
    if tensor._overlaps_itself():
        raise RuntimeError(f"{name} cannot write to a tensor whose elements share memory; clone() it first")
    return tensor


def one_per_rank(name: str, tensors: Any, group: ProcessGroup) -> Sequence[Any]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name} needs a list of tensors, but got {type(tensors).__name__}")
    if len(tensors) != group.size():
        raise RuntimeError(f"{name} needs a tensor for each of {group.size()} ranks, but got {len(tensors)}")
    return tensors


def require_one_dtype(name: str, tensors: Sequence[Tensor], error: type[Exception] = ValueError) -> None:
    if len(dtypes := {repr(tensor.dtype) for tensor in tensors}) > 1:
        raise error(f"{name} needs tensors of one dtype, but got {' and '.join(sorted(dtypes))}")


def cut(name: str, whole: Tensor, part: Tensor, count: int) -> Sequence[Tensor]:
    """Views of `whole`, which is `count` tensors like `part`, stacked or joined along the first dimension."""
    require_one_dtype(name, [whole, part], RuntimeError)
    if whole.numel() != count * part.numel() or (whole.ndim and len(whole) % count):
        raise RuntimeError(
            f"{name}: shape {tuple(whole.shape)} is not {count} of shape {tuple(part.shape)}, "
            "stacked or joined along the first dimension"
        )
    return whole.split([len(whole) // count] * count) if whole.ndim else [whole]


def outline(tensor: Tensor) -> Outline:
    return repr(tensor.dtype), tuple(tensor.shape)


def fits(first: Outline, second: Outline) -> bool:
    """Shapes may differ in sizes of 1, and a flat tensor can stand for any with as many elements."""
    if first[0] != second[0] or prod(first[1]) != prod(second[1]):
        return False
    one, other = ([size for size in shape if size != 1] for _, shape in (first, second))
    return one == other or min(len(one), len(other)) < 2 or 0 in one


def require_fit(name: str, ranks: tuple[int, int], first: Outline, second: Outline) -> None:
    if not fits(first, second):
        raise DistBackendError(
            f"{name}: rank {ranks[0]} has a tensor of {first[0]} and shape {first[1]} where rank {ranks[1]} "
            f"has one of {second[0]} and shape {second[1]}"
        )


def require_alike(name: str, group: ProcessGroup, outlines: Sequence[Outline]) -> None:
    """The tensors, one from each rank, must fit the one with most dimensions."""
    model = max(range(len(outlines)), key=lambda at: sum(size != 1 for size in outlines[at][1]))
    for rank, other in zip(group._ranks, outlines):
        require_fit(name, (group._ranks[model], rank), outlines[model], other)


def flatten(tensor: Tensor) -> Tensor:
    """The elements in logical order, in contiguous memory: the tensor's own, if it is laid out so."""
    return tensor.resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))


def store(target: Tensor, flat: Tensor) -> None:
    if _C.same_storage(target, flat):  # MPI has written to it already
        _C.mark_written(target)
    else:
        target.copy_(flat.view(target.shape))
