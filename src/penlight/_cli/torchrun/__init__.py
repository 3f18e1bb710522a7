"""torchrun: starts this machine's ranks of a job, with `torch` meaning penlight, and restarts them."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from penlight._cli import BAD_USAGE, INTERRUPTED, UsageError
from penlight._cli.launcher import Outcome, Ranks, environments, free_port
from penlight._cli.ranks import share_cores
from penlight._cli.torchrun.logs import Logs
from penlight._cli.torchrun.machines import Machines
from penlight._cli.torchrun.options import Plan, get_args_parser
from penlight._compat.alias import export_to_children
from penlight.distributed import DistError

__all__ = ["get_args_parser", "main", "parse_args", "run"]


def parse_args(args: Sequence[str] | None) -> Namespace:
    """The options in `args`, or else in the command line."""
    return get_args_parser().parse_args(args)


def _status(args: Namespace) -> int:
    plan, logs = Plan(args), Logs(args)
    export_to_children()
    share_cores(plan.count)
    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(Machines(plan)) if plan.nodes > 1 else None
        sizes, node = (machines.sizes, machines.node) if machines else ([plan.count], 0)
        port = plan.port or stack.enter_context(free_port())
        facts = {"ROLE_NAME": args.role, "TORCHELASTIC_RUN_ID": plan.id}
        facts["TORCHELASTIC_MAX_RESTARTS"] = plan.restarts
        for attempt in range(plan.restarts + 1):
            every = environments(sizes, node, plan.host, port, TORCHELASTIC_RESTART_COUNT=attempt, **facts)
            with logs, Ranks(plan.grace, plan.signals) as ranks:
                try:
                    for local, env in enumerate(every):
                        with logs.streams(attempt, local) as streams:
                            ranks.start(plan.command(local), env, **streams)
                except OSError as error:
                    outcome = Outcome(BAD_USAGE, f"a rank cannot start: {error}", True)
                else:
                    outcome = ranks.wait(machines.outcome if machines else None)
                if machines:
                    machines.report(outcome)
            if not outcome.status:
                return 0
            is_last = outcome.is_final or attempt == plan.restarts
            result = "was stopped" if is_last else f"starts again ({attempt + 1} of {plan.restarts})"
            print(f"torchrun: {outcome.cause}, so the job {result}", file=sys.stderr)
            if is_last:
                break
            if machines:
                machines.await_restart()
    return outcome.status


def run(args: Namespace) -> None:
    """Runs the job that the options describe. If that fails, it says why and raises SystemExit."""
    try:
        status = _status(args)
    except (UsageError, DistError) as error:
        print(f"torchrun: {error}", file=sys.stderr)
        status = BAD_USAGE if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        status = INTERRUPTED
    if status:
        raise SystemExit(status)


def main(args: Sequence[str] | None = None) -> None:
    """The `torchrun` command."""
    run(parse_args(args))
