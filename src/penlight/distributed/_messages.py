"""Messages from one rank to another."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from penlight import Tensor
from penlight.distributed._groups import Group, ProcessGroup, member_of, resolve
from penlight.distributed._operands import flatten, outline, readable, require_fit, store, writable
from penlight.distributed._types import DistBackendError
from penlight.distributed._work import Steps, Work


def check_route(name: str, group: ProcessGroup, peer: int | None, tag: int) -> None:
    if peer == group.rank() or group.size() == 1:
        raise ValueError(f"{name}: rank {group._ranks[group.rank()]} cannot exchange a message with itself")
    if not 0 <= operator.index(tag) < group._channel.tag_count:
        raise RuntimeError(f"{name} needs a tag from 0 to {group._channel.tag_count - 1}, but got {tag}")


def _send(tensor: Tensor, dst: int | None, group: Group, tag: int, group_dst: int | None) -> Work | None:
    if not (members := member_of(group, "send")):
        return None
    tensor, peer = readable("send", tensor), members._peer("dst", dst, group_dst)
    check_route("send", members, peer, tag)

    def steps() -> Steps[list[Tensor]]:
        yield from members._channel.send(outline(tensor), flatten(tensor), peer, tag)
        return [tensor]

    return members._begin("send", steps(), queued=False)


def _receive(tensor: Tensor, src: int | None, group: Group, tag: int, group_src: int | None) -> Work | None:
    if not (members := member_of(group, "recv")):
        return None
    tensor = writable("recv", tensor)
    peer = None if src is None and group_src is None else members._peer("src", src, group_src)
    check_route("recv", members, peer, tag)
    senders: list[int] = []

    def steps() -> Steps[list[Tensor]]:
        label, flat, sender = yield from members._channel.receive(peer, tag)
        ranks = members._ranks[sender], members._ranks[members.rank()]
        if isinstance(label, int):
            raise DistBackendError(f"recv: rank {ranks[0]} has sent objects; use recv_object_list")
        require_fit("recv", ranks, label, outline(tensor))
        store(tensor, flat.view(tensor.dtype))
        senders.append(sender)
        return [tensor]

    work = members._begin("recv", steps(), queued=False)
    work._senders = senders
    return work


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Starts `send`. The tensor must stay as it is until the work has ended."""
    work = _send(tensor, dst, group, tag, group_dst)
    return work and work._in_background()


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Starts `recv`."""
    work = _receive(tensor, src, group, tag, group_src)
    return work and work._in_background()


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Sends `tensor` to rank `dst`, and returns once that rank is receiving it."""
    if work := _send(tensor, dst, group, tag, group_dst):
        work.wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Fills `tensor` from the next message with this tag from `src`, or from anyone. Returns the sender."""
    if not (work := _receive(tensor, src, group, tag, group_src)):
        return -1
    work.wait()
    return resolve(group)._ranks[work.source_rank()]


class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    def __init__(
        self,
        op: Callable[..., Any],
        tensor: Tensor,
        peer: int | None = None,
        group: Group = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"P2POp takes isend or irecv, but got {op!r}")
        (readable if op is isend else writable)("P2POp", tensor)
        self.op, self.tensor, self.group, self.tag = op, tensor, resolve(group), tag
        self.group_peer = self.group._peer("peer", peer, group_peer)
        self.peer = self.group._ranks[self.group_peer]
        check_route("P2POp", self.group, self.group_peer, tag)


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Starts the calls in order, and returns the work of each."""
    if not isinstance(p2p_op_list, list | tuple) or not all(isinstance(call, P2POp) for call in p2p_op_list):
        raise ValueError("batch_isend_irecv needs a list of P2POp")
    return [call.op(call.tensor, call.peer, call.group, call.tag) for call in p2p_op_list]
