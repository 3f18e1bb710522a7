"""The ops that take a float8 or complex32 tensor or dtype. They move bits or convert, and no more."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.absent_types import complex32, float8_e5m2, narrow_dtype
from penlight._core.limits import finfo
from penlight._core.pytree import tree_leaves, tree_map
from penlight._core.tensor import Tensor
from penlight._narrow.formats import bits_type, encode, wide_type
from penlight._narrow.tensors import NarrowTensor, following, is_tracked, narrowed, refuse, widened
from penlight._ops.creation.from_data import tensor
from penlight._ops.shape.copies import parse_destination


def call_narrow(func: Any, args: Sequence[Any], kwargs: Any) -> Any:
    name, kwargs = getattr(func, "__name__", str(func)), dict(kwargs or {})
    has_out = kwargs.pop("out", None)
    if name not in _HANDLERS or has_out is not None:
        refuse(name if has_out is None else f"{name} with out=", _kind_in(args, kwargs, has_out))
    if not args and func.parameters[0] in kwargs:
        args = (kwargs.pop(func.parameters[0]),)
    return _HANDLERS[name](func, *args, **kwargs)


def _kind_in(*values: Any) -> dtypes.dtype:
    kinds = (each.dtype if isinstance(each, Tensor) else each for each in tree_leaves(values))
    return next(each for each in kinds if isinstance(each, narrow_dtype))


def _bits(value: Any) -> Any:
    return value._bits if isinstance(value, NarrowTensor) else value


def _require_untracked(name: str, kind: dtypes.dtype, *values: Any) -> None:
    if is_tracked(*values):
        refuse(f"{name} that autograd must follow", kind, RuntimeError)


def _moved(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """An op that only chooses and arranges the elements of its first argument, a tensor or a list of them."""
    kind, sources = _kind_in(input, args, kwargs), tree_leaves(input)
    if any(each.dtype is not kind for each in sources):
        refuse(f"{func.__name__} of mixed dtypes", kind, RuntimeError)
    if any(isinstance(each, NarrowTensor | narrow_dtype) for each in tree_leaves((args, kwargs))):
        refuse(f"this argument of {func.__name__}", kind)
    bits = func(tree_map(_bits, input), *args, **kwargs)
    if bits is _bits(input):
        return input
    if not is_tracked(*sources) or func.__name__ == "detach":
        return tree_map(lambda part: NarrowTensor.over(part, kind), bits)
    if func.__name__ == "as_strided":
        _require_untracked("as_strided", kind, input)
    # The same op on the values gives the history. Their strides may differ, so they may not have a view.
    wide = (Tensor.reshape if func.__name__ == "view" else func)(tree_map(widened, input), *args, **kwargs)
    histories = iter(tree_leaves(wide))
    return tree_map(lambda part: following(NarrowTensor.over(part, kind), next(histories), widened), bits)


def _shaped_as(func: Any, input: Any, other: Tensor) -> Any:
    return getattr(input, func.__name__.removesuffix("_as"))(other.shape)


def _view(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    match [*args, *kwargs.values()]:
        case [narrow_dtype() as kind]:
            return NarrowTensor.over(_bits(input).view(bits_type(kind)), kind)
        case [dtypes.dtype() as kind]:
            return input._bits.view(kind)
    return _moved(func, input, *args, *kwargs.values())


def _to(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    device, kind, copy, format = parse_destination(*args, **kwargs)
    kind = kind or input.dtype
    if kind is input.dtype and isinstance(input, NarrowTensor):
        return _moved(Tensor.to, input, device=device, copy=copy, memory_format=format)
    if isinstance(kind, narrow_dtype):
        return narrowed(widened(input).to(device=device, memory_format=format), kind)
    return widened(input).to(device=device, dtype=kind, copy=copy, memory_format=format)


def _type(func: Any, input: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        stem = "ComplexHalf" if input.dtype is complex32 else input.dtype._name.capitalize()
        return f"torch.{'' if input.is_cpu else input.device.type + '.'}{stem}Tensor"
    if isinstance(dtype, dtypes.dtype):
        return input.to(dtype, *args, **kwargs)
    return func(widened(input), dtype, *args, **kwargs)


def _on_values(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*map(widened, args), **kwargs)


def _on_bits(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*map(_bits, args), **kwargs)


def _bits_as(value: Any, kind: dtypes.dtype) -> Tensor:
    if not isinstance(value, Tensor):
        return encode(tensor(value, dtype=wide_type(kind), device="cpu"), kind)
    return _bits(value if value.dtype is kind else narrowed(value.detach(), kind))


def _compared(func: Any, input: Any, other: Any) -> Any:
    kind = _kind_in(input, other)
    if any(isinstance(each, Tensor) and each.dtype is not kind for each in (input, other)):
        refuse(f"{func.__name__} of mixed dtypes", kind, RuntimeError)
    return func(*(widened(NarrowTensor.over(_bits_as(each, kind), kind)) for each in (input, other)))


def _check_fits(value: Any, kind: dtypes.dtype, count: int) -> None:
    """As for other dtypes, a lone element takes any number."""
    if isinstance(value, Tensor) or count == 1:
        return
    least, has_infinity = -finfo(kind).max if kind.is_signed else 0, kind in (complex32, float8_e5m2)
    for part in (value.real, value.imag):
        if (part < least or part > finfo(kind).max) and not (has_infinity and math.isinf(part)):
            raise RuntimeError(f"{value} is beyond the range of {kind}")


def _written(func: Any, input: Any, *args: Any, value: Any, **kwargs: Any) -> Any:
    """Calls `func(input, *args, value)`, which writes `value` to some of the elements."""
    if not isinstance(input, NarrowTensor):
        if not isinstance(value, NarrowTensor):
            refuse("an index", _kind_in(args), IndexError)
        return func(input, *args, widened(value), **kwargs)
    _require_untracked("a write", input.dtype, input, value)
    func(input._bits, *args, _bits_as(value, input.dtype), **kwargs)
    _C.mark_written(input)
    return input


def _copy(func: Any, input: Any, src: Any, non_blocking: bool = False) -> Any:
    return _written(func, input, value=src)


def _fill(func: Any, input: Any, value: Any = 0) -> Any:
    _check_fits(value, _kind_in(input, value), input.numel())
    return _written(Tensor.fill_, input, value=value)


def _set_item(func: Any, input: Any, index: Any, value: Any) -> None:
    _written(func, input, index, value=value)


def _shared_dtype(data: Any) -> dtypes.dtype:
    kinds = {getattr(each, "dtype", None) for each in tree_leaves(data)}
    if len(kinds) != 1 or not isinstance(kind := kinds.pop(), dtypes.dtype):
        raise RuntimeError("float8 and complex32 have no common dtype with other numbers; pass dtype=")
    return kind


def _made(func: Any, *args: Any, dtype: Any = None, requires_grad: bool = False, **kwargs: Any) -> Any:
    """A factory. Its dtype is the one given, or else that of its first argument."""
    name, kind = func.__name__, dtype or _shared_dtype(args[0])
    if name.endswith("_like") or name.startswith("new_"):
        args = _bits(args[0]), *args[1:]
    args = tree_map(widened, args)
    if not isinstance(kind, narrow_dtype):
        return func(*args, dtype=kind, requires_grad=requires_grad, **kwargs)
    if "empty" in name or name == "frombuffer":
        bits = func(*args, dtype=bits_type(kind), **kwargs)
    else:
        bits = encode(func(*args, dtype=wide_type(kind), **kwargs), kind)
        if "full" in name:
            _check_fits(kwargs.get("fill_value", args[-1]), kind, bits.numel())
        bits = bits.pin_memory() if kwargs.get("pin_memory") else bits
    return NarrowTensor.over(bits, kind).requires_grad_(requires_grad)


def _as_tensor(func: Any, data: Any, dtype: Any = None, device: Any = None) -> Any:
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


def _gradient_copy(func: Any, input: Any, dtype: dtypes.dtype, strides: Any, device: Any) -> Any:
    """The engine's copy of a gradient into a leaf's layout. It knows the tensor by its wide dtype."""
    if dtype not in (input.dtype, wide_type(input.dtype)):
        refuse("this cast of a gradient", input.dtype)
    return NarrowTensor.over(func(input._bits, input._bits.dtype, strides, device), input.dtype)


def _can_cast(func: Any, *args: Any, **kwargs: Any) -> Any:
    kinds = (*args, *kwargs.values())
    return func(*(wide_type(each) if isinstance(each, narrow_dtype) else each for each in kinds))


def _promoted(func: Any, *args: Any, **kwargs: Any) -> dtypes.dtype:
    kind = _kind_in(args, kwargs)
    if any(getattr(each, "dtype", each) is not kind for each in (*args, *kwargs.values())):
        refuse("promotion with another dtype", kind, RuntimeError)
    return kind


_MOVING = """
    getitem T as_strided broadcast_to cat chunk clone concat concatenate contiguous cpu detach diagonal expand
    flatten flip gather hstack index_select mT moveaxis movedim narrow permute ravel repeat repeat_interleave
    reshape roll select split split_with_sizes squeeze stack swapaxes swapdims t tensor_split tile transpose
    resolve_conj resolve_neg unbind unflatten unfold unsqueeze vstack
