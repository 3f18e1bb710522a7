"""Runs a function that `_lowering.py` has turned into blocks of steps over a list of slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

Function = Callable[..., Any]
_FIRST_LOOK = 3  # the call before which a routine first looks for stretches
NOTHING, ALWAYS = 0, 1  # the slots that hold None and True
_REPLAYED = -1  # the slot that says whether the last stretch has done its steps


class Error(Exception):
    """What a `raise` or an `assert` in a loaded file's code raises."""


Error.__module__ = "penlight.jit"


def _all_slots(slots: list[Any]) -> tuple[list[Any]]:
    return (slots,)


def fetcher(slots: Sequence[int]) -> Function:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


@dataclass(eq=False, slots=True)
class Step:
    """`code` is what runs: a function, what fetches its arguments, the result's slot, and slots to clear."""

    label: str
    reads: Sequence[int]
    result: int
    place: tuple[str, int]  # a function's name and a line
    code: list[Any]
    # What `_stretches.py` needs. `as_node` takes its operands, and gives a node's target and arguments.
    as_node: Any = None
    attribute: tuple[Any, str, bool] | None = None  # a module's table, a name, and whether no code sets it
    containers: Sequence[int] = ()  # the positions of operands that are neither tensors nor plain values
    gives_container: bool = False
    gives_tensor: bool = False


def _place_of(steps: Sequence[Step]) -> str:
    """For an error in one of them."""
    if not steps:
        return "in a TorchScript method"
    (name, line), labels = steps[0].place, " or ".join(dict.fromkeys(step.label for step in steps))
    return f"at {labels}, {'on' if len(steps) == 1 else 'from'} line {line} of the file that has {name}"


def pure(function: Function, count: int) -> Function:
    """The `as_node` of a step whose result follows from its first `count` operands alone."""

    def target(*args: Any) -> Any:
        return function(*args[:count])

    vars(target)["is_arithmetic_on_sizes"] = True  # which `Replay` takes for that promise
    return lambda operands: (target, tuple(operands), {})


@dataclass(eq=False, slots=True)
class Block:
    """Steps, and then a jump by the value in `test`. With nowhere to jump, that value is the result."""

    steps: list[Step] = field(default_factory=list)
    test: int = NOTHING
    exits: tuple[Block, ...] = ()


