"""torchrun's flags, and what they come to."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import uuid
from typing import Any
from urllib.parse import urlsplit

from penlight._cli import UsageError
from penlight._cli.launcher import GRACE_SECONDS
from penlight._platform import usable_processors
from penlight._platform.processes import STOP_SIGNALS

STATIC_PORT, C10D_PORT = 29500, 29400
JOIN_SECONDS = 600.0

# Each flag's default, which is False for one that takes no value, and its help.
_FLAGS: dict[str, tuple[Any, str]] = {
    "--nnodes": ("1:1", "the number of machines, each of which runs this command"),
    "--nproc-per-node": ("1", "the number of ranks on this machine, or auto or cpu for one a processor"),
    "--standalone": (False, "one machine and a free port, whatever the other flags say"),
    "--node-rank": (0, "this machine's number"),
    "--master-addr": ("127.0.0.1", "the name or address of machine 0"),
    "--master-port": (None, f"its port: by default {STATIC_PORT}, or a free one for a single machine"),
    "--rdzv-backend": ("static", "static, or c10d to number the machines as they come"),
    "--rdzv-endpoint": ("", f"HOST[:PORT] in place of the two --master flags; c10d's port is {C10D_PORT}"),
    "--rdzv-id": ("none", "the job's name, which all its machines must give"),
    "--rdzv-conf": ("", "KEY=VALUE,...: join_timeout or timeout in seconds, and is_host for c10d"),
    "--max-restarts": (0, "how often to start all the ranks again after one has failed"),
    "--shutdown-timeout": (None, f"seconds from asking ranks to stop until killing them: {GRACE_SECONDS:g}"),
    "--signals-to-handle": (
        ",".join(each.name for each in STOP_SIGNALS),
        "the signals that are passed on to the ranks, and stop the job",
    ),
    "--role": ("default", "the ranks' ROLE_NAME, which also marks their lines under --tee"),
    "-m --module": (False, "the program is a module, as for python -m"),
    "--no-python": (False, "the program is a command, and not a Python script"),
    "--run-path": (False, "the program is a script, even with --no-python"),
    "--log-dir": (None, "where the logs go: by default a new temporary folder"),
    "-r --redirects": ("0", "send to the logs stdout (1), stderr (2) or both (3); by local rank, as 0:1,1:3"),
    "-t --tee": ("0", "the same, but show the lines too"),
    "--local-ranks-filter": ("", "show only the output of these local ranks, such as 0,1"),
    "--monitor-interval": (0.1, "has no effect: a rank's end is noticed at once"),
    "--start-method": ("spawn", "has no effect: each rank is a fresh process"),
    "--local-addr": (None, "has no effect: machines need only the address of machine 0"),
}
_TYPES = {"master_port": int, "shutdown_timeout": float}


def get_args_parser() -> argparse.ArgumentParser:
    """The parser of torchrun's flags. A variable such as PET_NNODES gives a flag's default."""
    parser = argparse.ArgumentParser(
        prog="torchrun", description="Starts this machine's ranks of a job, with `torch` meaning penlight."
    )
    for flags, (default, text) in _FLAGS.items():
        *short, flag = flags.split()
        name = flag[2:].replace("-", "_")
        spellings, given = dict.fromkeys([*short, flag, f"--{name}"]), os.environ.get(f"PET_{name.upper()}")
        if default is False:
            parser.add_argument(*spellings, action="store_true", default=given not in (None, "0"), help=text)
        else:
            kind = _TYPES.get(name, str if default is None else type(default))
            parser.add_argument(*spellings, type=kind, default=given or default, metavar="X", help=text)
    parser.add_argument("training_script", help="the program")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def number(flag: str, text: object, least: int = 0, most: float = float("inf")) -> int:
    if not str(text).isdecimal() or not least <= int(str(text)) <= most:
        limits = f"{least} or more" if most == float("inf") else f"from {least} to {most}"
        raise UsageError(f"{flag} needs a whole number, {limits}, but got {text!r}")
    return int(str(text))


def _count(wanted: str) -> int:
    if wanted in ("gpu", "xpu"):
        raise UsageError(f"--nproc-per-node={wanted}: penlight's ranks use no accelerator; give a number")
    if wanted in ("auto", "cpu"):
        return usable_processors()
    return number("--nproc-per-node", wanted, 1)


def _signals(names: str) -> list[int]:
    wanted = [name.strip() for name in names.split(",") if name.strip()]
    for name in wanted:
        if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP"):
            raise UsageError(f"--signals-to-handle: {name!r} is no signal that can be caught, as SIGUSR1 can")
    return [signal.Signals[name] for name in wanted]


class Plan:
    """The checked options. `node` is None if the machines are numbered as they come, and `port` 0 for any."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.count = _count(str(args.nproc_per_node))
        self.restarts = number("--max-restarts", args.max_restarts)
        self.grace = GRACE_SECONDS if args.shutdown_timeout is None else args.shutdown_timeout
        self.signals = _signals(args.signals_to_handle)
        counts = {number("--nnodes", each, 1) for each in str(args.nnodes).split(":", 1)}
        if len(counts) > 1:
            raise UsageError(
                f"--nnodes={args.nnodes}: a job cannot grow or shrink in penlight; give one number"
            )
        self.nodes = counts.pop()
        if args.standalone and self.nodes > 1:
            raise UsageError(f"--standalone is for one machine, but --nnodes is {args.nnodes}")
        if args.module and (args.no_python or args.run_path):
            raise UsageError("--module cannot go with --no-python or --run-path")
        self.id = str(uuid.uuid4()) if args.standalone else str(args.rdzv_id)
        self.host, self.port = "127.0.0.1", 0
        self.node: int | None = 0
        if not args.standalone:
            self._find_meeting(args)
        settings = dict(
            each.strip().partition("=")[::2] for each in args.rdzv_conf.split(",") if each.strip()
        )
        self.is_host = {"1": True, "true": True, "0": False, "false": False}.get(
            settings.get("is_host", "").lower()
        )
        seconds = settings.get("join_timeout", settings.get("timeout"))
        self.join_seconds = JOIN_SECONDS if seconds is None else number("--rdzv-conf's timeout", seconds, 1)

    def _find_meeting(self, args: argparse.Namespace) -> None:
        if args.rdzv_backend not in ("static", "c10d"):
            raise UsageError(f"--rdzv-backend is static or c10d in penlight, not {args.rdzv_backend}")
        is_static = args.rdzv_backend == "static"
        self.node = number("--node-rank", args.node_rank, 0, self.nodes - 1) if is_static else None
        host, port = (args.master_addr, args.master_port) if is_static else ("localhost", None)
        if args.rdzv_endpoint:
            try:
                endpoint = urlsplit(f"//{args.rdzv_endpoint}")
                host, port = endpoint.hostname or host, endpoint.port
            except ValueError as error:
                raise UsageError(f"--rdzv-endpoint needs the form HOST:PORT: {error}") from None
        if self.nodes > 1:
            usual = STATIC_PORT if is_static else C10D_PORT
            self.host, self.port = host, number("the port", usual if port is None else port, 1, 65535)
        elif is_static:
            self.host, self.port = host, number("the port", port or 0, 0, 65535)

    def command(self, local_rank: int) -> list[str]:
        args = self._args
        python = [os.environ.get("PYTHON_EXEC", sys.executable), "-u", *["-m"] * args.module]
        start = [] if args.no_python and not args.run_path else python
        rank = [] if getattr(args, "use_env", True) else [f"--local-rank={local_rank}"]
        return [*start, args.training_script, *rank, *args.training_script_args]
