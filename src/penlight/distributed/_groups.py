"""Groups of ranks, and what can be asked about them."""

from __future__ import annotations


class ProcessGroup:
    """Ranks that communicate together."""


class GroupMember:
    """`WORLD` is all ranks, or None. A rank outside a new group gets `NON_GROUP_MEMBER` for it."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and not undone."""
    return GroupMember.WORLD is not None