"""
_FACTORIES = """
    empty empty_like empty_strided eye frombuffer full full_like new_empty new_empty_strided new_full new_ones
    new_tensor new_zeros ones ones_like scalar_tensor tensor zeros zeros_like
"""
_OF_VALUES = "bfloat16 bool byte cdouble cfloat char double float half int long short isfinite isinf isnan"
_HANDLERS: dict[str, Callable[..., Any]] = {
    "_copy": _gradient_copy,
    "can_cast": _can_cast,
    "as_tensor": _as_tensor,
    "copy_": _copy,
    "setitem": _set_item,
    "type": _type,
    "view": _view,
    "view_as_real": lambda _, input: input._halves(),
    **{name: lambda func, input: getattr(input, func.__name__) for name in ("real", "imag")},
    **{
        name: lambda func, input: getattr(input, func.__name__)()
        for name in ("is_floating_point", "is_complex")
    },
    **dict.fromkeys(("promote_types", "result_type"), _promoted),
    **dict.fromkeys(("to", "type_as"), _to),
    **dict.fromkeys(("fill_", "zero_"), _fill),
    **dict.fromkeys(("eq", "ne", "equal"), _compared),
    **dict.fromkeys(("expand_as", "reshape_as", "view_as"), _shaped_as),
    **dict.fromkeys(("is_pinned", "is_same_size", "is_set_to", "numel"), _on_bits),
    **dict.fromkeys(_OF_VALUES.split(), _on_values),
    **dict.fromkeys(_FACTORIES.split(), _made),
    **dict.fromkeys(_MOVING.split(), _moved),
}
