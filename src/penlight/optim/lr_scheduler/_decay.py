"""Schedules that follow a fixed curve."""

from __future__ import annotations

import math
from collections import Counter

from penlight.optim.lr_scheduler._base import LRScheduler, attributes_of, per_group
from penlight.optim.optimizer import Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from penlight.optim.lr_scheduler._replay import Arrivals


class _ByFunctions(LRScheduler):
    """A schedule with a function of the step's number for each parameter group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """The functions are left out, but the attributes of callable objects are kept."""
        return {**super().state_dict(), "lr_lambdas": [attributes_of(each) for each in self.lr_lambdas]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})

    def _scaled(self, rates: list[Any]) -> list[Any]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(rates, self.lr_lambdas)]


class LambdaLR(_ByFunctions):
    """The initial rate times `lr_lambda(step)`."""

    def get_lr(self) -> list[Any]:
        return self._scaled(self.base_lrs)

    def _needs_replay(self, arrivals: Arrivals) -> bool:
        """Finding out would call the program's functions once more."""
        return type(self).get_lr is not LambdaLR.get_lr and super()._needs_replay(arrivals)


class MultiplicativeLR(_ByFunctions):
    """Multiplies the rate by `lr_lambda(step)` on every step."""

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._scaled(self._rates())


class _Scaling(LRScheduler):
    """A schedule that multiplies the present rates, so that several of them compound."""

    def _level(self, step: int) -> float:
        """The rate at `step` as a share of the initial one."""
        raise NotImplementedError

    def _change(self, step: int) -> float:
        """What `step` multiplies the rate by."""
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        change = self._change(self.last_epoch)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [rate * self._level(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` once in every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        if step_size <= 0:
            raise ValueError(f"StepLR: step_size is {step_size}, but must be positive")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)

    def _change(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        return self.gamma ** sum(milestone <= step for milestone in self.milestones.elements())

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones.get(step, 0)


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` on every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        return self.gamma**step

    def _change(self, step: int) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_Scaling):
    """Holds the rate at `factor` of itself for the first `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor is {factor}, but must be from 0 to 1")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1

    def _change(self, step: int) -> float:
        if step == 0:
            return self.factor
        return 1 / self.factor if step == self.total_iters else 1


class LinearLR(_Scaling):
    """Scales the rate by a line from `start_factor` to `end_factor`, over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"LinearLR: got {start_factor=} and {end_factor=}, but they must be in (0, 1] and [0, 1]"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        done = min(step / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * done

    def _change(self, step: int) -> float:
        if step == 0:
            return self.start_factor
        return 1 if self._is_initial or step > self.total_iters else self._level(step) / self._level(step - 1)


class PolynomialLR(_Scaling):
    """The initial rate times `(1 - step / total_iters) ** power`, and zero from then on."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _level(self, step: int) -> float:
        return max(1 - step / self.total_iters, 0) ** self.power

    def _change(self, step: int) -> float:
        left = self.total_iters - step
        return 1 if self._is_initial or left < 0 else (left / (left + 1)) ** self.power


def half_cosine(share: float) -> float:
    """Falls from 1 to 0 as `share` goes from 0 to 1."""
    return (1 + math.cos(math.pi * share)) / 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down half a cosine wave to `eta_min` in `T_max` steps, and then on along the wave."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._rates()
        floor = self.eta_min
        before, now = (half_cosine(step / self.T_max) for step in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # no factor leads up from the trough
            return [rate + (base - floor) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [floor + (rate - floor) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        height = half_cosine(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]
