"""The entry points of the backward pass, and the steps of it that are rare enough for Python."""

from __future__ import annotations

import _thread
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.dtypes import dtype
from penlight._core.grad_mode import enable_grad
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format, device
from penlight._dispatch import levels, overrides
from penlight._dispatch.rules import format_strides
from penlight._names import upcalls
from penlight._ops.creation.factories import ones_like
from penlight._ops.shape.copies import _copy, _full
from penlight.autograd.anomaly_mode import show_failed_origin
from penlight.autograd.saved import GradientEdge

Tensors: TypeAlias = Tensor | GradientEdge | Sequence[Tensor | GradientEdge]
Seeds: TypeAlias = Tensor | Sequence[Tensor | None] | None


class _CurrentPass(_thread._local):
    # The outputs and inputs of this thread's innermost backward pass, and the notes that hooks keep in it.
    ends: tuple[Sequence[Tensor], Sequence[Tensor] | None, dict[Any, Any]] | None = None
    afterwards: list[Callable[[], None]] | None = None  # hooks add what to call when the outermost pass ends

    @property
    def has_targets(self) -> bool:
        """Whether the innermost pass is for some inputs only."""
        return self.ends is not None and self.ends[1] is not None


current_pass = _CurrentPass()


def queue_callback(callback: Callable[[], None]) -> None:
    """From a hook, has `callback` called when the backward pass ends."""
    if current_pass.afterwards is None:
        raise RuntimeError("a callback can be queued only during a backward pass")
    current_pass.afterwards.append(callback)


def _stand_in(end: Any) -> Any:
    """For an edge, a tensor whose gradient goes there, and which takes no memory."""
    if not isinstance(end, GradientEdge):
        return end
    shape, dtype, device = end.node._slots[end.output_nr]
    return _C.with_history(_full((), 0, dtype, device).expand(shape), end.node, end.output_nr)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Tensor):
        return (values,)
    return tuple(map(_stand_in, (values,) if isinstance(values, GradientEdge) else values))


def _seed(output: Tensor, given: Tensor | None) -> Tensor | None:
    if not isinstance(output, Tensor) or not isinstance(given, Tensor | None):
        raise TypeError(
            f"expected tensors to differentiate, but got {type(output).__name__} and {type(given).__name__}"
        )
    if given is not None:
        if given.shape != output.shape or given.is_complex() != output.is_complex():
            raise RuntimeError(
                f"the gradient of an output of shape {tuple(output.shape)} and {output.dtype} cannot have "
                f"shape {tuple(given.shape)} and {given.dtype}"
            )
        return given
    if not output.requires_grad:
        return None  # the core says so
    if output.numel() != 1 or output.is_complex():
        raise RuntimeError(
            f"only a real scalar output has an implied gradient, but this has shape {tuple(output.shape)} "
            f"and {output.dtype}; reduce it with sum(), or pass its gradient"
        )
    if _C.dispatches(output):
        return ones_like(output)
    return _full(output.shape, 1, output.dtype, output.device)


def _run(
    outputs: Tensors, seeds: Seeds, inputs: Any, capture: bool, retain: bool | None, create: bool
) -> Any:
    outputs = _as_tuple(outputs)
    given = (None,) * len(outputs) if seeds is None else _as_tuple(seeds)
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(given)} gradients for {len(outputs)} outputs")
    if inputs is not None and not inputs:
        raise RuntimeError("`inputs` is empty, so there is nothing to differentiate with respect to")
    seeds = list(map(_seed, outputs, given))
    modes, outer_ends = overrides._modes.stack, current_pass.ends
    if modes:
        overrides._set_modes(())
    current_pass.ends = outputs, inputs, {}
    outer = current_pass.afterwards
    current_pass.afterwards = afterwards = [] if outer is None else outer
    subclasses = _C.set_subclass_overrides(False)
    casts = _C.set_autocast(0)  # derivatives run in the types that the forward pass chose
    try:
        rest = inputs, capture, create if retain is None else retain, create
        if levels.have_been_used:
            found = upcalls.run_pass(lambda *ends: _C.run_backward(*ends, *rest), outputs, seeds, capture)
        else:
            found = _C.run_backward(outputs, seeds, *rest)
        for callback in afterwards if outer is None else ():
            callback()
        return found
    except Exception:
        show_failed_origin()
        raise
    finally:
        _C.set_autocast(casts)
        _C.set_subclass_overrides(subclasses)
        current_pass.ends, current_pass.afterwards = outer_ends, outer
        if modes:
            overrides._set_modes(modes)


def _targets(inputs: Any) -> tuple[Tensor, ...]:
    targets = _as_tuple(inputs.values() if isinstance(inputs, Mapping) else inputs)
    for at, target in enumerate(targets):
        if not isinstance(target, Tensor):
            raise RuntimeError(f"`inputs` must be tensors, but input {at} is {type(target).__name__}")
        if not target.requires_grad:
            raise RuntimeError(f"input {at} does not require grad, so it is not part of any graph")
    return targets


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Seeds = None,
    inputs: Tensors | Mapping[str, Tensor] | None = None,
) -> None:
    """Adds the gradient of `tensors` to the `.grad` of every leaf they depend on, or of `inputs` only.

    `grad_variables` is an older name for `grad_tensors`.
    """
    if grad_variables is not None:
        if grad_tensors is not None:
            raise RuntimeError("grad_variables is an older name for grad_tensors; give only one of them")
        grad_tensors = grad_variables
    if inputs is not None:
        inputs = _targets(inputs)
        for tensor in inputs:
            tensor.retain_grad()
    _run(tensors, grad_tensors, inputs, False, retain_graph, create_graph)


