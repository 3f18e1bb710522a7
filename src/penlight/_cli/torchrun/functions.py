"""torchrun for a function, on one machine, as notebooks need."""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from penlight import get_num_threads, set_num_threads
from penlight._cli.launcher import environments, free_port
from penlight.multiprocessing.spawn import ProcessException, start_processes


@dataclass
class LaunchConfig:
    """The job that `elastic_launch` runs. On one machine, the `rdzv_` settings have nothing to decide."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int
    run_id: str = ""
    role: str = "default_role"
    rdzv_endpoint: str = ""
    rdzv_backend: str = "etcd"
    rdzv_configs: dict[str, Any] = field(default_factory=dict)
    rdzv_timeout: int = -1
    max_restarts: int = 3
    monitor_interval: float = 0.1
    start_method: str = "spawn"
    log_line_prefix_template: str | None = None


def _run_rank(
    rank: int, function: Callable[..., Any], args: Any, every: list[dict[str, str]], folder: str
) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        set_num_threads(max(get_num_threads() // len(every), 1))
    os.environ.update(every[rank])
    Path(folder, str(rank)).write_bytes(pickle.dumps(function(*args)))


class elastic_launch:
    """Calling it calls `entrypoint` in each rank, and returns their results by rank."""

    def __init__(self, config: LaunchConfig, entrypoint: Callable[..., Any]) -> None:
        if config.max_nodes != 1 or not callable(entrypoint):
            raise NotImplementedError("elastic_launch runs a function on one machine; for more, use torchrun")
        self._config, self._entrypoint = config, entrypoint

    def _attempt(self, number: int, args: Any) -> dict[int, Any]:
        config, count = self._config, self._config.nproc_per_node
        facts = {"TORCHELASTIC_RESTART_COUNT": number, "TORCHELASTIC_MAX_RESTARTS": config.max_restarts}
        names = {"TORCHELASTIC_RUN_ID": config.run_id or os.getpid(), "ROLE_NAME": config.role}
        with free_port() as port, tempfile.TemporaryDirectory() as folder:
            given = (
                self._entrypoint,
                args,
                environments([count], 0, "127.0.0.1", port, **facts, **names),
                folder,
            )
            start_processes(_run_rank, given, count, start_method=config.start_method)
            return {rank: pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)}

    def __call__(self, *args: Any) -> dict[int, Any]:
        for number in range(self._config.max_restarts):
            try:
                return self._attempt(number, args)
            except ProcessException as error:
                print(f"elastic_launch: the job starts again, since {error}", file=sys.stderr)
        return self._attempt(self._config.max_restarts, args)
