"""Runs a primitive by its rule and its NumPy kernel. On the meta device the rule is all there is to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from penlight import _C
from penlight._dtypes import HALVES, dtype, float32
from penlight._ops.signature import parameter_names
from penlight._tensor import Tensor
from penlight._types import CPU, META, device

# Annotations for portable kernels. An ArrayOperand is a tensor or a number, which arrives as an array of
# the common type. A PromotedArray does too, but must be a tensor.
ArrayModule: TypeAlias = Any
Array: TypeAlias = Any
ArrayOperand: TypeAlias = Any
PromotedArray: TypeAlias = Any


class Spec:
    """What a rule says of one result.

    `shape` is None if it depends on the data. `strides` are contiguous unless given. `operands` is the dtype
    that `ArrayOperand` arguments are converted to. Half types always reach a kernel as float32, and results
    are cast.
    """

    __slots__ = ("dtype", "operands", "shape", "strides")

    def __init__(
        self,
        shape: Sequence[int] | None,
        dtype: dtype,
        *,
        strides: Sequence[int] | None = None,
        operands: dtype | None = None,
    ) -> None:
        self.shape, self.dtype, self.strides, self.operands = shape, dtype, strides, operands or dtype


def _widened(kind: dtype) -> dtype:
    return float32 if kind in HALVES else kind


def _array(xp: ArrayModule, tensor: Tensor) -> Array:
    """Contiguous, because NumPy's order of summation follows the layout."""
    if tensor.dtype in HALVES or not tensor.is_contiguous():
        source, tensor = tensor, _C.empty(tensor.shape, None, _widened(tensor.dtype), CPU)
        _C.assign(tensor, None, source)
    return xp.asarray(_C.export_memory(tensor, "read"))


def _operand(xp: ArrayModule, value: Any, spec: Spec) -> Array:
    # Half arithmetic keeps all the digits of its operands, but a comparison sees them rounded.
    kind = _widened(spec.operands) if spec.dtype is spec.operands else spec.operands
    if not isinstance(value, Tensor):
        value = _C.full((), value, kind, CPU)
    elif value.dtype is not kind:
        value = _C.copy_as(value, kind, None, CPU)
    return _array(xp, value)


def _converted(xp: ArrayModule, value: Any) -> Any:
    if isinstance(value, Tensor):
        return _array(xp, value)
    return tuple(_converted(xp, item) for item in value) if type(value) is tuple else value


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
    def __init__(self, function: Callable[..., Any], rule: Callable[..., Any], updates: bool) -> None:
        self.function, self.rule, self.updates = function, rule, updates
        self.name = function.__name__

    @cached_property
    def _parameters(self) -> list[tuple[str, bool]]:
        """Each name, and whether the argument is converted to the common type."""
        annotations = self.function.__annotations__
        return [
            (name, "ArrayOperand" in annotations[name] or "PromotedArray" in annotations[name])
            for name in parameter_names(self.function)[1:]
        ]

    def _call(self, args: Sequence[Any], spec: Spec, target: Tensor | None = None) -> Any:
        import numpy as xp

        arrays: dict[str, Any] = {}
        for (name, is_operand), value in zip(self._parameters, args):
            if target is not None and not arrays:
                arrays[name] = xp.asarray(_C.export_memory(target, "write"))
            else:
                is_operand = is_operand and value is not None
                arrays[name] = _operand(xp, value, spec) if is_operand else _converted(xp, value)
        with xp.errstate(all="ignore"):
            return self.function(xp, **arrays)

    def _tensor(self, array: Array, spec: Spec) -> Tensor:
        import numpy as xp

        values = _C.borrow_memory(xp.asarray(array, order="C"))
        result = _C.empty(values.shape if spec.shape is None else spec.shape, spec.strides, spec.dtype, CPU)
        _C.assign(result, None, values)
        return result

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
            target = _C.copy_as(args[0], _widened(ruling.dtype), ruling.strides, CPU)
            self._call(args, ruling, target)
            results = [
                target if target.dtype is ruling.dtype else _C.copy_as(target, ruling.dtype, None, CPU)
            ]
        else:
            arrays = self._call(args, specs[0])
            results = list(map(self._tensor, (arrays,) if isinstance(ruling, Spec) else arrays, specs))
        return results[0] if isinstance(ruling, Spec) else tuple(results)

    def update(self, target: Tensor, *args: Any) -> Any:
        if target.dtype in HALVES or target._lazy or _device_of(self.name, args) is META:
            return NotImplemented
        self._call(args, self.rule(*args), target)
        return None
