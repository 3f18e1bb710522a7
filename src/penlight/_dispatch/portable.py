"""Runs a primitive by its rule and its portable kernel. On the meta device there is only the rule to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from penlight import _C
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, META, device
from penlight._dispatch.arrays import ARRAYS, Arrays, widened_type
from penlight._dispatch.signature import parameter_names
from penlight._dispatch.spec import Array, Spec


def _operand(arrays: Arrays, value: Any, spec: Spec) -> Array:
    # Half arithmetic keeps all the digits of its operands, but a comparison sees them rounded.
    return arrays.converted(
        value, widened_type(spec.operands) if spec.dtype is spec.operands else spec.operands
    )


def _converted(arrays: Arrays, value: Any) -> Any:
    if isinstance(value, Tensor):
        return arrays.read(value)
    return tuple(_converted(arrays, item) for item in value) if type(value) is tuple else value


def _device_of(name: str, args: Sequence[Any]) -> device:
    """Where an op runs. A 0-d tensor on the CPU counts as a number, and meta takes indices from the CPU."""
    items = (item for value in args for item in (value if type(value) is tuple else (value,)))
    tensors = [item for item in items if isinstance(item, Tensor)]
    place = next((tensor.device for tensor in tensors if not tensor.is_cpu), CPU)
    for tensor in tensors if place is not CPU else ():
        is_guest = tensor.is_cpu and (not tensor.ndim or (place is META and not tensor.is_floating_point()))
        if tensor.device is not place and not is_guest:
            _C.refuse_devices(name, place, tensor.device)
    return place


class PortableKernel:
    def __init__(
        self, function: Callable[..., Any], rule: Callable[..., Any], updates: bool, needs: str
    ) -> None:
        self.function, self.rule, self.updates = function, rule, updates
        self.uses_blas, self.needs_host = "blas" in needs.split(), "host" in needs.split()
        self.name = function.__name__

    @cached_property
    def parameters(self) -> list[tuple[str, bool]]:
        """Each name, and whether the argument is converted to the common type."""
        annotations = self.function.__annotations__
        return [
            (name, "ArrayOperand" in annotations[name] or "PromotedArray" in annotations[name])
            for name in parameter_names(self.function)[1:]
        ]

    def call(self, arrays: Arrays, args: Sequence[Any], spec: Spec, target: Array = None) -> Any:
        named: dict[str, Any] = {}
        for (name, is_operand), value in zip(self.parameters, args):
            if target is not None and not named:
                named[name] = target
            else:
                is_operand = is_operand and value is not None
                named[name] = _operand(arrays, value, spec) if is_operand else _converted(arrays, value)
        return self.function(arrays.xp, **named)

    def _write(self, target: Tensor, args: Sequence[Any], spec: Spec) -> None:
        arrays = ARRAYS[target.device]
        with arrays.running(self.uses_blas):
            self.call(arrays, args, spec, arrays.view(target, "write"))

    def _compute(
        self, place: device, args: Sequence[Any], specs: Sequence[Spec], single: bool
    ) -> list[Tensor]:
        def new(spec: Spec, shape: Sequence[int]) -> Tensor:
            return _C.empty(shape, spec.strides, spec.dtype, place)

        # A result that is too large is refused before any work is done.
        results: list[Any] = [None if spec.shape is None else new(spec, spec.shape) for spec in specs]
        arrays = ARRAYS[CPU if self.needs_host else place]
        with arrays.running(self.uses_blas):
            returned = self.call(arrays, args, specs[0])
            for at, values in enumerate(map(arrays.borrow, (returned,) if single else returned)):
                if results[at] is None:
                    results[at] = new(specs[at], values.shape)
                _C.assign(results[at], None, values)
        return results

    def run(self, *args: Any) -> Any:
        ruling = self.rule(*args)
        specs = (ruling,) if isinstance(ruling, Spec) else ruling
        place = _device_of(self.name, args)
        on_meta = place is META
        if on_meta and any(spec.shape is None for spec in specs):
            raise NotImplementedError(
                f"{self.name}: the result's shape depends on values, and meta tensors have none"
            )
        if on_meta or (
            not self.updates and all(spec.shape is not None and 0 in spec.shape for spec in specs)
        ):
            results = [_C.empty(spec.shape, spec.strides, spec.dtype, place) for spec in specs]
        elif self.updates:
            target = _C.copy_as(args[0], widened_type(ruling.dtype), ruling.strides, place)
            self._write(target, args, ruling)
            results = [
                target if target.dtype is ruling.dtype else _C.copy_as(target, ruling.dtype, None, place)
            ]
        else:
            results = self._compute(place, args, specs, isinstance(ruling, Spec))
        return results[0] if isinstance(ruling, Spec) else tuple(results)

    def update(self, target: Tensor, *args: Any) -> Any:
        place = _device_of(self.name, args)
        if target.dtype in HALVES or target._lazy or place is META or place is not target.device:
            return NotImplemented
        self._write(target, args, self.rule(*args))
        return None