def _live_on_entry(blocks: Sequence[Block], kept: set[int]) -> dict[Block, set[int]]:
    """The slots whose values may still be read, other than the `kept` ones."""
    live: dict[Block, set[int]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            slots = {block.test}.union(*map(live.__getitem__, block.exits))
            for step in reversed(block.steps):
                slots.discard(step.result)
                slots.update(step.reads)
            slots = {slot for slot in slots if slot not in kept}
            if slots != live[block]:
                live[block], changed = slots, True
    return live


def _clear_after_last_use(blocks: Sequence[Block], kept: set[int]) -> None:
    """A model then holds no more tensors than in Python, and fused ops store only what is read."""
    live = _live_on_entry(blocks, kept)
    for block in blocks:
        slots = {block.test}.union(*map(live.__getitem__, block.exits))
        for after in block.exits:  # what only the other branch reads
            if after.steps:
                stale = slots - live[after] - {block.test, after.steps[0].result}
                after.steps[0].code[3] += tuple(stale)
        for step in reversed(block.steps):
            step.code[3] += tuple(x for x in {step.result, *step.reads} if x not in slots and x not in kept)
            slots.discard(step.result)
            slots.update(step.reads)


class Routine:
    """The arguments go to the slots from 2 on. A slot in `contexts` holds the object of an open `with`."""

    def __init__(
        self,
        blocks: Sequence[Block],
        fixed: dict[int, Any],
        size: int,
        contexts: Sequence[int],
        leave: Function,
    ) -> None:
        self.blocks, self.fixed, self._contexts, self._leave = blocks, fixed, contexts, leave
        self._slots = [fixed.get(slot) for slot in range(size + 1)]  # the last is _REPLAYED
        _clear_after_last_use(blocks, {*fixed, *contexts})
        self._entry = self._linked(lambda steps, fixed: [(steps, None)])
        self._calls, self._next_look, self._joinable = 0, _FIRST_LOOK, 0

    def _linked(self, runs: Function) -> list[Any]:
        """The first block's code. A stretch is a jump over its own steps, which run if it declines."""
        code: dict[Block, list[Any]] = {block: [] for block in self.blocks}
        for block, part in code.items():
            steps: list[Any] = []
            for run, stretch in runs(block.steps, self.fixed):
                if stretch is None:
                    steps += [step.code for step in run]
                    continue
                after: list[Any] = []
                declined = [[step.code for step in run], ALWAYS, after, after]
                part += [*steps, [stretch, _all_slots, _REPLAYED, ()]], _REPLAYED, after, declined
                part, steps = after, []
            exits: list[Any] = [code[each] for each in block.exits] or [None]
            part += steps, block.test, exits[0], exits[-1]
        return code[self.blocks[0]]

    def _look_for_stretches(self) -> None:
        """A step can join one only after it has run, and so chosen its op."""
        from penlight.jit._stretches import stretches

        self._next_look = self._calls * 8
        joinable = sum(step.as_node is not None for block in self.blocks for step in block.steps)
        if joinable > self._joinable:
            self._joinable, self._entry = joinable, self._linked(stretches)

    def run(self, args: Sequence[Any]) -> Any:
        self._calls += 1
        if self._calls >= self._next_look:
            self._look_for_stretches()
        slots, block, fetch = self._slots.copy(), self._entry, None
        slots[2 : 2 + len(args)] = args
        try:
            while True:
                steps, test, yes, no = block
                for function, fetch, result, finished in steps:
                    slots[result] = function(*fetch(slots))
                    for slot in finished:
                        slots[slot] = None
                if yes is None:
                    return slots[test]
                block = yes if slots[test] else no
        except BaseException as error:
            for slot in reversed(self._contexts):
                if slots[slot] is not None:
                    self._leave(slots[slot])
            if not isinstance(error, Exception) or isinstance(error, RecursionError | MemoryError):
                raise
            failed = [step for block in self.blocks for step in block.steps if step.code[1] is fetch]
            where = _place_of(function.steps if fetch is _all_slots else failed)
            if isinstance(error, RuntimeError | Error | Warning):
                error.add_note(where)
                raise
            raise RuntimeError(f"{type(error).__name__}: {error}\n{where}") from error


class Node:
    """A step of a graph."""

    def __init__(self, step: Step, show: Callable[[int], str]) -> None:
        self._label = step.label
        self._text = f"{show(step.result)} = {step.label}({', '.join(map(show, step.reads))})"

    def kind(self) -> str:
        """Such as `aten::relu`."""
        return self._label

    def __repr__(self) -> str:
        return self._text


class Graph:
    """A method as penlight runs it, with all calls inlined: blocks of ops, each of which ends in a jump."""

    def __init__(self, routine: Routine, parameters: Sequence[str]) -> None:
        self._routine, self._names = routine, dict(enumerate(parameters, 2))

    def _show(self, slot: int) -> str:
        if slot not in self._routine.fixed:
            return f"%{self._names.get(slot, slot)}"
        value = self._routine.fixed[slot]
        return repr(value) if isinstance(value, int | float | str | None) else f"<{type(value).__name__}>"

    def nodes(self) -> list[Node]:
        return [Node(step, self._show) for block in self._routine.blocks for step in block.steps]

    def findAllNodes(self, kind: str, recurse: bool = True) -> list[Node]:
        return [node for node in self.nodes() if node.kind() == kind]

    def __repr__(self) -> str:
        names = {block: f"block{at}" for at, block in enumerate(self._routine.blocks)}
        lines = [f"graph({', '.join(map(self._show, self._names))}):"]
        for block, name in names.items():
            lines += [f" {name}:", *(f"  {Node(step, self._show)}" for step in block.steps)]
            targets = f" if {self._show(block.test)} else ".join(names[each] for each in block.exits)
            lines.append(f"  jump {targets}" if targets else f"  return {self._show(block.test)}")
        return "\n".join(lines)
