"""The base of every schedule. Attributes have PyTorch's names, which state dicts and subclasses use."""

from __future__ import annotations

import math

from penlight import Tensor
from penlight.optim.optimizer import Group, Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

# In a state dict only if something else, such as a second scheduler, changed the rates after the last step.
RATES_IN_FORCE = "_rates_in_force"


def snapshot(rate: Any) -> Any:
    """A rate that later steps leave alone: one that is a tensor is changed in place."""
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_option(group: Group, name: str, value: Any) -> None:
    if isinstance(group[name], Tensor):
        group[name].fill_(float(value))
    else:
        group[name] = value


def groups_of(optimizer: Optimizer) -> list[Group]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler needs an Optimizer, not a {type(optimizer).__name__}")
    return optimizer.param_groups


def _layers(optimizer: Any) -> Iterator[Any]:
    """Looks through wrappers, which derive from Optimizer and keep the real one as `optimizer`."""
    while optimizer is not None:
        yield optimizer
        optimizer = getattr(optimizer, "optimizer", None)


def has_stepped(optimizer: Any) -> bool:
    return any(getattr(layer, "_opt_called", False) for layer in _layers(optimizer))


def _loaded_options(optimizer: Any) -> list[Group] | None:
    """`Optimizer._resumed`: None unless the optimizer has loaded a state and not stepped since."""
    found = (getattr(layer, "_resumed", None) for layer in _layers(optimizer))
    return next((options for options in found if options is not None), None)


def keep_loaded_options(optimizer: Optimizer) -> None:
    """Comes before a new scheduler changes anything, so that loading its state can undo the change."""
    if (kept := _loaded_options(optimizer)) == []:
        for group in optimizer.param_groups:
            kept.append(
                {name: snapshot(group[name]) for name in ("lr", "momentum", "betas") if name in group}
            )


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """An argument that is either one value for all parameter groups, or a list with one for each."""
    count = len(groups_of(optimizer))
    if not isinstance(value, (list, tuple)):
        value = [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} values, but the optimizer has {count} parameter groups")
    return [snapshot(each) for each in value]


def attributes_of(function: Any) -> dict[str, Any] | None:
    """What a state dict keeps of a callable: an object's attributes, and nothing of a function."""
    return (
        None if isinstance(function, type(attributes_of)) else dict(getattr(function, "__dict__", ())) or None
    )


class LRScheduler:
    """Sets the learning rate of each parameter group on every `step()`. A subclass defines `get_lr`.

    `last_epoch` is the number of the latest step: -1 to start, and otherwise to resume with an optimizer
    whose state has been loaded.
    """

    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        groups = groups_of(optimizer)
        if last_epoch != -1 and not all("initial_lr" in group for group in groups):
            raise KeyError(
                f"last_epoch={last_epoch} resumes a schedule, which needs 'initial_lr' in every group; "
                "load the optimizer's state first"
            )
        keep_loaded_options(optimizer)
        self.optimizer = optimizer
        self.base_lrs = [snapshot(group.setdefault("initial_lr", snapshot(group["lr"]))) for group in groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        if "_last_lr" in state and (rates := self._rates()) != state["_last_lr"]:
            state[RATES_IN_FORCE] = rates
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict()` gave, and puts the optimizer at the rates that it had then.

        If the optimizer has just loaded a state of its own, those rates hold.
        """
        vars(self).update({name: value for name, value in state_dict.items() if name != RATES_IN_FORCE})
        if (loaded := _loaded_options(self.optimizer)) is not None:
            for group, options in zip(self.optimizer.param_groups, loaded):
                for name, value in options.items():
                    set_option(group, name, value)
        else:
            self._restore(state_dict.get(RATES_IN_FORCE, state_dict.get("_last_lr", [])))

    def _restore(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_option(group, "lr", rate if isinstance(group["lr"], Tensor) else float(rate))

    def _resumed_rates(self, rates_at: Callable[[int], list[Any]]) -> list[Any]:
        """The first rates of a schedule that builds on the present ones, and was made with `last_epoch`.

        A group can be at this step's rate, at the one before, or if nothing was loaded at its first. Any
        other rate is the work of another scheduler or of the program, and stays.
        """
        known = [rates_at(self.last_epoch - 1)]
        if _loaded_options(self.optimizer) is None:
            known.append(self.base_lrs)
        return [
            due if any(math.isclose(rate, each, rel_tol=1e-6) for each in earlier) else rate
            for rate, due, *earlier in zip(self._rates(), rates_at(self.last_epoch), *known)
        ]

    def _rewind(self) -> None:
        """Goes back to before the first step, but for the rates."""
        self.last_epoch, self._step_count = -1, 1

    def get_last_lr(self) -> list[Any]:
        """The rate that the latest step gave each group."""
        return self._last_lr

    def get_lr(self) -> list[Any]:
        """The rates for step `last_epoch`. Many schedules work them out from the groups' present rates."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: Any = None) -> None:
        """Moves on by one step, or jumps to `epoch`. Call it after the optimizer's `step()`."""
        if self._step_count == 1 and not has_stepped(self.optimizer):
            import warnings

            warnings.warn(
                "the scheduler stepped before the optimizer did, so the schedule's first rate is never used",
                stacklevel=2,
            )
        self._step_count += 1
        self._advance(epoch)

    def _advance(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._follow(closed_form or self.get_lr)

    def _follow(self, schedule: Callable[[], list[Any]]) -> None:
        self._get_lr_called_within_step = True  # subclasses in other libraries warn if it is not
        try:
            self._set_rates(schedule())
        finally:
            self._get_lr_called_within_step = False

    def _set_rates(self, rates: Iterable[Any]) -> None:
        groups, rates = self.optimizer.param_groups, list(rates)
        if len(rates) < len(groups):
            raise ValueError(
                f"the scheduler has rates for {len(rates)} of {len(groups)} parameter groups; "
                "make a new scheduler after add_param_group()"
            )
        for group, rate in zip(groups, rates):
            set_option(group, "lr", rate)
        self._last_lr = self._rates()

    def _rates(self) -> list[Any]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]


class _LRScheduler(LRScheduler):
    """The older name of LRScheduler, which many programs derive from."""
