"""Into a level and out of it, in a way that gradients follow.

There is one graph, of the tensors that the function saw. A backward pass that comes to a level's exit goes
back into it: the gradient is mapped again, or its value and tangent change places, which transposes forward
mode. Where it flows on to a tensor that was not under the level, the engine collapses it, as it undoes a
broadcast. A pass that starts under a level collapses nothing, so each slice gets its own gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from penlight import _C
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import levels_among, levels_in, parts_of, thread
from penlight._transforms.level import Level
from penlight.autograd.function import Function


class _Split(Function):
    _crosses_levels = True

    @staticmethod
    def forward(ctx: Any, level: Level, tensor: Tensor) -> tuple[Tensor, ...]:
        ctx.level = level
        first, *tangent = level.split(tensor)
        return first, *(each.clone() for each in tangent)  # autograd would not notice a write to it

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if ctx.level in thread.live:
            raise NotImplementedError(
                "this result has a tangent and also depends on an unpacked one; differentiate its primal"
            )
        if ctx.level not in thread.reopened:
            thread.reopened |= {ctx.level}
            ctx.level.passes += 1
        return None, join(ctx.level, *reversed(gradients))


class _Join(Function):
    _crosses_levels = True

    @staticmethod
    def forward(ctx: Any, level: Level, *parts: Tensor) -> Tensor:
        ctx.level = level
        return level.join(*parts)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if ctx.level in thread.reopened:
            return None, *reversed(split(ctx.level, gradients[0]))
        if ctx.level.is_batch:
            raise RuntimeError("vmap: inside it, differentiate with respect to the function's own arguments")
        return None, gradients[0], None


def split(level: Level, tensor: Tensor) -> tuple[Tensor, ...]:
    return (
        _Split.apply(level, tensor) if tensor.requires_grad and _C.is_grad_enabled() else level.split(tensor)
    )


def join(level: Level, *parts: Tensor) -> Tensor:
    is_recorded = _C.is_grad_enabled() and any(part.requires_grad for part in parts)
    return _Join.apply(level, *parts) if is_recorded else level.join(*parts)


@contextmanager
def following_writes(level: Level, originals: Sequence[Tensor], inputs: Sequence[Tensor]) -> Iterator[None]:
    """A block in which a write to one of `inputs` reaches the history of the original that it aliases."""
    histories = [input.grad_fn for input in inputs]
    for original, input in zip(originals, inputs):
        root = original if original._base is None else original._base
        if input.grad_fn is not None and root.requires_grad and root.is_leaf:
            _C.seal(input)
    yield
    for original, input, history in zip(originals, inputs, histories):
        if input.grad_fn is not history and _C.same_storage(written := split(level, input)[0], original):
            _C.take_history(original, written)


def settled(value: Any) -> Any:
    """The value without the tangents of levels that have ended."""
    if not isinstance(value, Tensor):
        return map_leaves(Tensor, settled, value)
    for level in levels_in(parts_of(value)):
        if level.is_active:
            continue
        if level.is_batch:
            raise RuntimeError(
                "this tensor has outlived its vmap; return it from the mapped function instead"
            )
        value = split(level, value)[0]
    return value


def fit_levels(gradient: Tensor, kept: frozenset[Level] | None) -> Tensor:
    """Collapses the levels that this pass went back into, but for those that its receiver was under."""
    for level in thread.reopened:
        if not (kept and level in kept) and level.has(gradient):
            gradient = level.collapsed(split(level, gradient))
    return gradient


def kept_by_leaf(levels: frozenset[Level]) -> frozenset[Level]:
    """A leaf's `.grad` stays under a level only for an enclosing pass, as a reentrant checkpoint needs."""
    return levels & thread.inherited


def run_pass(
    run: Callable[..., Sequence[Any]], outputs: Sequence[Tensor], seeds: Sequence[Any], capture: bool
) -> Sequence[Any]:
    """`run(outputs, seeds)`. A pass that accumulates goes on collapsing for the one that it is part of."""
    recording = _C.set_grad_enabled(True)
    try:
        outputs, seeds = settled((tuple(outputs), tuple(seeds)))
    finally:
        _C.set_grad_enabled(recording)
    outer = thread.reopened, thread.inherited, thread.live
    inherited = frozenset(() if capture else thread.reopened)
    live = levels_among([*outputs, *seeds]) - inherited
    if not capture and any(level.is_batch for level in live):
        raise RuntimeError("vmap: backward() has one .grad for all slices; use func.grad or autograd.grad")
    thread.reopened, thread.inherited, thread.live = inherited, inherited, live
    thread.library_depth += 1
    try:
        found = run(outputs, seeds)
        _C.set_grad_enabled(any(each is not None and each.requires_grad for each in found))
        return [None if each is None else fit_levels(each, None) for each in found]
    finally:
        _C.set_grad_enabled(recording)
        for level in thread.reopened - inherited:
            level.passes -= 1
        thread.reopened, thread.inherited, thread.live = outer
        thread.library_depth -= 1
