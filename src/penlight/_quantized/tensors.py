"""The tensors that `quantize_per_tensor` and its kin make: integers, with a rule for their values.

They are for holding weights. They can be viewed, copied, joined and compared, and other ops refuse them.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from penlight import _C
from penlight._core import dtypes
from penlight._core.printing import with_notes
from penlight._core.pytree import tree_leaves, tree_map
from penlight._core.storage import STORAGE_TYPES, PickledStorage, TypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._names import upcalls
from penlight._ops.creation.ranges import arange
from penlight._quantized import kinds
from penlight._quantized.filling import when_filled
from penlight._quantized.quantizers import Quantizer, integer_type
from penlight._tensor import _rebuild_from_type_v2


def _refuse(name: str, error: type[Exception] = NotImplementedError) -> NoReturn:
    raise error(f"{name} does not take a quantised tensor; give it dequantize() or int_repr()")


class QuantizedTensor(Tensor):
    """It has the geometry and the storage of its integers."""

    is_quantized = True
    _quantizer: Quantizer

    @staticmethod
    def over(integers: Tensor, quantizer: Quantizer) -> QuantizedTensor:
        tensor = _C.alias_as(integers, QuantizedTensor)
        tensor._quantizer = quantizer
        return tensor

    @property
    def _integers(self) -> Tensor:
        return _C.alias_as(self, Tensor)

    @property
    def dtype(self) -> dtypes.dtype:  # type: ignore[override]
        return self._quantizer.dtype

    def _with_axis(self, needed: bool) -> Any:
        if (self._quantizer.axis is not None) != needed:
            have = (
                "one scale: see q_scale()"
                if needed
                else "a scale for each channel: see q_per_channel_scales()"
            )
            raise RuntimeError(f"this tensor has {have}")
        return self._quantizer

    def qscheme(self) -> kinds.qscheme:
        return self._quantizer.scheme

    def q_scale(self) -> float:
        return self._with_axis(False).scale

    def q_zero_point(self) -> int:
        return self._with_axis(False).zero_point

    def q_per_channel_scales(self) -> Tensor:
        return self._with_axis(True).scale

    def q_per_channel_zero_points(self) -> Tensor:
        return self._with_axis(True).zero_point

    def q_per_channel_axis(self) -> int:
        return self._with_axis(True).axis

    def int_repr(self) -> Tensor:
        return self._integers.clone()

    def dequantize(self) -> Tensor:
        return self._quantizer.values(self._integers)

    def item(self) -> Any:
        return self.dequantize().item()

    def tolist(self) -> Any:
        _refuse("tolist", RuntimeError)

    def numpy(self, *, force: bool = False) -> Any:
        _refuse("numpy", TypeError)

    def __dlpack__(self, **options: Any) -> Any:
        _refuse("DLPack", BufferError)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _, scale, zero_point, axis = self._quantizer
        rule: Any = (kinds.per_channel_affine, scale, zero_point, axis)
        if axis is None:
            rule = (kinds.per_tensor_affine, scale, zero_point)
        storage = PickledStorage.of(self.untyped_storage(), self.dtype)
        args: Any = (
            storage,
            self.storage_offset(),
            tuple(self.shape),
            self.stride(),
            rule,
            False,
            OrderedDict(),
        )
        if marks := {name: value for name, value in vars(self).items() if name != "_quantizer"}:
            return _rebuild_from_type_v2, (upcalls._rebuild_qtensor, Tensor, args, marks)
        return upcalls._rebuild_qtensor, args

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        integers = self._integers
        twin = memo[id(self)] = _C.alias_as(copy.deepcopy(integers, memo), QuantizedTensor)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        dtype, scale, zero_point, axis = self._quantizer
        notes = [] if self.is_cpu else [f"device='{self.device}'"]
        notes += [f"size={tuple(self.shape)}", f"dtype={dtype}", f"quantization_scheme={self.qscheme()}"]
        notes += [f"scale={scale}", f"zero_point={zero_point}", *([] if axis is None else [f"axis={axis}"])]
        return with_notes("tensor(", self.dequantize(), notes)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", str(func)), dict(kwargs or {})
        if name not in _HANDLERS or kwargs.pop("out", None) is not None:
            _refuse(name)
        if not args:
            args = (kwargs.pop(func.parameters[0]),)
        return _HANDLERS[name](func, *args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        _refuse(str(func))


def rebuild(storage: TypedStorage, offset: int, size: Ints, stride: Ints, rule: tuple[Any, ...]) -> Tensor:
    integers = _C.tensor_over(storage.untyped(), integer_type(storage.dtype), offset, size, stride)
    match rule:
        case (kinds.per_tensor_affine, scale, zero_point):
            return QuantizedTensor.over(integers, Quantizer.per_tensor(storage.dtype, scale, zero_point))
        case (kinds.per_channel_affine | kinds.per_channel_affine_float_qparams, scales, zeros, axis):
            if isinstance(scales, list):  # as the first releases saved them
                scales, zeros = _C.from_numbers(scales, dtypes.float64), _C.from_numbers(zeros, dtypes.int64)
            if any(each.nbytes > each.untyped_storage().nbytes() for each in (scales, zeros)):
                raise RuntimeError("a quantised tensor has more scales than data for them")  # they get copied
            tensor = QuantizedTensor.over(integers, given := Quantizer(storage.dtype, scales, zeros, axis))
            when_filled(lambda: setattr(tensor, "_quantizer", Quantizer.per_channel(*given, integers)))
            return tensor
    raise RuntimeError("a quantised tensor's scheme is of no known form")


def _first(func: Any, input: Any, *others: Any) -> QuantizedTensor:
    if not isinstance(input, QuantizedTensor) or any(
        isinstance(each, QuantizedTensor) for each in tree_leaves(others)
    ):
        _refuse(f"{func.__name__}, but for its first argument,")
    return input


def _floats(values: Any) -> Any:
    return tree_map(lambda each: each.dequantize() if isinstance(each, QuantizedTensor) else each, values)


def _keeping_shape(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    integers = _first(func, input, args, kwargs)._integers
    named = [getattr(each, "dtype", each) for each in (*args, *kwargs.values())]
    if any(isinstance(each, dtypes.dtype | type) and each is not input.dtype for each in named):
        _refuse("a cast", RuntimeError)
    args, kwargs = tree_map(lambda each: integers.dtype if each is input.dtype else each, (args, kwargs))
    result = func(integers, *args, **kwargs)
    return input if result is integers else QuantizedTensor.over(result, input._quantizer)


def _per_channel_view(func: Any, input: QuantizedTensor, result: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The op is also run on the channels' numbers, spread without memory, which shows where they go."""
    quantizer = input._quantizer
    places = arange(len(quantizer.scale), device=input.device)
    places = places.view([size if dim == quantizer.axis else 1 for dim, size in enumerate(input.shape)])
    moved = func(places.expand(input.shape), *args, **kwargs)
    quantizers = []
    for part in tree_leaves(moved):
        axes = [dim for dim in range(part.ndim) if part.shape[dim] > 1 and part.stride(dim)]
        if len(axes) > 1 or not part.numel():
            raise RuntimeError(f"{func.__name__} would not leave the tensor's channels along one axis")
        kept = part[tuple(slice(None) if dim in axes else 0 for dim in range(part.ndim))]
        scale, zero = quantizer.scale[kept], quantizer.zero_point[kept]
        if axes:
            quantizers.append(Quantizer(quantizer.dtype, scale, zero, axes[0]))
        elif not zero.is_floating_point():
            quantizers.append(Quantizer.per_tensor(quantizer.dtype, scale, zero))
        else:
            raise RuntimeError("one channel with a float for its zero point is no quantised tensor")
    return tree_map(lambda part: QuantizedTensor.over(part, quantizers.pop(0)), result)


