"""Collectives and messages for anything that pickles. The ranks of a job trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core.value_types import DeviceLike
from penlight.distributed._collectives import is_root
from penlight.distributed._groups import Group, ProcessGroup, member_of
from penlight.distributed._messages import check_route
from penlight.distributed._types import DistBackendError


def _trade(title: str, group: ProcessGroup, pickles: Sequence[bytes | None]) -> list[Any]:
    """Gives each rank its pickle, if any, and returns the objects that have come."""
    received = group._perform(title, group._channel.agree(title, pickles))
    return [pickle.loads(data) for data in received if data is not None]


def _require_room(name: str, objects: Any, count: int) -> None:
    if not isinstance(objects, list):
        raise TypeError(f"{name} must be a list, but is {type(objects).__name__}")
    if len(objects) < count:
        raise ValueError(f"{name} needs {count} items, but has {len(objects)}")


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Sets `object_list[i]` on every rank to a copy of the `obj` of rank `i`."""
    if members := member_of(group, "all_gather_object"):
        count = members.size()
        _require_room("object_list", object_list, count)
        object_list[:count] = _trade("all_gather_object", members, [pickle.dumps(obj)] * count)


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    """As `all_gather_object`, for rank `dst` alone, which is 0 by default."""
    if members := member_of(group, "gather_object"):
        root, count = members._peer("dst", dst, group_dst, 0), members.size()
        if is_root("object_gather_list", members, root, object_gather_list):
            _require_room("object_gather_list", object_gather_list, count)
        pickles = [pickle.dumps(obj) if peer == root else None for peer in range(count)]
        objects = _trade(f"gather_object to rank {members._ranks[root]}", members, pickles)
        if object_gather_list:
            object_gather_list[:count] = objects


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: DeviceLike | None = None,
    group_src: int | None = None,
) -> None:
    """Replaces the list's items by copies of those on rank `src`, which is 0 by default."""
    if members := member_of(group, "broadcast_object_list"):
        root = members._peer("src", src, group_src, 0)
        _require_room("object_list", object_list, 0)
        data = pickle.dumps(object_list) if root == members.rank() else None
        title = f"broadcast_object_list of {len(object_list)} from rank {members._ranks[root]}"
        if received := _trade(title, members, [None if at == root else data for at in range(members.size())]):
            object_list[:] = received[0]


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    """Sets the first output on rank `i` to a copy of input `i` of rank `src`, which is 0 by default."""
    if members := member_of(group, "scatter_object_list"):
        root, count = members._peer("src", src, group_src, 0), members.size()
        _require_room("scatter_object_output_list", scatter_object_output_list, 1)
        pickles: Sequence[bytes | None] = [None] * count
        if root == members.rank():
            pickles = list(map(pickle.dumps, scatter_object_input_list or ()))
            if len(pickles) != count:
                raise ValueError(f"scatter_object_input_list needs {count} items, but has {len(pickles)}")
        title = f"scatter_object_list from rank {members._ranks[root]}"
        scatter_object_output_list[0] = _trade(title, members, pickles)[0]


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group = None,
    device: DeviceLike | None = None,
    group_dst: int | None = None,
    use_batch: bool = False,
) -> None:
    """Sends the list's items to rank `dst`."""
    name = "send_object_list"
    if members := member_of(group, name):
        peer = members._peer("dst", dst, group_dst)
        check_route(name, members, peer, 0)
        flat = _C.borrow_memory(pickle.dumps(list(object_list)))
        members._begin(name, members._channel.send(len(object_list), flat, peer, 0), queued=False).wait()


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: DeviceLike | None = None,
    group_src: int | None = None,
    use_batch: bool = False,
) -> int:
    """Replaces the list's items by as many from rank `src`, or from anyone. Returns the sender."""
    name = "recv_object_list"
    if not (members := member_of(group, name)):
        return -1
    peer = None if src is None and group_src is None else members._peer("src", src, group_src)
    check_route(name, members, peer, 0)
    _require_room("object_list", object_list, 0)
    work = members._begin(name, members._channel.receive(peer, 0), queued=False)
    work.wait()
    label, flat, sender = work.result()
    if label != len(object_list):
        sent = f"{label} objects" if isinstance(label, int) else "a tensor"
        raise DistBackendError(
            f"{name} has room for {len(object_list)} objects, but rank {members._ranks[sender]} sent {sent}"
        )
    object_list[:] = pickle.loads(_C.export_memory(flat, "read"))
    return members._ranks[sender]
