"""Hands long runs of ops without a branch to `Replay`, which runs their kernels with no Python between."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from penlight import Tensor
from penlight._core.pytree import leaves_of
from penlight._graph.graph import Graph
from penlight._graph.replay import Replay

if TYPE_CHECKING:
    from penlight.jit._machine import Step

_MOST_STEPS = 2000
_FEWEST_OPS = 6  # for which a replay repays the look-up of its tape


class Stretch:
    """A module's attributes are read before it starts, which is right because no step of it sets one."""

    def __init__(self, steps: Sequence[Step], fixed: Mapping[int, Any]) -> None:
        self.steps = [step for step in steps if not step.attribute]
        made = {step.result for step in steps}
        self._cleared = [slot for step in steps for slot in step.code[3] if slot not in made]
        self._results = [step.result for step in _escaping(steps) if not step.attribute]
        self._attributes = [(step.result, *step.attribute[:2]) for step in _escaping(steps) if step.attribute]
        self._states: list[tuple[Any, Any]] = []  # a table and a key, as the next
        self._inputs: list[tuple[Any, Any]] = []  # with no table, for a slot
        graph, values = Graph(), dict[int, Any]()

        def source(table: Any, key: Any, is_state: bool) -> Any:
            (self._states if is_state else self._inputs).append((table, key))
            return graph.get_attr("state") if is_state else graph.placeholder("input")

        def entering(slot: int) -> Any:
            if slot in attributes:
                table, name, is_steady = attributes[slot]
                return source(table, name, is_steady and isinstance(table.get(name), Tensor))
            if slot not in fixed:
                return source(None, slot, False)
            return source(fixed, slot, True) if isinstance(fixed[slot], Tensor) else fixed[slot]

        # One that only later steps read stays out, since it may need a gradient.
        attributes = {step.result: step.attribute for step in steps if step.attribute}
        for step in self.steps:
            for slot in step.reads:
                if slot not in values:
                    values[slot] = entering(slot)
            target, args, kwargs = step.as_node([values[slot] for slot in step.reads])
            values[step.result] = graph.create_node("call_function", target, args, kwargs, "step")
        graph.output(tuple(values[slot] for slot in self._results))
        self._replay = Replay(graph)

    def __call__(self, slots: list[Any]) -> bool:
        """Whether it has done the steps. If not, it has changed nothing."""
        states = tuple([table[key] for table, key in self._states])
        inputs = [slots[key] if table is None else table[key] for table, key in self._inputs]
        results = self._replay(states, inputs, lambda: None)
        if results is None:
            return False
        for slot in self._cleared:
            slots[slot] = None
        for slot, value in zip(self._results, results):
            slots[slot] = value
        for slot, table, name in self._attributes:
            slots[slot] = table[name]
        return True


def _escaping(steps: Sequence[Step]) -> list[Step]:
    """Those whose results are read after the last."""
    found: dict[int, Step] = {}
    for step in steps:
        found[step.result] = step
        for slot in step.code[3]:
            found.pop(slot, None)
    return list(found.values())


def _usable(steps: Sequence[Step], fixed: Mapping[int, Any]) -> int:
    """How many of the first steps can be one stretch. Only tensors and numbers enter one or leave it."""
    made: set[int] = set()
    count = 0
    for step in steps:
        if not step.attribute:
            constants = [fixed[slot] for slot in step.reads if not isinstance(fixed.get(slot), Tensor | None)]
            containers = {step.reads[at] for at in step.containers}
            if any(slot not in made and slot not in fixed for slot in containers) or leaves_of(
                Tensor, constants
            ):
                break
            made.add(step.result)
        count += 1
    while leaving := [step for step in _escaping(steps[:count]) if step.gives_container]:
        count = steps.index(leaving[0])
    return count


def stretches(steps: Sequence[Step], fixed: Mapping[int, Any]) -> Iterator[tuple[list[Step], Stretch | None]]:
    """The steps in runs, each with the stretch that stands for it, if it has one."""
    for can_join, group in groupby(steps, lambda step: bool(step.as_node or step.attribute)):
        joining, start = list(group), 0
        while start < len(joining):
            count = _usable(joining[start : start + _MOST_STEPS], fixed) if can_join else len(joining)
            run = joining[start : (start := start + (count or 1))]
            # What follows the last op gains nothing, and may ask the size of a tensor that needs a gradient.
            ends = [at + 1 for at, step in enumerate(run) if can_join and step.gives_tensor]
            head = run[: _usable(run[: max(ends, default=0)], fixed)]
            if sum(step.gives_tensor for step in head) >= _FEWEST_OPS:
                yield head, Stretch(head, fixed)
                run = run[len(head) :]
            yield run, None
