"""Schedules that are made of others."""

from __future__ import annotations

import warnings

from penlight.optim.lr_scheduler._base import RATES_IN_FORCE, LRScheduler, loaded_options, set_option
from penlight.optim.lr_scheduler._copies import can_be_copied
from penlight.optim.lr_scheduler._plateau import ReduceLROnPlateau
from penlight.optim.lr_scheduler._replay import Arrivals
from penlight.optim.optimizer import Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name}: the list of schedulers is empty")
        for at, scheduler in enumerate(schedulers):
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{name}: entry {at} is a {type(scheduler).__name__}, not a scheduler")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(
                    f"{name}: entry {at} is a ReduceLROnPlateau, which needs a metric; step it apart"
                )
            if scheduler.optimizer is not (optimizer or schedulers[0].optimizer):
                raise ValueError(f"{name}: entry {at} drives another optimizer; all must drive the same one")
        self.optimizer, self._schedulers = schedulers[0].optimizer, list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._schedulers]
        for part in parts:
            part.pop(RATES_IN_FORCE, None)  # the whole knows them
        return {**super().state_dict(), "_schedulers": parts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        parts = state_dict["_schedulers"]
        if len(parts) != len(self._schedulers):
            raise ValueError(
                f"the state is of {len(parts)} schedulers, but this one has {len(self._schedulers)}"
            )
        for scheduler, part in zip(self._schedulers, parts):
            scheduler.load_state_dict(part)
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "_schedulers"})


class ChainedScheduler(_Combined):
    """Steps several schedulers in turn, so that their effects compound."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    def _make_again(self) -> None:
        for part in self._schedulers:
            part._make_again()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Follows one scheduler after another. At each of the `milestones` the next starts from its beginning."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} milestones, "
                f"but got {len(milestones)}"
            )
        if any(isinstance(scheduler, _Combined) for scheduler in schedulers[1:]):
            raise NotImplementedError(
                "SequentialLR: only the first scheduler can be made of others; list its parts"
            )
        self._milestones, self.last_epoch = list(milestones), 0
        self._arrive(last_epoch + 1, self._start if last_epoch == -1 else lambda: self._go_to(last_epoch + 1))

    def _start(self) -> None:
        """Each scheduler took a step as it was made. Only that of the first should count."""
        self._reset_rates()
        _take_back_step(self)
        self.last_epoch = 0
        self._schedulers[0]._initial_step()
        self._last_lr = self._rates()

    def _reset_rates(self) -> None:
        for group in self.optimizer.param_groups:
            set_option(group, "lr", group["initial_lr"])

    def _make_again(self) -> None:
        for part in self._schedulers:
            part._make_again()
        self._start()

    def _go_to(self, step: int) -> None:
        """Parts build on each other's rates, so to resume at a step is to take all those before it."""
        found = Arrivals.at(self.optimizer).found
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped
            self._make_again()
            for _ in range(step):
                self.step()
        if loaded_options(self.optimizer) is not None and can_be_copied(self):
            self._set_rates(found)  # they stay if they are none of the schedule's

    def _restore(self, rates: list[Any]) -> None:
        present = self._present()  # it may set the momentum too, and later parts have overwritten that
        if isinstance(present, LRScheduler):
            present._restore(rates)
        super()._restore(rates)

    def _present(self) -> LRScheduler:
        return self._schedulers[sum(milestone <= self.last_epoch for milestone in self._milestones)]

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._present()
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = self._rates()


def _take_back_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Combined):
        for part in scheduler._schedulers:
            _take_back_step(part)
    else:
        scheduler.last_epoch -= 1
