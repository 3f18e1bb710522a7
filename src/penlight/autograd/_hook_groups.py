"""One hook over the gradients of several tensors: `graph.register_multi_grad_hook`."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from penlight import _C
from penlight._core.hooks import RemovableHandle
from penlight._core.tensor import Tensor
from penlight.autograd.engine import current_pass


def _reached(starts: list[Any], neighbours: Callable[[Any], list[Any]]) -> set[Any]:
    found = set(starts)
    while starts:
        fresh = set(neighbours(starts.pop())) - found
        found |= fresh
        starts += fresh
    return found


def _hooks_to_run(outputs: Sequence[Tensor], inputs: Sequence[Tensor] | None) -> set[Any]:
    """The `Hooks` of all that gets a gradient in a pass from `outputs` to `inputs`, or to every leaf."""
    senders: defaultdict[Any, list[Any]] = defaultdict(list)

    def receivers(node: Any) -> list[Any]:
        following = [receiver for receiver, _ in node.next_functions if receiver is not None]
        for receiver in following:
            senders[receiver].append(node)
        return following

    nodes = _reached(list(map(_C.gradient_node, outputs)), receivers)
    if inputs is not None:
        nodes &= _reached(list(map(_C.gradient_node, inputs)), senders.__getitem__)
    return {(node if node._leaf is None else node._leaf)._hooks for node in nodes}


class HookGroup:
    def __init__(self, places: list[Any], fn: Callable[..., Any], waits: bool) -> None:
        self.places = list(map(weakref.ref, places))  # each tensor's `Hooks`, which hold the group
        self.fn, self.waits = fn, waits

    def receive(self, at: int, gradient: Tensor | None) -> None:
        assert current_pass.ends is not None
        outputs, inputs, notes = current_pass.ends
        if not self.waits:
            if self not in notes and gradient is not None:
                notes[self] = None
                self.fn(gradient)
            return
        if _hooks_to_run not in notes:
            notes[_hooks_to_run] = _hooks_to_run(outputs, inputs) - {None}
        if self not in notes:
            notes[self] = {}, sum(place() in notes[_hooks_to_run] for place in self.places)
        arrived, expected = notes[self]
        arrived[at] = gradient
        if len(arrived) == expected:
            del notes[self]
            self.fn([arrived.get(at) for at in range(len(self.places))])


class GroupMember:
    """A tensor's hook. Unlike others it is called with None too, so that the group can count."""

    def __init__(self, group: HookGroup, at: int) -> None:
        self.group, self.at = group, at

    def __call__(self, gradient: Tensor | None) -> None:
        self.group.receive(self.at, gradient)


class GroupHandle(RemovableHandle):
    def __init__(self, handles: list[RemovableHandle]) -> None:
        super().__init__({})
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()
