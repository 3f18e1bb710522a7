"""The schedulers that a scheduler holds, and copies of them that can step without disturbing anything."""

from __future__ import annotations

from types import MethodType, SimpleNamespace

from penlight import Tensor
from penlight.optim.optimizer import Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def snapshot(rate: Any) -> Any:
    """A rate that later steps leave alone: one that is a tensor is changed in place."""
    return rate.clone() if isinstance(rate, Tensor) else rate


def rates_of(optimizer: Any) -> list[Any]:
    return [snapshot(group["lr"]) for group in optimizer.param_groups]


def is_scheduler(value: Any) -> bool:
    return hasattr(type(value), "_make_again")


def parts_of(attributes: dict[str, Any]) -> list[Any]:
    """The schedulers among a scheduler's attributes, and in its lists and dicts."""
    found: dict[int, Any] = {}
    for value in attributes.values():
        entries = (
            value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        )
        found.update((id(entry), entry) for entry in entries if is_scheduler(entry))
    return list(found.values())


def family(scheduler: Any) -> Iterator[Any]:
    """The scheduler and all that it holds, at any depth."""
    seen, waiting = set(), [scheduler]
    while waiting:
        if id(member := waiting.pop(0)) not in seen:
            seen.add(id(member))
            yield member
            waiting += parts_of(vars(member))


def can_be_copied(scheduler: Any) -> bool:
    """False if a copy's steps could change another optimizer, or use up an iterator."""
    return not any(
        value is not scheduler.optimizer
        and (hasattr(type(value), "__next__") or isinstance(value, Optimizer))
        for member in family(scheduler)
        for value in vars(member).values()
    )


def has_moved(attributes: dict[str, Any]) -> bool:
    """Whether a scheduler with these attributes has stepped since it was made."""
    return attributes.get("_step_count", 0) > 1 or (attributes.get("last_epoch") or 0) > 0


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """Copies only what a step is likely to change. A scheduler may also refer to a whole model."""
    if id(value) in copies:
        return copies[id(value)]
    if is_scheduler(value):
        copies[id(value)] = twin = object.__new__(type(value))
        vars(twin).update(_copied(vars(value), copies))
        return twin
    if type(value) is dict:
        return {name: _copied(each, copies) for name, each in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_copied(each, copies) for each in value)
    if isinstance(value, MethodType):
        return MethodType(value.__func__, _copied(value.__self__, copies))
    return snapshot(value) if isinstance(value, Tensor) and value.numel() == 1 else value


def stand_in(optimizer: Any, rates: list[Any]) -> Any:
    """What a scheduler uses of an optimizer, with groups of its own that are at `rates`."""
    groups = [
        {name: each if name == "params" else snapshot(each) for name, each in {**group, "lr": rate}.items()}
        for group, rate in zip(optimizer.param_groups, rates)
    ]
    return SimpleNamespace(param_groups=groups, defaults=getattr(optimizer, "defaults", {}), _opt_called=True)


def twin_of(scheduler: Any, optimizer: Any) -> Any:
    """A copy of the scheduler that drives `optimizer`."""
    own = scheduler.optimizer
    copies = {id(own): optimizer, id(own.param_groups): optimizer.param_groups}
    copies.update(zip(map(id, own.param_groups), optimizer.param_groups))
    return _copied(scheduler, copies)


def take_over_parts(scheduler: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """Gives the scheduler's parts the states of their like in `attributes`, which drive another optimizer.

    Returns `attributes` with the scheduler's own parts in place of those.
    """
    copies: dict[int, Any] = {}
    waiting = [(vars(scheduler), attributes)]
    pairs = []
    while waiting:
        ours, theirs = waiting.pop()
        for name, value in theirs.items():
            for part, other in zip(parts_of({name: ours.get(name)}), parts_of({name: value})):
                if type(part) is type(other) and id(other) not in copies:
                    copies[id(other)] = part
                    if part is not scheduler:
                        pairs.append((part, other))
                        waiting.append((vars(part), vars(other)))
    copies.update(
        (id(other.optimizer), part.optimizer) for part, other in pairs if hasattr(other, "optimizer")
    )
    for part, other in pairs:
        vars(part).update(_copied(vars(other), copies))
    return {
        name: _copied(value, copies) if pairs and parts_of({name: value}) else value
        for name, value in attributes.items()
    }


def driver_of(scheduler: Any) -> Any:
    """The scheduler, or if it leaves its steps to a part and takes no note of the rates, that part."""
    moved = [part for part in parts_of(vars(scheduler)) if has_moved(vars(part))]
    if not (moved and can_be_copied(scheduler)):
        return scheduler
    twin = twin_of(scheduler, stand_in(scheduler.optimizer, rates_of(scheduler.optimizer)))
    noted = getattr(twin, "_last_lr", None)
    try:
        twin.step()
    except Exception:  # it needs a metric, or its schedule is over
        return moved[-1]
    return moved[-1] if getattr(twin, "_last_lr", None) is noted else scheduler
