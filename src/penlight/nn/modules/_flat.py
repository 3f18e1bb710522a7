"""Packs parameters into one storage."""

from __future__ import annotations

from collections import Counter

import penlight
from penlight import _C, Tensor


def is_flat(tensors: list[Tensor]) -> bool:
    """Whether the tensors lie in one storage, anywhere in it."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    return all(storage is storages[0] for storage in storages)


def has_other_holders(tensors: list[Tensor]) -> bool:
    """Whether anything else, such as a state dict or a NumPy array, shows memory of these tensors."""
    distinct = list(dict.fromkeys(tensors))
    holders = [_C.memory_holders(tensor) for tensor in distinct]  # before the next line makes more
    storages = [tensor.untyped_storage() for tensor in distinct]
    own = Counter(map(id, storages))
    return any(count > own[id(storage)] for count, storage in zip(holders, storages))


def flatten(tensors: list[Tensor]) -> None:
    """Moves the values into one new storage, unless they lie in one already. Autograd sees no write.

    Shared tensors stay where they are, or other processes would lose sight of them.
    """
    if is_flat(tensors):
        return
    first = tensors[0]
    if any(
        (each.dtype, each.device) != (first.dtype, first.device) or each.is_meta or each.is_shared()
        for each in tensors
    ):
        return
    with penlight.inference_mode(first.is_inference()), penlight.no_grad():
        groups = _overlapping_groups(tensors)
        pieces = [_piece(group) for group in groups]
        flat, start = penlight.cat(pieces), 0
        for group, piece in zip(groups, pieces):
            if len(group) == 1:
                group[0].data = flat[start : start + len(piece)].view(group[0].shape)
            else:
                shift = start - piece.storage_offset()
                for member in group:
                    member.data = flat.as_strided(
                        member.shape, member.stride(), member.storage_offset() + shift
                    )
            start += len(piece)


def _end(tensor: Tensor) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.storage_offset() + (reach + 1 if tensor.numel() else 0)


def _overlap(one: Tensor, other: Tensor) -> bool:
    return is_flat([one, other]) and one.storage_offset() < _end(other) and other.storage_offset() < _end(one)


def _overlapping_groups(tensors: list[Tensor]) -> list[list[Tensor]]:
    """The distinct tensors in order, with those that are views of the same memory put together."""
    groups: list[list[Tensor]] = []
    for tensor in dict.fromkeys(tensors):
        joined = [tensor]
        for at in reversed(range(len(groups))):
            if any(_overlap(tensor, member) for member in groups[at]):
                joined += groups.pop(at)
        groups.append(joined)
    return groups


def _piece(group: list[Tensor]) -> Tensor:
    """What to copy: a lone tensor's elements, or all the memory under several, to keep them tied."""
    if len(group) == 1:
        return group[0].reshape(-1)
    start = min(member.storage_offset() for member in group)
    return group[0].as_strided((max(map(_end, group)) - start,), (1,), start)
