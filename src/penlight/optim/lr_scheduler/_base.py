"""The base of every schedule. Attributes have PyTorch's names, which state dicts and subclasses use."""

from __future__ import annotations

import contextlib
import functools

from penlight import Tensor
from penlight.optim.lr_scheduler._copies import (
    can_be_copied,
    driver_of,
    family,
    has_moved,
    parts_of,
    rates_of,
    snapshot,
    take_over_parts,
)
from penlight.optim.lr_scheduler._replay import Arrivals
from penlight.optim.optimizer import Group, Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

# In a state dict only if something else, such as a second scheduler, has been setting the rates.
RATES_IN_FORCE = "_rates_in_force"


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


def loaded_options(optimizer: Any) -> list[Group] | None:
    """`Optimizer._resumed`: None unless the optimizer has loaded a state and not stepped since."""
    found = (getattr(layer, "_resumed", None) for layer in _layers(optimizer))
    return next((options for options in found if options is not None), None)


def _is_loaded_before_training(optimizer: Optimizer) -> bool:
    """Whether the state that it has just loaded can be from before its first step."""
    return loaded_options(optimizer) is not None and all(
        isinstance(state, dict) and state.get("step", 1) == 0 for state in optimizer.state.values()
    )


def keep_loaded_options(optimizer: Optimizer) -> None:
    """Comes before a new scheduler changes anything, so that loading its state can undo the change."""
    if (kept := loaded_options(optimizer)) == []:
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


def _restoring_rates(load: Callable[..., Any]) -> Callable[..., Any]:
    """For a subclass that loads its parts' states: each sets the rates, but only one knows the right ones."""

    @functools.wraps(load)
    def load_state_dict(self: LRScheduler, *args: Any, **kwargs: Any) -> Any:
        if not (parts_of(vars(self)) and hasattr(self, "optimizer")):
            return load(self, *args, **kwargs)
        before, state = self._rates(), next(iter((*args, *kwargs.values())), None)
        result = load(self, *args, **kwargs)
        vars(self).pop(RATES_IN_FORCE, None)
        recorded = [vars(each).get("_last_lr") for each in (self, *parts_of(vars(self)))]
        # Any other rates were set by the subclass, or by a part that knew them to be in force.
        if isinstance(state, dict) and self._rates() in (before, *recorded):
            self._restore_from(state)
        return result

    return load_state_dict


class LRScheduler:
    """Sets the learning rate of each parameter group on every `step()`. A subclass defines `get_lr`.

    `last_epoch` is the number of the latest step: -1 to start, and otherwise to resume with an optimizer
    whose state has been loaded.
    """

    _is_initial = False
    _get_lr_called_within_step = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "load_state_dict" in vars(cls) and not cls.__module__.startswith(f"{__package__}."):
            cls.load_state_dict = _restoring_rates(cls.load_state_dict)  # type: ignore[method-assign]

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
        self._arrive(last_epoch + 1, self._initial_step)

    def _arrive(self, step: int, first_step: Callable[[], None]) -> None:
        """Takes the first step. If that resumes a run, it may have built on the rates of another step."""
        arrivals = Arrivals.at(self.optimizer)
        arrivals.add(self, step)
        first_step()
        if step > 0 or _is_loaded_before_training(self.optimizer):
            settled = []
            # A subclass whose steps cannot be taken again, as one that needs a metric, keeps its first step.
            with contextlib.suppress(Exception):
                if all(map(can_be_copied, arrivals.schedulers)) and self._needs_replay(arrivals):
                    settled = arrivals.settle(loaded_options(self.optimizer) is not None)
            for group, rate in zip(self.optimizer.param_groups, settled):
                if rate is not None:
                    set_option(group, "lr", rate)
            if any(rate is not None for rate in settled):
                self._last_lr = self._rates()
        arrivals.close(self.optimizer)

    def _needs_replay(self, arrivals: Arrivals) -> bool:
        return bool(parts_of(vars(self))) or arrivals.newest_builds_on_rates()

    def _make_again(self) -> None:
        """Does again what making the parts and then the scheduler did, with no `last_epoch`."""
        for part in parts_of(vars(self)):
            part._make_again()
        self.last_epoch = -1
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
        if hasattr(self, "optimizer"):
            is_waiting = has_stepped(self.optimizer) and not any(
                has_moved(vars(each)) for each in family(self)
            )
            if is_waiting or self._rates() != state.get("_last_lr"):
                state[RATES_IN_FORCE] = self._rates()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict()` gave, and puts the optimizer at the rates that it had then.

        If the optimizer has just loaded a state of its own, those rates hold.
        """
        was_idle = not has_moved(vars(self))
        vars(self).update(take_over_parts(self, state_dict))
        vars(self).pop(RATES_IN_FORCE, None)
        self._restore_from(state_dict, was_idle)

    def _restore_from(self, state: dict[str, Any], was_idle: bool = False) -> None:
        if (loaded := loaded_options(self.optimizer)) is not None:
            for group, options in zip(self.optimizer.param_groups, loaded):
                for name, value in options.items():
                    set_option(group, name, value)
        elif RATES_IN_FORCE in state:
            self._restore(state[RATES_IN_FORCE])
        elif (saved := parts_of(state)) and can_be_copied(self):
            # A part that is pickled whole brings its optimizer along.
            self._restore(rates_of(saved[0].optimizer))
        else:
            # Schedulers step in the order that they were made, so the last one's rates were in force.
            made = Arrivals.schedulers_of(self.optimizer)
            rivals = made if any(each is self for each in made) else [self]
            moved = [each for each in map(driver_of, rivals) if has_moved(vars(each))]
            if moved or not was_idle:  # one that still waits for its turn knows nothing of the rates
                self._restore(getattr(moved[-1] if moved else self, "_last_lr", []))

    def _restore(self, rates: list[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            set_option(group, "lr", rate if isinstance(group["lr"], Tensor) else float(rate))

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
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        closed_form = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._follow(closed_form or self.get_lr)

    def _follow(self, schedule: Callable[[], list[Any]]) -> None:
        if not self._is_initial:
            Arrivals.end(self.optimizer)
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
        return rates_of(self.optimizer)


class _LRScheduler(LRScheduler):
    """The older name of LRScheduler, which many programs derive from."""


def _warn_get_lr_called_within_step(lr_scheduler: LRScheduler) -> None:
    if not lr_scheduler._get_lr_called_within_step:
        import warnings

        warnings.warn(
            "get_lr() computes the next rates; for those in force, call get_last_lr()", stacklevel=3
        )
