"""Schedules that go up as well as down."""

from __future__ import annotations

import math
from functools import partial

from penlight.optim.lr_scheduler._base import (
    LRScheduler,
    attributes_of,
    keep_loaded_options,
    per_group,
    set_option,
)
from penlight.optim.lr_scheduler._decay import half_cosine
from penlight.optim.optimizer import Group, Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _momentum_is_beta1(optimizer: Optimizer) -> bool:
    if "betas" not in optimizer.defaults and "momentum" not in optimizer.defaults:
        raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
    return "betas" in optimizer.defaults


def _set_momentum(group: Group, momentum: float, is_beta1: bool) -> None:
    if is_beta1:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def _store(optimizer: Optimizer, **columns: list[Any]) -> None:
    for name, values in columns.items():
        for group, value in zip(optimizer.param_groups, values):
            group[name] = value


class _WithMomentum(LRScheduler):
    """A schedule whose `get_lr` also sets the momentum."""

    def _restore(self, rates: list[Any]) -> None:
        if self.last_epoch >= 0:  # or else it still waits for its turn in a SequentialLR
            self.get_lr()
        super()._restore(rates)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along half a cosine wave to `eta_min` in `T_0` steps, then again `T_mult` times as slowly."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(count, int) and count >= 1 for count in (T_0, T_mult)):
            raise ValueError(
                f"CosineAnnealingWarmRestarts: got {T_0=} and {T_mult=}, but both must be positive ints"
            )
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch  # how far the present wave, of length T_i, has come
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        height = half_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or jumps to `epoch`, which may have a fraction."""
        if epoch is None and self.last_epoch < 0:  # also after a SequentialLR has taken the first step back
            epoch = 0
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        elif epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: epoch is {epoch}, but must not be negative")
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._follow(self.get_lr)


class CyclicLR(_WithMomentum):
    """Triangular waves between `base_lr` and `max_lr`, with the momentum moving the other way (Smith, 2017).

    The waves keep their height in the mode "triangular", halve it each time in "triangular2", and scale it by
    `gamma ** step` in "exp_range". `scale_fn` takes the place of the mode: it gets the wave's number, from 1,
    or the step's if `scale_mode` is "iterations".
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        base_lrs = per_group(optimizer, "base_lr", base_lr)
        self.max_lrs = per_group(optimizer, "max_lr", max_lr)
        if scale_fn is None:
            if mode not in ("triangular", "triangular2", "exp_range"):
                raise ValueError(
                    f"CyclicLR: mode is {mode!r}; use 'triangular', 'triangular2' or 'exp_range'"
                )
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self._choose_scale_fn()
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.use_beta1 = _momentum_is_beta1(optimizer)
            self.base_momentums = per_group(optimizer, "base_momentum", base_momentum)
            self.max_momentums = per_group(optimizer, "max_momentum", max_momentum)
        if last_epoch == -1:
            keep_loaded_options(optimizer)
            for group, rate in zip(optimizer.param_groups, base_lrs):
                set_option(group, "lr", rate)
            if cycle_momentum:
                _store(optimizer, max_momentum=self.max_momentums, base_momentum=self.base_momentums)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    # A pickled scheduler names these three, so they have PyTorch's names.
    @staticmethod
    def _triangular_scale_fn(wave: float) -> float:
        return 1.0

    @staticmethod
    def _triangular2_scale_fn(wave: float) -> float:
        return 0.5 ** (wave - 1)

    @staticmethod
    def _exp_range_scale_fn(gamma: float, step: float) -> float:
        return gamma**step

    def _choose_scale_fn(self) -> None:
        self._scale_fn_ref: Any = {
            "triangular": self._triangular_scale_fn,
            "triangular2": self._triangular2_scale_fn,
            "exp_range": partial(self._exp_range_scale_fn, self.gamma),
        }.get(self.mode)

    def scale_fn(self, x: float) -> float:
        """The height of the wave, as a share of the first one's."""
        return (self._scale_fn_ref if self._scale_fn_custom is None else self._scale_fn_custom)(x)

    def get_lr(self) -> list[Any]:
        finished, into = divmod(self.last_epoch, self.total_size)
        share = into / self.total_size
        height = share / self.step_ratio if share <= self.step_ratio else (1 - share) / (1 - self.step_ratio)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                _set_momentum(group, high - (high - low) * height, self.use_beta1)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in super().state_dict().items() if name != "_scale_fn_ref"}
        return {**state, "_scale_fn_custom": attributes_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if attributes := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(attributes)
        self.mode, self.gamma = state_dict.get("mode", self.mode), state_dict.get("gamma", self.gamma)
        self._choose_scale_fn()
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_WithMomentum):
    """One rise to `max_lr` and one long fall, with the momentum moving the other way (Smith and Topin, 2018).

    The rate starts at `max_lr / div_factor`, peaks after `pct_start` of the steps, and ends
    `final_div_factor` times lower than it began. With `three_phase` it first falls back as fast as it rose.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = per_group(optimizer, "max_lr", max_lr)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count >= 1 for count in counts):
            raise ValueError(
                f"OneCycleLR: got {total_steps=}, {epochs=} and {steps_per_epoch=}; "
                "give a positive int for the first, or for both of the others"
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start is {pct_start}, but must be from 0 to 1")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy is {anneal_strategy!r}; use 'cos' or 'linear'")
        self.total_steps = math.prod(counts)
        self._schedule_phases = _phases(self.total_steps, pct_start, three_phase)
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum

        starts = [peak / div_factor for peak in peaks]
        levels = {
            "initial_lr": starts,
            "max_lr": peaks,
            "min_lr": [start / final_div_factor for start in starts],
        }
        if cycle_momentum:
            self.use_beta1 = _momentum_is_beta1(optimizer)
            levels["max_momentum"] = per_group(optimizer, "max_momentum", max_momentum)
            levels["base_momentum"] = per_group(optimizer, "base_momentum", base_momentum)
        if last_epoch == -1:
            _store(optimizer, **levels)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step = self.last_epoch
        if step > self.total_steps:
            raise ValueError(
                f"OneCycleLR: this is step {step}, but the cycle has only {self.total_steps} steps"
            )
        start, (phase, *later) = 0, self._schedule_phases
        while later and step > phase["end_step"]:
            start, (phase, *later) = phase["end_step"], later
        length = phase["end_step"] - start
        done = (step - start) / length if length else 1
        left = half_cosine(done) if self._anneal_func_type == "cos" else 1 - done

        def between(group: Group, option: str) -> float:
            first, last = group[phase[f"start_{option}"]], group[phase[f"end_{option}"]]
            return last + (first - last) * left

        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                _set_momentum(group, between(group, "momentum"), self.use_beta1)
        return [between(group, "lr") for group in self.optimizer.param_groups]


def _phases(steps: int, pct_start: float, three_phase: bool) -> list[dict[str, Any]]:
    """For each phase of one cycle, its last step, and the options of a group that it goes from and to."""
    peak = pct_start * steps - 1
    stops = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
    if three_phase:
        stops.append((2 * peak, "initial_lr", "max_momentum"))
    stops.append((steps - 1, "min_lr", "max_momentum"))
    keys = ("end_step", "end_lr", "end_momentum", "start_lr", "start_momentum")
    return [dict(zip(keys, (*stops[at], *stops[at - 1][1:]))) for at in range(1, len(stops))]
