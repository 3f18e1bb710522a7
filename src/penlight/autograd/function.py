"""Ops whose forward and backward the user writes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core.grad_mode import no_grad
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import parts_of, without_history
from penlight._names import upcalls
from penlight._ops.shape.copies import _full
from penlight.autograd.anomaly_mode import is_anomaly_enabled, note_origin
from penlight.autograd.graph import Gradients, Node
from penlight.autograd.saved import SavedVariable


class FunctionCtx(Node):
    """What `forward` leaves for `backward`. It is also the `grad_fn` of the outputs."""

    _forward_cls: type[Function]
    needs_input_grad: tuple[bool, ...] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _for_tangents: tuple[Tensor, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materialize = True
    _saved: list[tuple[SavedVariable | None, int | None]] | None = None  # each with which output it is
    _is_released = False
    _tensor_inputs: list[bool]

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `saved_tensors`, which checks that nothing has written to them since."""
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise TypeError(
                    f"only tensors and None can be saved, not {type(tensor).__name__}; set an attribute"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor) -> None:
        """Keeps tensors for `saved_tensors` in `jvp`, which runs straight after `forward`."""
        self._for_tangents = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        """Declares the inputs that `forward` has written to. It must return them."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declares the outputs that gradients do not flow through."""
        self._non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, rather than None, for an output that was not used."""
        self._materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        if self._is_released:
            raise RuntimeError(
                f"{self.name()} has freed its saved tensors; pass retain_graph=True to run it twice"
            )
        if self._saved is None:
            return self._to_save
        values = [(saved and saved.unpack(), output) for saved, output in self._saved]
        return tuple(t if output is None else _C.with_history(t, self, output) for t, output in values)

    saved_variables = saved_tensors  # its name before PyTorch 0.4

    def apply(self, *gradients: Any) -> Any:
        """Calls the Function's `backward`."""
        backward = self._forward_cls.backward
        return (self._forward_cls.vjp if backward is Function.backward else backward)(self, *gradients)

    def _differentiable_output(self, output: Any, inputs: list[Tensor], earlier: list[Any]) -> Any:
        """A tensor that this node can be attached to, or else None."""
        if not isinstance(output, Tensor) or _among(output, self._non_differentiable):
            return None
        if not (output.is_floating_point() or output.is_complex()):
            return None
        is_fresh = (
            not output.requires_grad and output._base is None and not _among(output, [*inputs, *earlier])
        )
        return output if is_fresh else without_history(output)

    def _record(self, outputs: tuple[Any, ...], inputs: list[Tensor]) -> list[Any]:
        """Makes this node the history of the outputs, and returns what the caller gets for each."""
        for tensor in self._dirty:
            if not _among(tensor, outputs):
                raise RuntimeError("every tensor given to mark_dirty must be returned by forward")
            _C.check_history_allows_write(tensor)
            _C.mark_written(tensor)
        attached: list[Any] = []
        for output in outputs:
            attached.append(self._differentiable_output(output, inputs, attached))
        _C.attach(self, attached)
        self._outputs = [
            None if not isinstance(out, Tensor) else (out.shape, out.dtype, out.device) for out in outputs
        ]

        results = []
        for output, tensor in zip(outputs, attached):
            if tensor is None:
                results.append(
                    without_history(output) if isinstance(output, Tensor) and output.requires_grad else output
                )
            elif _among(output, self._dirty):
                _C.take_history(output, tensor)
                results.append(output)
            else:
                if any(_C.same_storage(tensor, input) for input in inputs):
                    _C.seal(tensor)
                results.append(tensor)

        unchanged = [input for input in inputs if not _among(input, self._dirty)]
        pairs = enumerate(zip(outputs, attached))
        self._save(
            {id(out): at for at, (out, tensor) in pairs if tensor is not None and not _among(out, unchanged)}
        )
        self._to_save = self._for_tangents = self._dirty = self._non_differentiable = ()
        return results

    def _save(self, output_numbers: dict[int, int]) -> None:
        """An output is saved without its history, which would make a cycle through this node."""
        self._saved = []
        for tensor in self._to_save:
            number = output_numbers.get(id(tensor))
            if tensor is not None and number is not None:
                tensor = without_history(tensor)
            self._saved.append((None if tensor is None else SavedVariable(tensor, self.name()), number))

    def _run(self, gradients: Gradients, needs: tuple[bool, ...], retain: bool) -> Gradients:
        if self._materialize:
            gradients = tuple(
                _full(output[0], 0, *output[1:]) if gradient is None and output else gradient
                for gradient, output in zip(gradients, self._outputs)
            )
        overrides = _C.set_subclass_overrides(True)
        try:
            returned = FunctionCtx.apply(self, *gradients)  # `forward` may have set an attribute of that name
        finally:
            _C.set_subclass_overrides(overrides)
        if self._saved and not retain:
            self._saved, self._is_released = None, True
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) < len(needs) or any(extra is not None for extra in results[len(needs) :]):
            raise RuntimeError(
                f"{self.name()} returned {len(results)} gradients for the {len(needs)} inputs of forward"
            )
        for at, (result, is_tensor) in enumerate(zip(results, self._tensor_inputs)):
            if result is not None and not is_tensor:
                raise RuntimeError(f"{self.name()} returned a gradient for input {at}, which is no tensor")
            if not isinstance(result, Tensor | None):
                raise RuntimeError(
                    f"{self.name()} returned {type(result).__name__} as the gradient of input {at}"
                )
        return results[: len(needs)]


