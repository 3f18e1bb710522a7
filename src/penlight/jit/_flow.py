"""Builds a routine's blocks: where values are kept, and how paths part and meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from penlight.jit._machine import ALWAYS, NOTHING, Block, Step, fetcher, pure
from penlight.jit._program import damaged

MOST_STEPS = 300_000  # of the work of lowering one function, of which an op takes about six


@dataclass(frozen=True, slots=True, eq=False)
class Fixed:
    """A value that is known before the code runs."""

    value: Any


@dataclass(frozen=True, slots=True)
class Symbol:
    """A dotted name, such as a function's. It is never a value."""

    name: str


Value: TypeAlias = "int | Fixed | Symbol | tuple[Value, ...]"  # an int is a slot
Variables: TypeAlias = dict[str, Any]
Path: TypeAlias = tuple[Block, Variables]
NONE = Fixed(None)


def _same(value: Any) -> Any:
    return value


def _packed(*items: Any) -> tuple[Any, ...]:
    return items


class Flow:
    """`block` is where the next step goes, and is None where no path leads."""

    def __init__(self, count: int) -> None:
        self.fixed: dict[int, Any] = {NOTHING: None, ALWAYS: True}
        self.size = 2 + count
        self.blocks = [Block()]
        self.block: Block | None = self.blocks[0]
        self.variables: Variables = {}
        self.place = "", 0
        self.work = 0

    def spend(self, amount: int = 1) -> None:
        self.work += amount
        if self.work > MOST_STEPS:
            raise damaged(f"a function has more than {MOST_STEPS} steps")

    def new_slot(self) -> int:
        self.size += 1
        return self.size - 1

    def slot(self, value: Value) -> int:
        if isinstance(value, int):
            return value
        if isinstance(value, tuple):
            if len(known := [each.value for each in value if isinstance(each, Fixed)]) == len(value):
                return self.slot(Fixed(tuple(known)))
            return self.container("prim::TupleConstruct", _packed, *value)
        if not isinstance(value, Fixed):
            raise damaged(f"the code uses {getattr(value, 'name', 'a function')} as a value")
        self.fixed[slot := self.new_slot()] = value.value
        return slot

    def step(self, label: str, function: Any, operands: Iterable[Value], result: int | None = None) -> Step:
        reads = [self.slot(each) for each in operands]
        result = self.new_slot() if result is None else result
        step = Step(label, reads, result, self.place, [function, fetcher(reads), result, ()])
        self.spend()
        if self.block is not None:
            self.block.steps.append(step)
        return step

    def emit(self, label: str, function: Callable[..., Any], *operands: Value) -> int:
        return self.step(label, function, operands).result

    def container(self, label: str, function: Callable[..., Any], *operands: Value, reads: Any = ()) -> int:
        """A step that only puts values together. It `reads` the containers at those positions."""
        step = self.step(label, function, operands)
        step.as_node, step.containers, step.gives_container = pure(function, len(operands)), reads, True
        return step.result

    def move(self, moves: Sequence[tuple[int, Value]]) -> None:
        """Fills the slots as if all at once."""
        pending = [(target, source) for target, value in moves if (source := self.slot(value)) != target]
        targets = {target for target, _ in pending}
        pending = [(x, self.emit("prim::Move", _same, y) if y in targets else y) for x, y in pending]
        for target, source in pending:
            self.step("prim::Move", _same, [source], target)

    def new_block(self) -> Block:
        self.blocks.append(Block())
        return self.blocks[-1]

    def jump(self, target: Block) -> None:
        if self.block is not None:
            self.block.test, self.block.exits = ALWAYS, (target,)
        self.block = None

    def leave(self) -> list[Path]:
        """Takes the current path away, to be joined with others."""
        block, self.block = self.block, None
        return [] if block is None else [(block, self.variables)]

    def fork(self, test: Value) -> tuple[list[Path], list[Path]]:
        """The path on which the test holds, and that on which it does not."""
        if isinstance(test, Fixed) and isinstance(test.value, int | float | None):
            return (self.leave(), []) if test.value else ([], self.leave())
        slot = self.slot(test)
        if self.block is None:
            return [], []
        self.spend(1 + len(self.variables) // 100)
        yes, no = self.new_block(), self.new_block()
        self.block.test, self.block.exits, self.block = slot, (yes, no), None
        return [(yes, self.variables.copy())], [(no, self.variables)]

    def join(self, paths: Sequence[Path]) -> bool:
        """Goes on from where the paths meet, if there are any. A variable must be set on all to live on."""
        if len(paths) < 2:
            self.block, self.variables = paths[0] if paths else (None, self.variables)
            return bool(paths)
        (_, first), *others = paths
        names = set(first).intersection(*(variables for _, variables in others))
        merged, slots = {name: first[name] for name in names}, {}
        for name in sorted(name for name in names if any(x[name] is not first[name] for _, x in others)):
            if any(isinstance(variables[name], Symbol) for _, variables in paths):
                del merged[name]
            else:
                merged[name] = slots[name] = self.new_slot()
        after = self.new_block()
        for self.block, variables in paths:
            self.move([(slot, variables[name]) for name, slot in slots.items()])
            self.jump(after)
        self.block, self.variables = after, merged
        return True
