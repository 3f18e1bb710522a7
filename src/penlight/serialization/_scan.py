"""Reads through a pickle without running it, and refuses one that could exhaust memory, time or the stack."""

from __future__ import annotations

import pickletools
import re
from pickle import UnpicklingError
from typing import Any

MOST_NESTING = 1000
MOST_TUPLE_ITEMS = 10**8  # with repeats spelt out: hashing a tuple visits every one

_CHANGES_FIRST = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"}
_CALLS_FIRST = {"REDUCE", "NEWOBJ", "NEWOBJ_EX"}
_ALLOCATES = re.compile(r"(torch|penlight)\b.*(Tensor|Storage)", re.S)
_NEVER_IN_WEIGHTS = {"INST", "OBJ", "EXT1", "EXT2", "EXT4"}


class _Value:
    """What is known of one object. `name` is that of a global, and `text` the value of a string or of ()."""

    __slots__ = ("depth", "items", "name", "text")

    def __init__(self, depth: int = 0, items: int = 1, name: str | None = None, text: Any = None) -> None:
        self.depth, self.items, self.name, self.text = depth, items, name, text


class _Scanner:
    def __init__(self, weights_only: bool) -> None:
        self.weights_only = weights_only
        self.stack: list[_Value] = []
        self.outer_stacks: list[list[_Value]] = []
        self.memo: dict[int, _Value] = {}

    def take(self, opcode: pickletools.OpcodeInfo) -> list[_Value]:
        count, marked = len(opcode.stack_before), []
        if pickletools.markobject in opcode.stack_before:
            marked, self.stack = self.stack, self.outer_stacks.pop()
            count = opcode.stack_before.index(pickletools.markobject)
        return [self.stack.pop() for _ in range(count)][::-1] + marked

    def combine(self, name: str, parts: list[_Value]) -> _Value:
        if self.weights_only and name in _CHANGES_FIRST and parts[0].name is not None:
            raise UnpicklingError(
                f"the checkpoint would modify {parts[0].name} itself, which no set of weights does"
            )
        is_sized = name in _CALLS_FIRST and [part.text for part in parts[1:]] != [()]  # or it is empty
        if self.weights_only and is_sized and _ALLOCATES.fullmatch(parts[0].name or ""):
            raise UnpicklingError(f"the checkpoint would call {parts[0].name}, which no set of weights does")
        if name in _CALLS_FIRST and (parts[0].name or "").endswith(" _get_layout"):
            return _Value(name="a layout")  # the whole process shares it
        if name == "STACK_GLOBAL":
            return _Value(name=f"{parts[0].text} {parts[1].text}")
        result = parts.pop(0) if name in _CHANGES_FIRST else _Value()
        if name == "TUPLE" and not parts:
            result.text = ()
        is_hashed = name.startswith("TUPLE") or name == "FROZENSET"
        if is_hashed or self.weights_only:  # a trusted file may hold a long chain of linked objects
            result.depth = max([result.depth, *(part.depth + 1 for part in parts)])
        if is_hashed:
            result.items += sum(part.items for part in parts)
        if result.depth > MOST_NESTING:
            raise UnpicklingError(f"the checkpoint nests objects more than {MOST_NESTING} deep")
        if result.items > MOST_TUPLE_ITEMS:
            raise UnpicklingError(f"the checkpoint has a tuple of more than {MOST_TUPLE_ITEMS} items in all")
        return result

    def step(self, opcode: pickletools.OpcodeInfo, argument: Any, position: int) -> None:
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            index = len(self.memo) if argument is None else argument
            if index > position:  # the unpickler makes room for every lower index
                raise UnpicklingError(
                    f"the checkpoint numbers an object {index}, but is too short to have so many"
                )
            self.memo[index] = self.stack[-1]
        elif name.endswith("GET"):
            self.stack.append(self.memo[argument])
        elif name == "MARK":
            self.outer_stacks.append(self.stack)
            self.stack = []
        elif name == "DUP":
            self.stack.append(self.stack[-1])
        elif name == "POP" and not self.stack:
            self.stack = self.outer_stacks.pop()
        elif self.weights_only and name in _NEVER_IN_WEIGHTS:
            raise UnpicklingError(
                f"the checkpoint uses the pickle instruction {name}, which no set of weights does"
            )
        elif opcode.stack_before:
            parts = self.take(opcode)
            if opcode.stack_after:
                self.stack.append(self.combine(name, parts))
        elif name == "EMPTY_TUPLE":
            self.stack.append(_Value(text=()))
        elif opcode.stack_after:
            self.stack.append(_Value(name=argument) if name == "GLOBAL" else _Value(text=argument))


def scan(stream: Any, weights_only: bool) -> None:
    """Leaves the stream just past the pickle. Every length that it declares has then been read in full."""
    scanner = _Scanner(weights_only)
    try:
        for position, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            scanner.step(opcode, argument, position)
    except (ValueError, LookupError) as error:
        raise UnpicklingError(f"the checkpoint's pickle is truncated or damaged ({error})") from error