def _seed_rows(seeds: Seeds) -> list[tuple[Tensor, ...]]:
    given = (None,) if seeds is None else _as_tuple(seeds)
    if not all(isinstance(seed, Tensor) for seed in given):
        raise RuntimeError("is_grads_batched needs a tensor in grad_outputs for every output")
    if not all(seed.ndim and len(seed) for seed in given):
        raise IndexError("is_grads_batched needs gradients with a first dimension of one or more rows")
    if len(set(map(len, given))) > 1:
        raise ValueError(f"is_grads_batched needs batches of one size, but got {list(map(len, given))}")
    return list(zip(*given))


def grad(
    outputs: Tensors,
    inputs: Tensors | Mapping[str, Tensor],
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradient of `outputs` with respect to each of `inputs`: a tuple, or a dict for a dict.

    No `.grad` changes.
    """
    if isinstance(inputs, Mapping):
        options = retain_graph, create_graph, only_inputs, allow_unused, is_grads_batched, materialize_grads
        return dict(zip(inputs, grad(outputs, _targets(inputs), grad_outputs, *options)))
    if materialize_grads and allow_unused is False:
        raise ValueError(
            "materialize_grads fills in the gradients of unused inputs, so it needs allow_unused"
        )
    inputs = _targets(inputs)
    if is_grads_batched:
        from penlight._ops.shape.joins import stack

        unused = allow_unused or materialize_grads
        rows = [
            grad(outputs, inputs, row, True, create_graph, True, unused, False, materialize_grads)
            for row in _seed_rows(grad_outputs)
        ]
        return tuple(None if column[0] is None else stack(column) for column in zip(*rows))
    gradients = list(_run(outputs, grad_outputs, inputs, True, retain_graph, create_graph))
    for at, input in enumerate(inputs):
        if gradients[at] is None and materialize_grads:
            gradients[at] = _full(input.shape, 0, input.dtype, input.device).requires_grad_(create_graph)
        elif gradients[at] is None and not allow_unused:
            raise RuntimeError(
                f"the outputs do not depend on input {at}; pass allow_unused=True to get None for it"
            )
    return tuple(gradients)


def fit_gradient(gradient: Tensor, shape: Ints, dtype: dtype, device: device, sender: object) -> Tensor:
    """Undoes the broadcasting, the promotion and the move of an input."""
    if gradient.shape != shape:
        pairs = zip(reversed(shape), reversed(gradient.shape))
        if len(shape) > gradient.ndim or any(size not in (1, given) for size, given in pairs):
            raise RuntimeError(
                f"{type(sender).__name__} gave a gradient of shape {tuple(gradient.shape)} "
                f"for an input of shape {tuple(shape)}"
            )
        gradient = gradient.sum_to_size(shape)
    gradient = (gradient if dtype.is_complex else gradient.real).to(dtype)
    return gradient if gradient.device is device else gradient.to(device)


def copy_for_leaf(gradient: Tensor, leaf: Tensor) -> Tensor:
    """A gradient in memory of its own, laid out like the leaf."""
    if _C.dispatches(gradient):
        return gradient.clone()
    strides = leaf.stride() if leaf._is_dense() else format_strides(leaf.shape, contiguous_format)
    return _copy(gradient, leaf.dtype, strides, leaf.device)


def differentiate_definition(
    definition: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: tuple[str, ...] | None,
    gradient: Any,
    wanted: tuple[bool, ...],
) -> list[Tensor | None]:
    """The gradient of each tensor argument of a fused op, by ops that autograd and the transforms follow."""
    tensors: list[Tensor] = []
    recording = _C.is_grad_enabled()

    def own_node(value: Any) -> Any:
        """Arguments may depend on each other, and only the direct dependence counts here."""
        if isinstance(value, Tensor):
            needed = wanted[len(tensors)]
            tensors.append(value.view_as(value) if recording else _C.detach(value).requires_grad_(needed))
            return tensors[-1]
        return tuple(map(own_node, value)) if type(value) is tuple else value

    values = list(map(own_node, arguments))
    positional = len(values) - len(keywords or ())
    with enable_grad():
        result = definition(*values[:positional], **dict(zip(keywords or (), values[positional:])))
    live = [pair for pair in zip(_as_tuple(result), _as_tuple(gradient)) if pair[0].requires_grad]
    inputs = [tensor for tensor, needed in zip(tensors, wanted) if needed]
    outputs, seeds = [output for output, _ in live], [seed for _, seed in live]
    found = iter(grad(outputs, inputs, seeds, create_graph=recording, allow_unused=True))
    return [next(found) if needed else None for needed in wanted]
