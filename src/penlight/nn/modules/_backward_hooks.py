"""Shows hooks the gradients that enter and leave a module."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.overrides import TorchFunctionMode
from penlight.autograd import Function
from penlight.nn.functional import linear

Gradients = tuple[Tensor | None, ...]
Hook = Callable[..., Any]


class BackwardHookFunction(Function):
    """The identity, whose backward pass hands the gradients to `listener` and goes on with its answer."""

    _passes_tangents = True

    @staticmethod
    def forward(ctx: Any, listener: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.listener = listener
        ctx.set_materialize_grads(False)
        return tuple(tensor.view_as(tensor) for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, *ctx.listener(gradients)


def _tap(values: tuple[Any, ...], listener: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`values` with a tap on those that need gradients, or None if none does.

    The listener takes and returns one gradient per value.
    """
    places = [at for at, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places or not penlight.is_grad_enabled():
        return None
    count = len(values)

    def listen(gradients: Gradients) -> Gradients:
        found = dict(zip(places, gradients))
        answer = listener(tuple(found.get(at) for at in range(count)))
        return tuple(answer[at] for at in places)

    tapped = dict(zip(places, BackwardHookFunction.apply(listen, *(values[at] for at in places))))
    return tuple(tapped.get(at, value) for at, value in enumerate(values))


def _run(hooks: Sequence[Hook], module: object, gradients: Gradients, *others: Gradients) -> Gradients:
    for hook in hooks:
        if (answer := hook(module, gradients, *others)) is not None:
            if len(answer) != len(gradients):
                raise RuntimeError(
                    f"a backward hook got {len(gradients)} gradients but returned {len(answer)}"
                )
            gradients = tuple(answer)
    return gradients


class GradientTaps:
    """Runs the full backward hooks of one call of a module."""

    def __init__(self, module: object, before: Sequence[Hook], after: Sequence[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.grad_output: Gradients | None = None
        self.input_count, self.inputs_tapped = 0, False

    def tap_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tap(args, self._leave) if self.after else None
        self.input_count, self.inputs_tapped = len(args), tapped is not None
        return tapped or args

    def tap_outputs(self, output: Any) -> Any:
        if not (self.before or self.after):
            return output
        if not isinstance(output, Tensor | tuple):
            import warnings

            kind = type(output).__name__
            warnings.warn(f"backward hooks need a tensor or a tuple as output, not {kind}", stacklevel=4)
            return output
        tapped = _tap(output if isinstance(output, tuple) else (output,), self._enter)
        if tapped is None:
            return output
        if isinstance(output, Tensor):
            return tapped[0]
        return type(output)(*tapped) if hasattr(output, "_fields") else type(output)(tapped)

    def _enter(self, grad_output: Gradients) -> Gradients:
        grad_output = _run(self.before, self.module, grad_output)
        if self.inputs_tapped:
            self.grad_output = grad_output
        else:
            grad_input = _run(self.after, self.module, (None,) * self.input_count, grad_output)
            if any(gradient is not None for gradient in grad_input):
                raise RuntimeError(
                    "a backward hook returned a gradient, but no input of the module needs one"
                )
        return grad_output

    def _leave(self, grad_input: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        if grad_output is None:  # these gradients did not come through the outputs, as in a second derivative
            return grad_input
        return _run(self.after, self.module, grad_input, grad_output)


def _linear_by_products(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if input.ndim == 0 or weight.ndim != 2 or not (bias is None or bias.ndim == 1):
        return linear(input, weight, bias)
    rows = input if input.ndim == 2 else input.reshape(input.shape[:-1].numel(), input.shape[-1])
    output = rows.mm(weight.t()) if bias is None else bias.addmm(rows, weight.t())
    return output if input.ndim == 2 else output.view(*input.shape[:-1], len(weight))


class _PlainProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain = func is linear and not types
        return (_linear_by_products if is_plain else func)(*args, **(kwargs or {}))


def with_plain_products(forward: Callable[[], Any]) -> Any:
    """Records `linear` as the ops that PyTorch does, since a hook on the last one sees its operands."""
    with _PlainProducts():
        return forward()


def hook_last_node(module: object, output: Any, hooks: Sequence[Hook]) -> None:
    """Puts `hooks` on the op that made the first tensor of `output`."""
    while hooks and not isinstance(output, Tensor):
        output = next(iter(output.values())) if isinstance(output, Mapping) else output[0]
    owner = weakref.ref(module)
    for hook in hooks:
        if output.grad_fn is not None:
            output.grad_fn.register_hook(lambda *gradients, hook=hook: hook(owner(), *gradients))
