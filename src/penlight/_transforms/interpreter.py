"""What the core calls for an op, a write or a read of a tensor that is under a level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from penlight import _C
from penlight._core.grad_mode import enable_grad, no_grad
from penlight._core.pytree import leaves_of, map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import (
    SlicesDiffer,
    levels_among,
    levels_in,
    parts_of,
    thread,
    without_tangents,
)
from penlight._dispatch.registry import Op
from penlight._ops.shape.copies import detach
from penlight._transforms.batch import Batch
from penlight._transforms.crossings import fit_levels, kept_by_leaf, settled
from penlight._transforms.dual import Dual
from penlight._transforms.level import is_inexact
from penlight.autograd._linearized import as_variable, pulled
from penlight.autograd.function import Function

__all__ = [
    "agreed_values",
    "fit_levels",
    "interpret",
    "kept_by_leaf",
    "levels_in",
    "refuse_read",
    "settled",
    "write_parts",
]


def interpret(op: Op, args: tuple[Any, ...]) -> Any:
    level = None
    for value in args:
        for item in value if type(value) is tuple else (value,):
            if parts := parts_of(item):
                if not parts.level.is_active and not op.is_composite:
                    return _C.evaluate(op, settled(args))
                if level is None or parts.level.born > level.born:
                    level = parts.level
    thread.library_depth += 1
    try:
        if op.is_composite or level is None:
            return without_tangents(args[0]) if op is detach else _run_composite(op, args)
        recording = _C.set_grad_enabled(False)
        try:
            result = level.run(op, args)
        finally:
            _C.set_grad_enabled(recording)
        if recording:
            _C.record(op, args, result)
        return result
    finally:
        thread.library_depth -= 1


def _run_composite(op: Op, args: tuple[Any, ...]) -> Any:
    """Its definition runs on the whole batch, unless that has to take another path for each slice."""
    tensors = leaves_of(Tensor, args)
    versions = [tensor._version for tensor in tensors]
    try:
        return _C.call_definition(op, args)
    except SlicesDiffer:
        batches = [level for level in levels_among(tensors) if level.is_batch]
        writes_to_several = "writes" in op.facts.tags and not isinstance(args[0], Tensor)
        if not batches or writes_to_several or versions != [tensor._version for tensor in tensors]:
            raise

    name, writes = op.__name__, "writes" in op.facts.tags

    def on_slices(*slices: Tensor) -> Any:
        rest = iter(slices)
        first, *others = map_leaves(Tensor, lambda _: next(rest), args)
        if not writes:
            return _C.evaluate(op, (first, *others))
        copy = first.clone()  # the slices may share the target
        _C.evaluate(op, (copy, *others))
        return copy

    if writes:  # the backward pass needs the operands as they were
        tensors = [each.clone() if _C.same_storage(each, args[0]) else each for each in tensors]
    found = _Looped.apply(max(batches, key=lambda level: level.born), on_slices, name, *tensors)
    return args[0].copy_(found) if writes else found


class _Looped(Function):
    """A function of tensors, called on each slice. Its backward calls it again, in another such loop."""

    _passes_tangents = True

    @staticmethod
    def forward(ctx: Any, level: Batch, function: Callable[..., Any], name: str, *tensors: Tensor) -> Any:
        ctx.loop, draws = (level, function, name), level.draws
        result = level.loop(function, tensors, name)
        ctx.has_drawn = level.draws != draws
        ctx.save_for_backward(*tensors)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        (level, function, name), tensors, needs = ctx.loop, ctx.saved_tensors, ctx.needs_input_grad[3:]
        if ctx.has_drawn:
            raise NotImplementedError(f"vmap has no derivative for the random numbers of {name}")

        def pull(*slices: Tensor) -> tuple[Tensor, ...]:
            keeps_history, seeds = _C.is_grad_enabled(), slices[len(tensors) :]
            with enable_grad():
                inputs = [as_variable(x, keeps_history) if needed else x for x, needed in zip(slices, needs)]
                outputs = function(*inputs)
            ends = [
                y if isinstance(y, Tensor) else None
                for y in (outputs if isinstance(outputs, tuple) else [outputs])
            ]
            wanted = [x for x, needed in zip(inputs, needs) if needed]
            found = pulled(ends, wanted, seeds, keeps_history)
            return tuple(x.new_zeros(x.shape) if each is None else each for x, each in zip(wanted, found))

        found = iter(_Looped.apply(level, pull, name, *tensors, *gradients))
        return None, None, None, *(next(found) if needed else None for needed in needs)


@no_grad()
def write_parts(target: Tensor, source: Any) -> None:
    """`target.copy_(source)`, part by part. A plain target first comes under the level of the source."""
    if not is_inexact(target) and isinstance(source, Tensor):
        source = without_tangents(source)
    if not (parts_of(target) or parts_of(source)):
        target.copy_(source)
        return
    if not parts_of(target):
        parts_of(source).level.promote(target)
    level = parts_of(target).level
    if level.is_batch:
        settled(target)
        if level.has(source):
            source = level.whole(source[(None,) * (target.ndim - source.ndim)])
        level.whole(target).copy_(source)
        return
    primal, tangent = level.split(target)
    if not level.is_active:  # the tangent now belongs to whoever gave it or unpacked it
        source = settled(source)
        heir = parts_of(source).level if parts_of(source) else None
        if isinstance(heir, Dual) and not parts_of(primal):
            heir.take_over(target, parts_of(target))
            write_parts(target, source)
        else:
            primal.copy_(source)
        return
    values, slopes = level.split(source) if level.has(source) else (source, 0)
    tangent.copy_(slopes)
    primal.copy_(values)


def refuse_read() -> NoReturn:
    raise SlicesDiffer(
        "vmap: a mapped tensor has other values for each slice, so Python cannot read it, as item(), numpy() "
        "and `if` do; use tensor ops such as where()"
    )


def agreed_values(tensor: Tensor) -> Tensor:
    """What every slice holds. Only the library may ask, as its checks of arguments do."""
    tensor = without_tangents(settled(tensor))
    if not thread.library_depth:
        refuse_read()
    while parts := parts_of(tensor):
        whole = parts.level.whole(tensor)
        if not len(whole) or not (whole == whole[0]).all():
            refuse_read()
        tensor = whole[0]
    return tensor
