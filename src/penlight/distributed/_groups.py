"""Groups of ranks, and what can be asked about them."""

from __future__ import annotations

import operator
import os
import warnings
from typing import Any, TypeAlias

from penlight.distributed._channel import Channel
from penlight.distributed._types import Backend
from penlight.distributed._work import Steps, Work


class ProcessGroup:
    """Ranks that communicate together. `init_process_group` and `new_group` make them."""

    def __init__(
        self, channel: Channel, backend: Backend, seconds: float, name: str, description: str
    ) -> None:
        self._channel, self._ranks, self._backend, self._seconds = channel, channel.ranks, backend, seconds
        self.group_name, self.group_desc = name, description
        self._last_work: Work | None = None
        self._failure: str | None = None
        self._is_destroyed = False

    def rank(self) -> int:
        """This process's rank in the group."""
        return self._channel.rank

    def size(self) -> int:
        """The number of ranks in the group."""
        return len(self._ranks)

    def name(self) -> str:
        """The backend's name."""
        return str(self._backend)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a ProcessGroup belongs to a running job, so it cannot be pickled")

    def _begin(self, name: str, steps: Steps[Any], seconds: float | None = None, queued: bool = True) -> Work:
        if self._channel.job is not None:
            self._channel.job.require_usable()
        return Work(name, steps, self, seconds or self._seconds, queued)

    def _perform(self, name: str, steps: Steps[Any], seconds: float | None = None) -> Any:
        work = self._begin(name, steps, seconds)
        work.wait()
        value, work._value = work._value, None  # the group keeps its last work
        return value

    def _run(self, name: str, steps: Steps[Any], async_op: bool, seconds: float | None = None) -> Work | None:
        if async_op:
            return self._begin(name, steps, seconds)._in_background()
        self._perform(name, steps, seconds)
        return None

    def _peer(self, name: str, rank: Any, group_rank: Any, default: int | None = None) -> int:
        """The rank in this group that the argument `name`, or else `group_name`, stands for."""
        if rank is None and group_rank is None:
            rank = default
        if (rank is None) == (group_rank is None):
            raise ValueError(f"exactly one of {name} and group_{name} is needed")
        if rank is not None and self is not GroupMember.WORLD:
            return get_group_rank(self, rank)
        peer = operator.index(group_rank if rank is None else rank)
        if not 0 <= peer < self.size():
            raise RuntimeError(f"{name} is {peer}, but the group has ranks 0 to {self.size() - 1}")
        return peer


class GroupMember:
    """`WORLD` is all ranks, or None. A rank outside a new group gets `NON_GROUP_MEMBER` for it."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember
Group: TypeAlias = ProcessGroup | int | None


def resolve(group: Group) -> ProcessGroup:
    """The group that a `group=` argument means. This rank must be in it."""
    if group is None:
        group = GroupMember.WORLD
    if group is None:
        raise ValueError("there is no default process group; call init_process_group first")
    if group == GroupMember.NON_GROUP_MEMBER:
        raise ValueError("this rank is not in the group")
    if not isinstance(group, ProcessGroup):
        raise TypeError(f"group must be what new_group returned, or None, but got {group!r}")
    if group._is_destroyed:
        raise ValueError("the process group has been destroyed")
    return group


def member_of(group: Group, name: str) -> ProcessGroup | None:
    """As `resolve`, but a rank outside the group gets a warning and None."""
    if group != GroupMember.NON_GROUP_MEMBER:
        return resolve(group)
    warnings.warn(f"{name} does nothing on rank {get_rank()}, which is not in the group", stacklevel=3)
    return None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and not undone."""
    return GroupMember.WORLD is not None


def is_torchelastic_launched() -> bool:
    """Whether `penlight run --nproc` or torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def get_rank(group: Group = None) -> int:
    """This process's rank in the group, or -1 outside it."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolve(group).rank()


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 outside it."""
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolve(group).size()


def get_backend(group: Group = None) -> Backend:
    """The name that the group was made with: `gloo`, unless that was `mpi`."""
    return resolve(group)._backend


def get_backend_config(group: Group = None) -> str:
    """The backend of each kind of device."""
    return f"cpu:{get_backend(group)}"


def get_process_group_ranks(group: Group) -> list[int]:
    """The global rank of each of the group's ranks."""
    return list(resolve(group)._ranks)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The rank in `group` of a global rank."""
    ranks = resolve(group)._ranks
    if operator.index(global_rank) not in ranks:
        raise ValueError(f"rank {global_rank} is not in the group of ranks {list(ranks)}")
    return ranks.index(global_rank)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The global rank of a rank in `group`."""
    ranks = resolve(group)._ranks
    if not 0 <= operator.index(group_rank) < len(ranks):
        raise ValueError(f"a group of {len(ranks)} has no rank {group_rank}")
    return ranks[group_rank]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's rank on its machine: `LOCAL_RANK`, or else the fallback."""
    rank = os.environ.get("LOCAL_RANK", fallback_rank)
    if rank is None:
        raise RuntimeError("LOCAL_RANK is not set; use `penlight run`, or pass fallback_rank")
    return int(rank)
