"""How the launchers of a job's machines meet, and end or restart the job together.

Machine 0 serves a store at the job's address. Once all have connected it gives up the port, for rank 0 to
listen on, and the connections carry each attempt's outcome.
"""

from __future__ import annotations

import contextlib
import json
import time
from datetime import timedelta

from penlight._cli import UsageError
from penlight._cli.launcher import GRACE_SECONDS, POLL_SECONDS, Outcome
from penlight._cli.torchrun.options import Plan
from penlight.distributed import DistError, DistNetworkError, DistStoreError, TCPStore
from penlight.distributed._listening import listen
from penlight.distributed._tcp_store import Server

ASK_SECONDS = 0.2


def _server(plan: Plan) -> Server | None:
    """Under c10d, machine 0 is the first that can listen at the address."""
    is_host = plan.is_host if plan.node is None else plan.node == 0
    try:
        return None if is_host is False else Server(listen(plan.host, plan.port, is_spread=True))
    except DistNetworkError:
        if is_host:
            raise
        return None


class Machines:
    """Making one waits for all the others. `sizes` are the machines' numbers of ranks."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._server = plan, _server(plan)
        self._store = store = TCPStore(plan.host, plan.port, timeout=timedelta(seconds=plan.join_seconds))
        self._attempt, self._next_question, self._has_succeeded = 0, 0.0, False
        job = f"--nnodes={plan.nodes} --rdzv-id={plan.id} --max-restarts={plan.restarts}"
        if self._server:
            store.set("job", job)
        if (theirs := store.get("job").decode()) != job:
            raise UsageError(f"the job at {plan.host}:{plan.port} has {theirs}, but this machine has {job}")
        self.node = plan.node if plan.node is not None else 0 if self._server else store.add("latest", 1)
        if self.node >= plan.nodes or store.add(f"claims/{self.node}", 1) > 1:
            raise UsageError(f"the job at {plan.host}:{plan.port} has no room for a machine {self.node}")
        store.set(f"size/{self.node}", str(plan.count))
        keys = [f"size/{node}" for node in range(plan.nodes)]
        try:
            self.sizes = list(map(int, store.multi_get(keys)))
        except DistStoreError:
            absent = [node for node, key in enumerate(keys) if not store.check([key])]
            raise DistStoreError(
                f"machines {absent} did not come to {plan.host}:{plan.port} in time"
            ) from None
        if self._server:
            self._server.release_port()
            store.set("go", "")
        store.wait(["go"])

    def __enter__(self) -> Machines:
        return self

    def __exit__(self, *error: object) -> None:
        """The server stays until the others have heard the outcome."""
        with contextlib.suppress(DistError):
            self._store.add("left", 1)
            deadline = time.monotonic() + self._plan.grace + GRACE_SECONDS
            while self._server and self._store.add("left", 0) < len(self._server.clients):
                if time.monotonic() > deadline:
                    return
                time.sleep(POLL_SECONDS)

    def _fail(self, outcome: Outcome) -> None:
        self._store.compare_set(
            "ended" if outcome.is_final else f"failed/{self._attempt}", "", json.dumps(outcome)
        )

    def _failure(self, *keys: str) -> Outcome | None:
        if self._server and len(self._server.clients) < self._plan.nodes:
            self._fail(Outcome(1, "a machine has gone", True))
        found = next((key for key in keys if self._store.check([key])), None)
        return Outcome(*json.loads(self._store.get(found))) if found else None

    def outcome(self, has_succeeded: bool) -> Outcome | None:
        """How this attempt has ended on all the machines, if it has."""
        if time.monotonic() < self._next_question:
            return None
        self._next_question = time.monotonic() + ASK_SECONDS
        try:
            done = self._store.add(f"done/{self._attempt}", int(has_succeeded and not self._has_succeeded))
            self._has_succeeded = has_succeeded
            return (
                Outcome() if done == self._plan.nodes else self._failure(f"failed/{self._attempt}", "ended")
            )
        except DistNetworkError:
            return Outcome(1, "machine 0 has gone", True)

    def report(self, outcome: Outcome) -> None:
        """Tells the others of a failure, unless they have heard of an earlier one."""
        if outcome.status:
            with contextlib.suppress(DistNetworkError):
                self._fail(outcome._replace(cause=f"on machine {self.node}, {outcome.cause}"))

    def await_restart(self) -> None:
        """Until no machine has a rank of the last attempt."""
        self._attempt, self._has_succeeded = self._attempt + 1, False
        ready = self._store.add(f"ready/{self._attempt}", 1)
        while ready < self._plan.nodes:
            if ended := self._failure("ended"):
                raise DistError(f"{ended.cause}, so the job cannot start again")
            time.sleep(ASK_SECONDS)
            ready = self._store.add(f"ready/{self._attempt}", 0)