def _rearranged(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    integers = _first(func, input, args, kwargs)._integers
    if any(isinstance(each, dtypes.dtype) for each in (*args, *kwargs.values())):
        _refuse("a view as another dtype", RuntimeError)
    result = func(integers, *args, **kwargs)
    if input._quantizer.axis is None:
        return tree_map(lambda part: QuantizedTensor.over(part, input._quantizer), result)
    if func.__name__ == "as_strided":
        raise RuntimeError("as_strided needs a tensor with one scale, not one for each channel")
    return _per_channel_view(func, input, result, *args, **kwargs)


def _joined(func: Any, tensors: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """The result has the quantizer of the first."""
    if not all(each.is_quantized and each._quantizer.axis is None for each in tensors):
        raise RuntimeError(f"{func.__name__} joins quantised tensors only if each has a single scale")
    quantizer = tensors[0]._quantizer
    parts = [
        each._integers if each._quantizer == quantizer else quantizer.integers(each.dequantize())
        for each in tensors
    ]
    return QuantizedTensor.over(func(parts, *args, **kwargs), quantizer)


def _equal(func: Any, input: Any, other: Any) -> bool:
    both = input.is_quantized and other.is_quantized
    return both and input._quantizer.equals(other._quantizer) and input._integers.equal(other._integers)


def _compared(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*_floats(args), **_floats(kwargs))


def _copy(func: Any, input: Any, src: Any, non_blocking: bool = False) -> Any:
    """A quantised source brings its scale along, and floats are rounded to the target's."""
    if not input.is_quantized:
        _refuse("copy_ to floats or integers", RuntimeError)
    if not isinstance(src, QuantizedTensor):
        input._integers.copy_(input._quantizer.integers(src.expand(input.shape)))
        return input
    if (src.dtype, src.qscheme()) != (input.dtype, input.qscheme()):
        raise RuntimeError(
            f"copy_: {src.dtype} in {src.qscheme()} cannot replace {input.dtype} in {input.qscheme()}"
        )
    src = src if src.shape == input.shape else src.expand(input.shape)
    input._integers.copy_(src._integers)
    input._quantizer = src._quantizer
    return input


def _fill(func: Any, input: Any, value: Any) -> Any:
    return _copy(func, _first(func, input, value), input.dequantize().fill_(value))


def _set_item(func: Any, input: Any, index: Any, value: Any) -> None:
    values = _first(func, input, index).dequantize()
    chosen = values.new_zeros(values.shape, dtype=dtypes.bool)
    values[index], chosen[index] = _floats(value), True
    input._integers.copy_(input._quantizer.integers(values).where(chosen, input._integers))


def _type(func: Any, input: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        return f"torch.quantized.{STORAGE_TYPES[input.dtype].__name__.removesuffix('Storage')}Tensor"
    return input.to(dtype)


_REARRANGING = """
    getitem T as_strided chunk expand flatten flip index_select mT movedim narrow permute ravel repeat
    reshape select split squeeze t transpose unbind unflatten unsqueeze view
"""
_HANDLERS: dict[str, Callable[..., Any]] = {
    "equal": _equal,
    "copy_": _copy,
    "fill_": _fill,
    "setitem": _set_item,
    "type": _type,
    **dict.fromkeys(
        ("float", "double", "half", "bfloat16", "long", "int"),
        lambda *_, **__: _refuse("a cast", RuntimeError),
    ),
    **dict.fromkeys(("cat", "stack"), _joined),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), _compared),
    **dict.fromkeys(("clone", "contiguous", "cpu", "detach", "empty_like", "to"), _keeping_shape),
    **dict.fromkeys(_REARRANGING.split(), _rearranged),
}
