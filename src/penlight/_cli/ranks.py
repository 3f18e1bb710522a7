"""What `penlight run` needs to know about ranks before it starts anything."""

from __future__ import annotations

import os

from penlight._cli import UsageError
from penlight._platform import usable_processors

# Each variable that torchrun sets, and its names under MPICH, Open MPI and Slurm.
_EQUIVALENTS = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}


def take_count(arguments: list[str]) -> tuple[int | None, list[str]]:
    """The N of a leading `--nproc N`, if there is one, and the other arguments."""
    at = int(arguments[:1] == ["--profile"])
    option, equals, value = "".join(arguments[at : at + 1]).partition("=")
    if option != "--nproc":
        return None, arguments
    if not equals:
        value = "".join(arguments[at + 1 : at + 2])
    if not value.isdecimal() or int(value) < 1:
        raise UsageError(f"--nproc needs a number of ranks, 1 or more, but got {value!r}")
    return int(value), arguments[:at] + arguments[at + (1 if equals else 2) :]


def share_cores(local_ranks: int) -> None:
    from penlight import get_num_threads

    os.environ.setdefault("OMP_NUM_THREADS", str(max(get_num_threads() // local_ranks, 1)))


def adopt_mpi_rank() -> None:
    """Under `mpiexec` or `srun`, sets the variables that a script written for torchrun reads."""
    found = {
        name: next(filter(None, map(os.environ.get, others)), "") for name, others in _EQUIVALENTS.items()
    }
    if "RANK" in os.environ or not found["RANK"] or found["WORLD_SIZE"] in ("", "1"):
        return
    os.environ.update({name: value for name, value in found.items() if value})
    is_bound = usable_processors() != os.cpu_count()
    if found["LOCAL_WORLD_SIZE"] and not is_bound:
        share_cores(int(found["LOCAL_WORLD_SIZE"]))
