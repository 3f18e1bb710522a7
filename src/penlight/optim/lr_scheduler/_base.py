"""The base of every schedule. Attributes have PyTorch's names, which state dicts and subclasses use."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim.optimizer import Group, Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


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


def has_stepped(optimizer: Any) -> bool:
    """Looks through wrappers, which derive from Optimizer and keep the real one as `optimizer`."""
    return optimizer is not None and (
        getattr(optimizer, "_opt_called", False) or has_stepped(getattr(optimizer, "optimizer", None))
    )


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """An argument that is either one value for all parameter groups, or a list with one for each."""
    count = len(groups_of(optimizer))
    if not isinstance(value, (list, tuple)):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} values, but the optimizer has {count} parameter groups")
    return list(value)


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
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict()` gave. The rates in force come with the optimizer's own state."""
        vars(self).update(state_dict)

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
            import warnings

            warnings.warn(
                f"the scheduler has rates for {len(rates)} of {len(groups)} parameter groups, so the others "
                "keep theirs; make a new scheduler after add_param_group()",
                stacklevel=5,
            )
        for group, rate in zip(groups, rates):
            set_option(group, "lr", rate)
        self._last_lr = self._rates()

    def _rates(self) -> list[Any]:
        return [snapshot(group["lr"]) for group in self.optimizer.param_groups]


class _LRScheduler(LRScheduler):
    """The older name of LRScheduler, which many programs derive from."""