def _among(tensor: object, others: Any) -> bool:
    return any(tensor is other for other in others)


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    `forward` takes `ctx` first, unless the class has a `setup_context(ctx, inputs, output)` of its own.
    """

    generate_vmap_rule = False  # changes nothing: without a `vmap`, `forward` runs on the mapped tensors
    _context_type: type[FunctionCtx] = FunctionCtx
    _passes_tangents = False  # whether the ops in `forward` give the right tangents
    _crosses_levels = False  # see _transforms/crossings.py

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._context_type = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_forward_cls": cls})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"a Function is not called on an instance; use {type(self).__name__}.apply()")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Computes the outputs. It runs under no_grad."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Saves what `backward` needs, for a `forward` that takes no `ctx`."""
        raise NotImplementedError("this Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each input."""
        raise NotImplementedError("a Function must define backward to be differentiated")

    vjp = backward  # a subclass may define it under either name

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Takes a tangent for each input, and returns one for each output. By default `backward` gives it."""
        raise NotImplementedError("this Function does not define jvp")

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> Any:
        """Takes batches of `info.batch_size`, and returns the outputs and their mapped dimensions."""
        raise NotImplementedError("this Function does not define vmap")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and records `backward` as its derivative."""
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            import inspect

            bound = inspect.signature(cls.forward).bind(*(None,) * takes_context, *args, **kwargs)
            if not takes_context:
                bound.apply_defaults()
            args, kwargs = bound.args[takes_context:], bound.kwargs
            if any(isinstance(value, Tensor) and value.requires_grad for value in kwargs.values()):
                raise TypeError(
                    "a tensor that requires gradients must reach forward as a positional parameter"
                )
        is_transformed = not cls._crosses_levels and any(map(parts_of, args))
        if is_transformed:
            args = upcalls.settled(args)
        context = cls._context_type()
        context.needs_input_grad = _C.connect(context, args)
        first = (context,) * takes_context
        recording = _C.set_grad_enabled(False)
        try:
            if is_transformed and not cls._passes_tangents:
                forward = functools.partial(cls.forward, *first, **kwargs)
                returned = upcalls.run_forward(cls, context, forward, args)
            else:
                returned = cls.forward(*first, *args, **kwargs)
                if not takes_context:
                    cls.setup_context(context, args, returned)
        finally:
            _C.set_grad_enabled(recording)
        if not (recording and any(context.needs_input_grad)):
            return returned
        if is_anomaly_enabled():
            note_origin(context)
        context._tensor_inputs = [isinstance(arg, Tensor) for arg in args]
        inputs = [arg for arg in args if isinstance(arg, Tensor)]
        if not isinstance(returned, tuple):
            return context._record((returned,), inputs)[0]
        return getattr(returned, "_make", tuple)(context._record(returned, inputs))


class InplaceFunction(Function):
    """A base that early programs used for a Function with an `inplace` argument."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


_ContextMethodMixin = BackwardCFunction = FunctionCtx  # PyTorch has it in parts


class RefuseSecondDerivative(Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("a backward that is marked once_differentiable cannot be differentiated")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that autograd cannot follow: a second derivative through it raises."""

    def refusing(result: Any) -> Any:
        if not isinstance(result, Tensor) or not _C.is_grad_enabled():
            return result
        return RefuseSecondDerivative.apply(without_history(result).requires_grad_())

    @functools.wraps(fn)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with no_grad():
            results = fn(ctx, *gradients)
        return tuple(map(refusing, results)) if isinstance(results, tuple) else refusing(results)

    return backward
