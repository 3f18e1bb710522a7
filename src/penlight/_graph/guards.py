"""What a capture assumed of sizes and values that can vary, and the errors that it raises."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CAPTURE = os.path.dirname(__file__) + os.sep

# Why a guard is there:
#   branch        the program tested the condition, and took one path
#   precondition  it did so, and the other path raises
#   fixed         it needed a plain number, as in int()
#   rank          the number of an op's results, or of their dimensions, follows from the condition
#   given         the caller or the program declared it, or arithmetic on sizes relied on it
Kind: TypeAlias = Literal["branch", "precondition", "fixed", "rank", "given"]


class CaptureError(RuntimeError):
    """No graph does what the program does."""


class UnsupportedOp(CaptureError):
    """The graph has no form for an op, or for this use of it."""


class DataDependent(CaptureError):
    """The program's path depends on the values in its inputs."""


class SizeIsFixed(CaptureError):
    """The program works at only one value of a size that was declared dynamic."""


class Unsupported(Exception):
    """Why an op cannot be kept. Whoever catches it adds the op's name and the program's line."""


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_line() -> str:
    """The innermost line that runs outside penlight, as a traceback shows it."""
    frame = next((frame for frame in frames() if not frame.f_code.co_filename.startswith(_LIBRARY)), None)
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}, in {frame.f_code.co_name}' + (f"\n    {text}" if text else "")


class Caller(NamedTuple):
    """A function that has made a guard: its globals, and the names that it uses."""

    module: dict[str, Any]
    names: tuple[str, ...]
    kind: Kind


@dataclass(eq=False)
class Origin:
    """Why a number varies.

    An input's axis is `declared` dynamic, or `auto` (static if need be), or `free` (checked if need be).
    A `measured` size is one for which no formula is known. Others follow the model's `state`, or `data`.
    """

    kind: Literal["declared", "auto", "free", "measured", "state", "data"]
    name: str
    guards: Guards
    assumption: Any = None  # such as `size >= 1`, which becomes a guard once something relies on it

    @property
    def is_axis(self) -> bool:
        return self.kind in ("declared", "auto", "free")


@dataclass(eq=False)
class Guard:
    """A condition that held for the example. `nodes` check it in the graph."""

    condition: Any
    kind: Kind
    line: str
    op: str | None  # that was running, if the program itself did not ask
    nodes: list[Any] = field(default_factory=list)
    always_raises: bool = False  # on the other path, whatever else the program might test

    @property
    def text(self) -> str:
        return self.condition.text

    @property
    def reads_data(self) -> bool:
        return any(origin.kind == "data" for origin in self.condition.origins)


@dataclass(eq=False)
class Guards:
    """The findings of one run. An error is kept as well as raised, in case the program catches it."""

    reversed: frozenset[str] = frozenset()  # conditions that are to get the wrong answer, to see what follows
    active: bool = True
    op: str | None = None  # that the program has called, while it runs
    line: str | None = None  # of the program, if that is no longer running
    found: dict[str, Guard] = field(default_factory=dict)
    callers: dict[Any, Caller] = field(default_factory=dict)
    on_guard: Callable[[Guard], None] | None = None
    failure: CaptureError | None = None
    _open_sizes: int = 0

    def __iter__(self) -> Iterator[Guard]:
        return iter(list(self.found.values()))

    def fresh_name(self, stem: str) -> str:
        """For a number that is no formula of the inputs' sizes."""
        self._open_sizes += 1
        return f"{stem}#{self._open_sizes}"

    def fail(self, reason: str, error: type[CaptureError] = CaptureError) -> NoReturn:
        failure = error(f"{reason}\n{self.line or user_line()}")
        self.failure = self.failure or failure
        raise failure

    def note(self, condition: Any, kind: Kind) -> bool:
        """Records a condition that holds for the example. Gives whether to tell the program that it does."""
        if not self.active:
            return True
        frame = next(frame for frame in frames() if not frame.f_code.co_filename.startswith(_CAPTURE))
        self.callers[frame.f_code, kind] = Caller(frame.f_globals, frame.f_code.co_names, kind)
        guard = self.found.get(condition.text)
        if guard is None:
            guard = self.found[condition.text] = Guard(condition, kind, self.line or user_line(), self.op)
        elif guard.kind == "branch":
            guard.kind = kind
        if self.on_guard is not None:
            self.on_guard(guard)
        return kind != "branch" or condition.text not in self.reversed

    def drop(self, guard: Guard) -> None:
        del self.found[guard.text]
        for node in guard.nodes:
            node.graph.erase_node(node)

    def axes_to_fix(self, fixes: Callable[[Guard], bool]) -> set[str]:
        """The `auto` axes in the guards that are chosen. Raises if a `declared` one is in them."""
        names: set[str] = set()
        for guard in filter(fixes, self):
            origins = guard.condition.origins
            if all(origin.kind == "auto" for origin in origins):
                names |= {origin.name for origin in origins}
            elif all(origin.is_axis and origin.kind != "free" for origin in origins):
                size = guard.condition.operands[0].text
                if guard.op is not None:
                    reason = (
                        f"cannot export {guard.op}: it needs a fixed number, but has the dynamic size {size}"
                    )
                elif guard.kind == "fixed":
                    reason = (
                        f"the dynamic size {size} is used where only a fixed number will do, as in int(), "
                        "range(), math.log() or a loop over a tensor; use x.size(0), //, ** and tensor ops, "
                        "or make the axis static"
                    )
                else:
                    reason = f"the model takes this path only where {guard.text}; make the axis static"
                raise SizeIsFixed(f"{reason}\n{guard.line}")
        return names

    def refuse_data(self, kind: Kind) -> None:
        """Raises if a guard of this kind is on the inputs' values, where it would fail for most inputs."""
        for guard in self:
            if guard.kind == kind and guard.reads_data:
                reason = (
                    "control flow depends on the inputs' values, through bool() or a comparison; "
                    "use cond() or where()"
                    if kind == "branch"
                    else "int(), float() or the like needs a plain number, but has one that depends on the "
                    "inputs' values; use item(), whose result stays in the graph, or compute with tensors"
                )
                within = f"cannot export {guard.op}: " if guard.op else ""
                raise DataDependent(f"{within}{reason}\n{guard.line}")
