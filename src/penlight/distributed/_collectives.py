"""The collectives that move tensors between ranks unchanged, and the barrier."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

import penlight
from penlight import Tensor
from penlight.distributed._groups import Group, ProcessGroup, member_of
from penlight.distributed._operands import (
    cut,
    flatten,
    one_per_rank,
    outline,
    readable,
    require_alike,
    require_fit,
    require_one_dtype,
    store,
    writable,
)  # fmt: skip
from penlight.distributed._types import seconds_of
from penlight.distributed._work import Steps, Work

ByRank: TypeAlias = dict[int, Tensor]


def barrier(
    group: Group = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Waits until every rank has called it. `device_ids` concerns only GPUs."""
    if not (members := member_of(group, "barrier")):
        return None

    def steps() -> Steps[list[Tensor]]:
        yield from members._channel.share("barrier")
        return []

    return members._run("barrier", steps(), async_op, seconds_of(timeout))


def monitored_barrier(
    group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """`barrier`. Like every operation, it names all the ranks that are missing when it times out."""
    barrier(group, timeout=timeout)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copies the `tensor` of rank `src` to that of every other rank."""
    name = "broadcast"
    if not (members := member_of(group, name)):
        return None
    root = members._peer("src", src, group_src)
    tensor = (readable if root == members.rank() else writable)(name, tensor)

    def steps() -> Steps[list[Tensor]]:
        title = f"{name} from rank {members._ranks[root]}"
        require_alike(name, members, (yield from members._channel.share(title, outline(tensor))))
        flat = flatten(tensor)
        yield from members._channel.broadcast(flat, root)
        if root != members.rank():
            store(tensor, flat)
        return [tensor]

    return members._run(name, steps(), async_op)


def _route(
    title: str,
    group: ProcessGroup,
    outgoing: ByRank,
    incoming: ByRank,
    async_op: bool,
    whole: Tensor | None = None,
) -> Work | None:
    """Sends each outgoing tensor to its rank. `whole` is the result, if the incoming ones are views of it."""
    tensors = [*outgoing.values(), *incoming.values()]
    require_one_dtype(title, tensors)
    everyone = range(group.size())

    def steps() -> Steps[list[Tensor]]:
        mine = [{peer: outline(tensor) for peer, tensor in side.items()} for side in (outgoing, incoming)]
        notes = yield from group._channel.share(title, mine)
        for sender, (sent, _) in enumerate(notes):
            for receiver, offered in sent.items():
                ranks = group._ranks[sender], group._ranks[receiver]
                require_fit(title, ranks, offered, notes[receiver][1][sender])
        pieces, starts, length = [tensors[0].new_empty(0)], {}, 0
        for tensor in outgoing.values():
            if id(tensor) not in starts:  # all_gather sends one tensor to all
                starts[id(tensor)], length = length, length + tensor.numel()
                pieces.append(flatten(tensor))
        spans = {peer: (tensor.numel(), starts[id(tensor)]) for peer, tensor in outgoing.items()}
        counts = [incoming[peer].numel() if peer in incoming else 0 for peer in everyone]
        received = yield from group._channel.all_to_all(
            penlight.cat(pieces), [spans.get(peer, (0, 0)) for peer in everyone], counts
        )
        for peer, flat in enumerate(received.split(counts)):
            if peer in incoming:
                store(incoming[peer], flat)
        return list(incoming.values()) if whole is None else [whole]

    return group._run(title, steps(), async_op)


def _sources(name: str, tensors: Sequence[Tensor], group: ProcessGroup) -> ByRank:
    return {peer: readable(name, tensor) for peer, tensor in enumerate(one_per_rank(name, tensors, group))}


def _targets(name: str, tensors: Sequence[Tensor], group: ProcessGroup) -> ByRank:
    return {peer: writable(name, tensor) for peer, tensor in enumerate(one_per_rank(name, tensors, group))}


def is_root(name: str, group: ProcessGroup, root: int, given: Sequence[object] | None) -> bool:
    """Whether this rank is the root, which alone passes the list called `name`."""
    if bool(given) != (root == group.rank()):
        raise ValueError(f"rank {group._ranks[root]} must pass {name}, and the other ranks must not")
    return bool(given)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Copies the `tensor` of rank `i` to `tensor_list[i]` on every rank. Sizes may differ between ranks."""
    name = "all_gather"
    if not (members := member_of(group, name)):
        return None
    outgoing = dict.fromkeys(range(members.size()), readable(name, tensor))
    return _route(name, members, outgoing, _targets(name, tensor_list, members), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """`all_gather` into equal parts of `output_tensor`, along its first dimension."""
    name = "all_gather_into_tensor"
    if not (members := member_of(group, name)):
        return None
    whole, tensor = writable(name, output_tensor), readable(name, input_tensor)
    incoming = dict(enumerate(cut(name, whole, tensor, members.size())))
    return _route("all_gather", members, dict.fromkeys(incoming, tensor), incoming, async_op, whole)


all_gather_single = all_gather_into_tensor


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Copies the `tensor` of rank `i` to `gather_list[i]` on rank `dst`, which is 0 by default."""
    name = "gather"
    if not (members := member_of(group, name)):
        return None
    root = members._peer("dst", dst, group_dst, 0)
    receives = is_root("gather_list", members, root, gather_list)
    incoming = _targets(name, gather_list or [], members) if receives else {}
    title = f"{name} to rank {members._ranks[root]}"
    return _route(title, members, {root: readable(name, tensor)}, incoming, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copies `scatter_list[i]` of rank `src`, which is 0 by default, to the `tensor` of rank `i`."""
    name = "scatter"
    if not (members := member_of(group, name)):
        return None
    root = members._peer("src", src, group_src, 0)
    sends = is_root("scatter_list", members, root, scatter_list)
    outgoing = _sources(name, scatter_list or [], members) if sends else {}
    title = f"{name} from rank {members._ranks[root]}"
    return _route(title, members, outgoing, {root: writable(name, tensor)}, async_op)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Copies input `j` of rank `i` to output `i` of rank `j`."""
    name = "all_to_all"
    if not (members := member_of(group, name)):
        return None
    outgoing = _sources(name, input_tensor_list, members)
    return _route(name, members, outgoing, _targets(name, output_tensor_list, members), async_op)


def _split(name: str, tensor: Tensor, sizes: Sequence[int] | None, count: int) -> ByRank:
    rows = len(tensor) if tensor.ndim else -1
    sizes = [rows // count] * count if sizes is None or not len(sizes) else list(map(int, sizes))
    if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
        raise RuntimeError(
            f"{name} cannot cut shape {tuple(tensor.shape)} into rows of {sizes} for {count} ranks"
        )
    return dict(enumerate(tensor.split(sizes)))


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` between parts along the first dimension, which are equal unless sizes are given."""
    name = "all_to_all_single"
    if not (members := member_of(group, name)):
        return None
    whole = writable(name, output)
    outgoing = _split(name, readable(name, input), input_split_sizes, members.size())
    incoming = _split(name, whole, output_split_sizes, members.size())
    return _route("all_to_all", members, outgoing, incoming, async_op, whole)
