"""Random numbers under vmap. Every draw comes here, whether or not its operands are mapped."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core.generator import Generator
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import thread
from penlight._ops.random.fills import draw


def draw_under_vmap(
    target: Tensor, distribution: str, generator: Generator | None, parameters: tuple[Any, ...]
) -> Tensor:
    batches = thread.batches
    level = batches[-1]
    level.draws += 1
    if level.randomness == "error":
        raise RuntimeError("vmap: the function draws random numbers; pass randomness='different' or 'same'")
    if level.randomness == "same" and (level.is_looping or any(map(level.has, parameters))):
        raise RuntimeError("vmap: slices cannot have the same draws from distributions that are mapped")
    is_mapped = level.randomness == "different" and not level.is_looping
    values = _C.empty((*[level.batch_size] * is_mapped, *target.shape), None, target.dtype, target.device)
    thread.batches = batches[:-1]
    try:
        for part in values if is_mapped and distribution == "permutation" else [values]:
            draw(
                part,
                distribution,
                generator,
                *(map_leaves(Tensor, level.whole, parameters) if is_mapped else parameters),
            )
    finally:
        thread.batches = batches
    return target.copy_(level.join(values) if is_mapped else values)
