"""Finds the rates that are due when a schedule is resumed by `last_epoch`.

A scheduler that builds on the groups' present rates cannot tell which step those belong to. Taking the
earlier steps again from `initial_lr`, with copies of all the optimizer's new schedulers, shows it.
"""

from __future__ import annotations

import math
import weakref

from penlight.optim.lr_scheduler._copies import family, rates_of, stand_in, take_over_parts, twin_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _are_close(rate: Any, other: Any) -> bool:
    return math.isclose(rate, other, rel_tol=1e-6)


class Arrivals:
    """The schedulers that were made for one optimizer since any last stepped, and the rates before them."""

    _of: dict[int, Arrivals] = {}  # noqa: RUF012  # by the optimizer's id

    def __init__(self, optimizer: Any) -> None:
        self.found = self._left = rates_of(optimizer)
        key, table = id(optimizer), self._of
        self._optimizer = weakref.ref(optimizer, lambda _: table.pop(key, None))
        # Each scheduler, the step that it was made at, and if that is not 0 a copy from before that step.
        self._members: list[tuple[weakref.ref[Any], int, Any]] = []

    @classmethod
    def at(cls, optimizer: Any) -> Arrivals:
        """Starts afresh if the rates are no longer as the latest scheduler left them."""
        arrivals = cls._of.get(id(optimizer))
        if arrivals is None or arrivals._left != rates_of(optimizer):
            arrivals = cls._of[id(optimizer)] = cls(optimizer)
        return arrivals

    def close(self, optimizer: Any) -> None:
        """Comes after a new scheduler's first step, for which its parts may have stepped too."""
        self._left, self._of[id(optimizer)] = rates_of(optimizer), self

    @classmethod
    def end(cls, optimizer: Any) -> None:
        cls._of.pop(id(optimizer), None)

    @classmethod
    def schedulers_of(cls, optimizer: Any) -> list[Any]:
        arrivals = cls._of.get(id(optimizer))
        return arrivals.schedulers if arrivals else []

    @property
    def schedulers(self) -> list[Any]:
        return [scheduler for scheduler, _, _ in self._living()]

    def _living(self) -> list[tuple[Any, int, Any]]:
        return [(each, step, unused) for ref, step, unused in self._members if (each := ref()) is not None]

    def add(self, scheduler: Any, step: int) -> None:
        """Comes before the scheduler's first step. It stands for its parts from then on."""
        parts = {id(part) for part in family(scheduler)}
        self._members = [
            (weakref.ref(other), at, unused)
            for other, at, unused in self._living()
            # Programs make a scheduler to give the groups their `initial_lr`, and then again to resume.
            if id(other) not in parts and not (type(other) is type(scheduler) and at == 0 < step)
        ]
        unused = twin_of(scheduler, stand_in(scheduler.optimizer, self.found)) if step else None
        self._members.append((weakref.ref(scheduler), step, unused))

    def newest_builds_on_rates(self) -> bool:
        """Whether its first step would have given other rates, had it begun from others."""
        scheduler, step, unused = self._living()[-1]
        other = stand_in(scheduler.optimizer, [rate / 2 + 1 for rate in self.found])
        twin = twin_of(unused or scheduler, other)
        (twin._initial_step if step else twin._make_again)()
        return rates_of(other) != rates_of(scheduler.optimizer)

    def _replay(self, together: str) -> tuple[list[Any], list[list[Any]]]:
        """Copies that have taken every step, and the rates at the start and around the last step.

        Those that have taken fewer steps than others keep `together` with them at the "start" or the "end".
        """
        members, real = self._living(), self._optimizer()
        optimizer = stand_in(real, [group["initial_lr"] for group in real.param_groups])  # type: ignore[union-attr]
        twins = [(twin_of(unused or each, optimizer), step) for each, step, unused in members]
        last = max(step for _, step in twins)
        spans = [(twin, 0 if together == "start" else last - step, step) for twin, step in twins if step]
        history = [rates_of(optimizer)]
        for now in range(last + 1):
            for twin, first, steps in spans:
                if now == first:
                    twin._make_again()
                elif first < now <= first + steps:
                    twin.step()
            if now == 0 or now >= last - 1:
                history.append(rates_of(optimizer))
        for twin, step in twins:
            if not step:
                twin._make_again()
        return [twin for twin, _ in twins], [*history, rates_of(optimizer)]

    def settle(self, is_loaded: bool) -> list[Any]:
        """The rate that is due in each group, or None where it was found at one that the replay lacks.

        If all are known, the schedulers' parts are put where the replay left their copies.
        """
        twins, history = self._replay("end")
        members, due = self._living(), history[-1]
        if len({step for _, step, _ in members if step}) > 1 and not all(
            map(_are_close, due, self._replay("start")[1][-1])
        ):
            return [None] * len(due)  # the order of their steps matters, and nothing tells it
        known = history[-3:] if is_loaded else history
        settled = [
            rate if any(_are_close(found, each) for each in passed) else None
            for found, rate, *passed in zip(self.found, due, *known)
        ]
        if all(rate is not None for rate in settled):
            for (scheduler, _, _), twin in zip(members, twins):
                take_over_parts(scheduler, vars(twin))
                if hasattr(twin, "_last_lr"):
                    scheduler._last_lr = twin._last_lr
        return settled
