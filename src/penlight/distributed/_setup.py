"""Making and destroying process groups."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

from penlight._core.value_types import DeviceLike, device
from penlight.distributed import _work
from penlight.distributed._channel import Channel
from penlight.distributed._groups import Group, GroupMember, ProcessGroup, resolve
from penlight.distributed._stores import Store
from penlight.distributed._types import Backend, default_pg_timeout, require_extra, seconds_of

_groups: dict[ProcessGroup, tuple[Backend, Store | None]] = {}  # those that this rank has not destroyed
_founder: ProcessGroup | None = None  # carries the notes by which ranks agree to make a group
_group_count = 0
_store: Store | None = None  # the other ranks may still be using a server that the program has let go of


def _backend(name: str | None, default: str) -> Backend:
    if name is None or Backend(name) == Backend.UNDEFINED:
        return Backend(default)
    by_device = dict(part.rpartition(":")[::2] for part in Backend(name).split(","))
    chosen = by_device.get("cpu", by_device.get(""))
    if chosen in (Backend.GLOO, Backend.MPI):
        return Backend(chosen)
    if chosen in (None, Backend.NCCL, Backend.UCC, Backend.XCCL):
        raise RuntimeError(f"collectives use no GPUs, so there is no backend {name!r}; use 'gloo' or 'mpi'")
    raise ValueError(f"{name!r} is not a backend; use 'gloo' or 'mpi'")


def _refuse_options(pg_options: Any, device_id: DeviceLike | None) -> None:
    if pg_options is not None:
        raise NotImplementedError("pg_options tunes backends that penlight does not have")
    if device_id is not None and (isinstance(device_id, int) or device(device_id).type != "cpu"):
        raise ValueError(f"collectives use no accelerator, but device_id is {device_id!r}")


def _setting(given: int, url: SplitResult, name: str, slurm_name: str) -> int | None:
    """The rank or the world size: from the argument, the URL or the environment."""
    if operator.index(given) != -1:
        return operator.index(given)
    query = parse_qs(url.query).get(name, [None])[0]
    text = query or os.environ.get(name.upper())
    if not text and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        text = os.environ.get(slurm_name)
    return int(text) if text else None


def _join(
    url: SplitResult, store: Store | None, rank: int | None, size: int | None, seconds: float
) -> ProcessGroup | None:
    """Starts MPI if it has not been started, and returns the founder, or None for a world of one."""
    global _founder
    from penlight.distributed import _job

    place = _job.launcher_place()
    is_launched = place is not None and rank in (None, place[0]) and place[1] in (None, size or place[1])
    if not is_launched and _founder is None and (rank is None or size is None):
        if (rank, size) not in ((None, None), (0, None), (None, 1)) or url.scheme != "env" or place:
            raise ValueError(
                f"init_process_group needs both rank and world_size, or RANK and WORLD_SIZE, but has {rank} "
                f"and {size}; `penlight run --nproc N` sets them"
            )
        rank, size = 0, 1
    if size is not None and not 0 <= (rank or 0) < size:
        raise ValueError(f"a world of {size} has no rank {rank}")
    if size == 1:
        return None
    if _founder is None:
        job = _job.Job(None if is_launched else store or url, rank or 0, size or 0, seconds)
        channel = Channel(range(job.size), job.rank, job, job.comm)
        _founder = ProcessGroup(channel, Backend(Backend.MPI), seconds, "", "")
    if is_launched and place is not None:
        rank, size = place[0], size or place[1]
    if rank not in (None, _founder.rank()) or size not in (None, _founder.size()):
        raise RuntimeError(
            f"this process was to be rank {rank} of {size}, but MPI has it as rank {_founder.rank()} of "
            f"{_founder.size()}; MPI starts once in a process, and needs a launcher that suits its library"
        )
    return _founder


def _connect(founder: ProcessGroup, ranks: list[int], title: str) -> _work.Steps[Channel]:
    everyone = founder._channel
    yield from everyone.agree(title, [None] * len(ranks), ranks)
    whole = everyone.comm.Get_group()
    part = whole.Incl(ranks)
    comm = everyone.comm.Create_group(part, 2)  # it blocks, but every member is known to be here
    comm.Set_errhandler(everyone.mpi.ERRORS_RETURN)
    whole.Free()
    part.Free()
    return Channel(ranks, comm.rank, everyone.job, comm)


def _make_group(ranks: list[int], backend: Backend, seconds: float, description: str) -> ProcessGroup:
    channel = Channel(ranks, 0)
    if len(ranks) > 1:
        assert _founder is not None
        title = f"new_group({ranks})" if _groups else "init_process_group"
        channel = _founder._perform(title, _connect(_founder, ranks, title), seconds)
    group = ProcessGroup(channel, backend, seconds, str(_group_count), description)
    _groups[group] = backend, _store
    return group


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Store | None = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: DeviceLike | None = None,
) -> None:
    """Joins the job, and returns once every rank has. A process that nothing calls a rank is a world of one.

    Ranks that `mpiexec` or `srun` started find each other through it. Others meet at `init_method`: `env://`
    (the default: MASTER_ADDR and MASTER_PORT), `tcp://HOST:PORT` or `file://PATH`, or else through `store`.
    `timeout` bounds the meeting, and each later operation.
    """
    global _group_count, _store
    require_extra()
    if GroupMember.WORLD is not None:
        raise ValueError("the default process group exists already; call destroy_process_group first")
    chosen = _backend(backend, Backend.GLOO)
    seconds = seconds_of(timeout) or default_pg_timeout.total_seconds()
    _refuse_options(pg_options, device_id)
    if store is not None and (init_method is not None or rank < 0 or world_size < 1):
        raise AssertionError("a store takes the place of init_method, and needs both rank and world_size")
    if not isinstance(store, Store | None):
        raise TypeError(f"store must be a TCPStore, FileStore, HashStore or PrefixStore, but got {store!r}")
    url = urlsplit(init_method or "env://")
    if url.scheme not in ("env", "tcp", "file"):
        raise RuntimeError(f"init_method must begin with env://, tcp:// or file://, but is {init_method!r}")
    size = _setting(world_size, url, "world_size", "SLURM_STEP_NUM_TASKS")
    _store = store
    founder = _join(url, store, _setting(rank, url, "rank", "SLURM_PROCID"), size, seconds)
    _group_count = 0
    ranks = list(range(1 if founder is None else founder.size()))
    GroupMember.WORLD = _make_group(ranks, chosen, seconds, "default_pg")


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: DeviceLike | None = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of the given global ranks, or of all. Only they wait; others get `NON_GROUP_MEMBER`."""
    global _group_count
    world = resolve(None)
    members = list(world._ranks if ranks is None else map(operator.index, ranks))
    if not members or len(set(members)) < len(members) or not set(members) <= set(world._ranks):
        raise ValueError(f"a group needs distinct ranks from 0 to {world.size() - 1}, but got {members}")
    chosen = _backend(backend, world._backend)
    seconds = seconds_of(timeout) or default_pg_timeout.total_seconds()
    _refuse_options(pg_options, device_id)
    _group_count += 1
    if world.rank() not in members:
        return None if use_local_synchronization else GroupMember.NON_GROUP_MEMBER
    return _make_group(sorted(members) if sort_ranks else members, chosen, seconds, group_desc or "undefined")


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Makes disjoint groups. Returns this rank's, or None, and the list of all."""
    listed = [rank for ranks in ranks_per_subgroup_list for rank in ranks]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"subgroups must exist and share no rank, but got {ranks_per_subgroup_list}")
    groups = [
        new_group(ranks, timeout, backend, pg_options, group_desc=group_desc)
        for ranks in ranks_per_subgroup_list
    ]
    return next((group for group in groups if isinstance(group, ProcessGroup)), None), groups


def new_subgroups(
    group_size: int | None = None,
    group: Group = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Cuts a group into runs of `group_size` ranks. Returns this rank's, and the list of all."""
    ranks = resolve(group)._ranks
    if group_size is None or group_size < 1 or len(ranks) % group_size:
        raise ValueError(f"group_size must divide the {len(ranks)} ranks, but is {group_size}")
    runs = [ranks[start : start + group_size] for start in range(0, len(ranks), group_size)]
    return new_subgroups_by_enumeration(runs, timeout, backend, pg_options, group_desc)


def destroy_process_group(group: Group = None) -> None:
    """Frees a group. For the default one it frees them all, and `init_process_group` can be called again."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    if group is None and GroupMember.WORLD is None:
        raise AssertionError("there is no default process group to destroy")
    target = resolve(group)
    for each in list(_groups) if target is GroupMember.WORLD else [target]:
        del _groups[each]
        each._is_destroyed = True
        with _work.mpi_lock:
            is_busy = any(work._group is each for work in _work._active)
            if each._channel.job is not None and each._failure is None and not is_busy:
                each._channel.comm.Free()
    if target is GroupMember.WORLD:
        GroupMember.WORLD = None
