"""The forward pass of a custom Function under levels. Its backward gets the same tensors as they are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import all_slices, levels_among
from penlight._transforms.dual import Dual
from penlight._transforms.level import is_inexact, tensors_in
from penlight._transforms.tangent_rules import transpose
from penlight.autograd.function import Function, FunctionCtx, RefuseSecondDerivative


def run_forward(
    cls: type[Function], context: FunctionCtx, forward: Callable[..., Any], args: tuple[Any, ...]
) -> Any:
    """`forward(*args)`, or the class's own `vmap`, with the tangents that its `jvp` gives."""
    levels = sorted(levels_among(args), key=lambda level: level.born)
    duals = [level for level in levels if not level.is_batch]
    # Copies, since `forward` may write to an input.
    tangents = [map_leaves(Tensor, Tensor.clone, tuple(map(level.tangent, args))) for level in duals]
    recorded = context.needs_input_grad
    context.needs_input_grad = tuple(
        needed or any(each is not None for each in column) for needed, *column in zip(recorded, *tangents)
    )
    batches = [level for level in levels if level.is_batch]
    has_own_rule = (
        batches and cls.vmap is not Function.vmap and cls.setup_context is not Function.setup_context
    )
    returned = _by_own_rule(cls, batches[-1], args) if has_own_rule else forward(*args)
    if cls.setup_context is not Function.setup_context:
        cls.setup_context(context, args, returned)
    for level, given in zip(duals, tangents):
        returned = _with_tangents(cls, context, level, args, given, returned)
    context.needs_input_grad = recorded
    return returned


def _by_own_rule(cls: type[Function], level: Any, args: tuple[Any, ...]) -> Any:
    in_dims = tuple(0 if level.has(value) else None for value in args)
    found, out_dims = cls.vmap(level, in_dims, *(level.whole(x) if level.has(x) else x for x in args))

    def mapped(value: Any, dim: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(mapped, value, dim if isinstance(dim, tuple) else [dim] * len(value)))
        if dim is None or not isinstance(value, Tensor):
            return value
        if value.shape[dim] != level.batch_size:
            raise RuntimeError(f"{cls.__name__}.vmap gave {value.shape[dim]} slices, not {level.batch_size}")
        return level.join(value.movedim(dim, 0))

    return mapped(found, out_dims)


def _with_tangents(
    cls: type[Function], context: FunctionCtx, level: Dual, args: Any, given: Any, returned: Any
) -> Any:
    outputs = returned if isinstance(returned, tuple) else (returned,)
    for_backward = context._to_save
    if cls.jvp is Function.jvp:
        context._to_save = map_leaves(Tensor, level.primal, for_backward)
        found = transpose(partial(_pull, cls, context), map_leaves(Tensor, level.primal, outputs), given, 1)
    else:
        context._to_save = map_leaves(Tensor, level.primal, context._for_tangents)
        if context._materialize:
            given = [
                x.new_zeros(x.shape) if t is None and isinstance(x, Tensor) else t
                for x, t in zip(args, given)
            ]
        found = cls.jvp(context, *given)
        found = list(found) if isinstance(found, tuple) else [found]
        if len(found) != len(outputs):
            raise RuntimeError(f"{cls.__name__}.jvp gave {len(found)} tangents for {len(outputs)} outputs")
    replaced = {}
    for output, tangent in zip(outputs, found):
        if not isinstance(output, Tensor) or not is_inexact(output):
            continue
        new = level.primal(output)
        if tangent is not None and not any(output is each for each in context._non_differentiable):
            new = level.join(new, level.primal(tangent).clone())
        replaced[id(output)] = output.copy_(new) if any(output is each for each in context._dirty) else new

    def current(tensor: Tensor) -> Tensor:
        return tensor if any(tensor is arg for arg in args) else replaced.get(id(tensor), tensor)

    context._to_save, context._for_tangents = map_leaves(
        Tensor, current, (for_backward, context._for_tangents)
    )
    context._non_differentiable = tuple(replaced.get(id(each), each) for each in context._non_differentiable)
    return map_leaves(Tensor, lambda output: replaced.get(id(output), output), returned)


def _pull(cls: type[Function], context: FunctionCtx, *probes: Tensor | None) -> Any:
    """Without a `jvp`, the tangent comes from differentiating `backward`."""
    found = (cls.vjp if cls.backward is Function.backward else cls.backward)(context, *probes)
    found = found if isinstance(found, tuple) else (found,)
    for each in tensors_in(found):
        is_cut_off = not each.requires_grad and not each.is_meta and all_slices(each).any()
        if is_cut_off or isinstance(each.grad_fn, RefuseSecondDerivative._context_type):
            raise NotImplementedError(f"forward mode needs {cls.__name__}.jvp, or a differentiable backward")
    return found
