"""Processes that train together, on MPI. Importing this starts nothing, and needs no extra."""

from types import ModuleType

from penlight._discovery import submodule
from penlight.distributed._groups import GroupMember, ProcessGroup, group, is_initialized
from penlight.distributed._types import (
    Backend,
    DistBackendError,
    DistError,
    DistNetworkError,
    DistStoreError,
    ReduceOp,
    default_pg_timeout,
    is_available,
    is_backend_available,
    is_gloo_available,
    is_mpi_available,
    is_nccl_available,
    is_ucc_available,
    is_xccl_available,
)  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
