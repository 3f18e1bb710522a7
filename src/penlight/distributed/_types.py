"""The names that programs use to describe a job, none of which needs MPI."""

from __future__ import annotations

import enum
from datetime import timedelta
from importlib.util import find_spec
from typing import ClassVar

from penlight._platform import IS_WINDOWS

default_pg_timeout = timedelta(minutes=30)


class DistError(RuntimeError):
    """A failure of distributed work."""


class DistBackendError(DistError):
    """The ranks disagree on what to do, or one of them has gone."""


class DistNetworkError(DistError):
    """The ranks cannot reach each other."""


class DistStoreError(DistError):
    """The ranks did not all arrive in time."""


class ReduceOp(enum.Enum):
    """How a reduction combines the ranks' values."""

    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # in PyTorch, the type of the members


class Backend(str):
    """A backend's name, in lower case. `gloo` and `mpi` are both carried by MPI."""

    UNDEFINED, GLOO, MPI, NCCL, UCC, XCCL = "undefined", "gloo", "mpi", "nccl", "ucc", "xccl"
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO}

    def __new__(cls, name: str) -> Backend:
        if not isinstance(name, str):
            raise ValueError(f"a backend is named by a string, but got {name!r}")
        return super().__new__(cls, name.lower())


def seconds_of(timeout: timedelta | None) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, but got {timeout!r}")
    if timeout < timedelta(0):
        raise ValueError(f"timeout cannot be negative, but got {timeout!r}")
    return timeout.total_seconds() or None


def is_available() -> bool:
    """Whether the `mpi` extra is installed, on a system that it serves."""
    return not IS_WINDOWS and find_spec("mpi4py") is not None


def is_backend_available(backend: str) -> bool:
    """Whether `init_process_group` can use this backend."""
    return backend.lower() in (Backend.GLOO, Backend.MPI) and is_available()


def get_default_backend_for_device(device: object) -> str:
    """`gloo`, for the CPU."""
    kind = str(device).partition(":")[0]
    if kind not in Backend.default_device_backend_map:
        raise ValueError(f"collectives run only on the CPU, so there is no backend for {device}")
    return Backend.default_device_backend_map[kind]


def is_gloo_available() -> bool:
    """Whether the name `gloo` can be used."""
    return is_available()


def is_mpi_available() -> bool:
    """Whether the name `mpi` can be used."""
    return is_available()


def is_nccl_available() -> bool:
    """Always false: there are no GPU backends."""
    return False


is_ucc_available = is_xccl_available = is_nccl_available


def require_extra() -> None:
    if IS_WINDOWS:
        raise RuntimeError("penlight.distributed does not run on Windows; use WSL")
    if not is_available():
        raise RuntimeError(
            'penlight.distributed runs on MPI, which the `mpi` extra brings: pip install "penlight[mpi]"'
        )
