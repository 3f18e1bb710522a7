"""`tensor[index]`, read and written.

An index is split in two. Its integers, slices, None and ellipsis make a view, from which its tensors pick.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_integer
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import CPU, Ints
from penlight._dispatch.arrays import write_at
from penlight._dispatch.definitions import composite, derivative, primitive, view
from penlight._dispatch.rules import check_fill, overflows
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.creation.from_data import tensor
from penlight._ops.indexing.checks import INDEX_TYPES, broadcasts_to, check_range, like, require_storable
from penlight._ops.shape.copies import _full
from penlight._ops.shape.slices import spread

_MASK_TYPES = (dtypes.bool, dtypes.uint8)
_LONGEST_LIST_AS_TUPLE = 31
_ALL = slice(None)


@view()
def _basic_index(input: Tensor, index: Any) -> Tensor:
    return _C.basic_index(input, index)


@derivative(_basic_index, "input")
def _(grad: Tensor, input_shape: Ints, index: Any) -> Tensor:
    return spread(grad, input_shape, _basic_index, index)


def _index_rule(input: Tensor, dim: int, indices: Sequence[Tensor]) -> Spec:
    shapes = [tuple(index.shape) for index in indices]
    try:
        picked = _C.broadcast_shapes(shapes)
    except RuntimeError:
        raise IndexError(f"indices of the shapes {shapes} do not broadcast to one shape") from None
    return Spec((*input.shape[:dim], *picked, *input.shape[dim + len(indices) :]), input.dtype)


def _checked(xp: ArrayModule, input: Array, dim: int, indices: Sequence[Array]) -> tuple[Any, ...]:
    indices = xp.broadcast_arrays(*indices)
    for index, size in zip(indices, input.shape[dim:]):
        check_range("indexing", index, size, IndexError, wraps=True)
    return (*[_ALL] * dim, *indices)


@primitive(_index_rule, tangent="input")
def _index(xp: ArrayModule, input: Array, dim: int, indices: Sequence[Array]) -> Array:
    """Indexes the dimensions from `dim` on with one integer tensor each. These broadcast together."""
    return input[_checked(xp, input, dim, indices)]


@derivative(_index, "input")
def _(grad: Tensor, input_shape: Ints, dim: int, indices: Sequence[Tensor]) -> Tensor:
    return _index_put.in_place(grad.new_zeros(input_shape), dim, indices, grad, True)


def _index_put_rule(
    input: Tensor, dim: int, indices: Sequence[Tensor], values: Tensor, accumulate: bool
) -> Spec:
    shape = _index_rule(input, dim, indices).shape or ()
    require_storable("indexing", values, input)
    if not broadcasts_to(values.shape, shape):
        raise RuntimeError(
            f"values of shape {tuple(values.shape)} do not broadcast to the indexed shape {shape}"
        )
    return like(input)


@primitive(_index_put_rule, inplace=True, updates=True, tangent="input + values")
def _index_put(
    xp: ArrayModule, input: Array, dim: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    """Writes or adds to the elements that `_index` reads, in the indices' logical order."""
    write_at(xp, input, _checked(xp, input, dim, indices), values, "add" if accumulate else None)


@derivative(_index_put, "input")
def _(grad: Tensor, dim: int, indices: Sequence[Tensor], accumulate: bool) -> Tensor:
    return grad if accumulate else _index_put(grad, dim, indices, grad.new_zeros(()), False)


@derivative(_index_put, "values")
def _(grad: Tensor, dim: int, indices: Sequence[Tensor]) -> Tensor:
    return _index(grad, dim, indices)


def _warn(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=5)


def _parts(index: Any) -> Sequence[Any]:
    if isinstance(index, tuple):
        return index
    if isinstance(index, list) and len(index) <= _LONGEST_LIST_AS_TUPLE:
        for part in index:
            is_array = isinstance(part, Tensor | Sequence) or getattr(part, "ndim", 0) > 0
            if is_array or part is None or part is Ellipsis or isinstance(part, slice):
                _warn(
                    "a list that holds more than numbers is read as a tuple of indices; write x[tuple(seq)]"
                )
                return index
    return (index,)


def _normalised(part: Any) -> Any:
    """An int, a slice of ints, None, the ellipsis, a tensor of positions, or a bool mask."""
    if _is_positions(part) or (type(part) is not tuple and _C.is_basic_index(part)):
        return part
    if isinstance(part, slice):
        return slice(
            *(None if end is None else as_integer(end) for end in (part.start, part.stop, part.step))
        )
    if not isinstance(part, Tensor):
        if isinstance(part, bool):
            return _full((), part, dtypes.bool, CPU)
        if not isinstance(part, Sequence) and not hasattr(part, "__array_interface__"):
            if not hasattr(part, "__index__"):
                raise IndexError(
                    "an index holds integers, slices, None, an ellipsis, tensors or lists, "
                    f"not {type(part).__name__}"
                )
            return as_integer(part)
        if isinstance(part, str):
            raise TypeError(f"a tensor cannot be indexed by the string {part!r}")
        if getattr(part, "ndim", 1) == 0 and part.dtype.kind in "iu":
            return as_integer(part)
        part = tensor(part, device="cpu")
        if part.ndim and part.dtype not in _MASK_TYPES:
            part = part.long()
    if part.dtype is dtypes.uint8:
        _warn("indexing with uint8 treats it as a mask, and is deprecated; use bool() or long()")
        return part.bool()
    if part.ndim == 0 and not part.is_meta and type(part.item()) is int:
        return part.item()
    if part.dtype not in INDEX_TYPES and part.dtype is not dtypes.bool:
        raise IndexError(f"a tensor that serves as an index must be int64, int32 or bool, not {part.dtype}")
    return part


def _split(input: Tensor, index: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic parts make, and the other parts by the first dimension of it that each uses."""
    parts = list(map(_normalised, _parts(index)))
    if input.is_cuda:
        parts = [part.cuda() if isinstance(part, Tensor) else part for part in parts]
    basic: list[Any] = []
    advanced: dict[int, Tensor] = {}
    dim = 0
    for part in parts:
        if not isinstance(part, Tensor):
            basic.append(part)
            dim += input.ndim - sum(map(_width, parts)) if part is Ellipsis else type(part) is not int
        elif width := _width(part):
            advanced[dim] = part
            basic += [_ALL] * width
            dim += width
        else:  # a 0-d mask adds a dimension of size 1, and picks from it
            advanced[dim] = part.view(1)
            basic.append(None)
            dim += 1
    is_whole = advanced and basic.count(_ALL) == len(basic) <= input.ndim
    return input if is_whole else _basic_index(input, tuple(basic)), advanced


def _width(part: Any) -> int:
    """How many of the input's dimensions a normalised part uses up."""
    if isinstance(part, Tensor):
        return part.ndim if part.dtype is dtypes.bool else 1
    return part is not None and part is not Ellipsis


def _check_mask(input: Tensor, dim: int, mask: Tensor) -> None:
    covered = tuple(input.shape[dim : dim + mask.ndim])
    if mask.shape != covered:
        raise IndexError(
            f"a mask of shape {tuple(mask.shape)} cannot index dimensions of the sizes {covered}"
        )


def _addressed(input: Tensor, advanced: dict[int, Tensor]) -> tuple[Tensor, int, list[Tensor]]:
    """The first arguments of `_index`. Indexed dimensions that are not neighbours move to the front."""
    dims: list[int] = []
    indices: list[Tensor] = []
    for dim, part in advanced.items():
        if part.dtype is dtypes.bool:
            _check_mask(input, dim, part)
            indices += part.argwhere().unbind(1)
            dims += range(dim, dim + part.ndim)
        else:
            indices.append(part)
            dims.append(dim)
    if dims[-1] - dims[0] < len(dims):
        return input, dims[0], indices
    return input.permute([*dims, *(dim for dim in range(input.ndim) if dim not in dims)]), 0, indices


def _is_positions(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype is dtypes.int64 and part.ndim > 0


def _only_positions(input: Tensor, index: Any) -> Sequence[Tensor]:
    """The parts of an index that needs no splitting, or none."""
    parts = index if type(index) is tuple else (index,)
    if len(parts) > input.ndim or not all(map(_is_positions, parts)):
        return ()
    return [part.cuda() for part in parts] if input.is_cuda else parts


@composite("")
def getitem(input: Tensor, index: Any) -> Tensor:
    """`input[index]`."""
    if _C.is_basic_index(index):
        return _basic_index(input, index)
    if positions := _only_positions(input, index):
        return _index(input, 0, positions)
    if isinstance(index, Tensor) and index.dtype is dtypes.bool and index.ndim:
        _check_mask(input, 0, index)
        if _C.can_view(input, rows := (index.numel(), *input.shape[index.ndim :])):
            return _index(input.view(rows), 0, _only_positions(input, index.reshape(-1).argwhere().view(-1)))
    source, advanced = _split(input, index)
    return _index(*_addressed(source, advanced)) if advanced else source


def _value_for(input: Tensor, value: Any) -> Operand:
    if isinstance(value, Tensor):
        return value
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, (int, float, complex)):
        _C.check_fits(value, input.dtype)
        if overflows(value, input.dtype):  # as in PyTorch, a half type takes it however it is indexed
            check_fill(value, input.dtype, 1)
            return _full((), value, input.dtype, input.device)
        return value
    if not isinstance(value, list | tuple) and not hasattr(value, "__array_interface__"):
        raise TypeError(f"a tensor's elements take numbers or tensors, not {type(value).__name__}")
    return tensor(value, dtype=input.dtype, device=input.device)


def _as_values(value: Operand, input: Tensor) -> Tensor:
    """A tensor with no leading dimensions of size 1, of which an assignment allows any number."""
    if not isinstance(value, Tensor):
        return _full((), value, input.dtype, input.device)
    while value.ndim and len(value) == 1:
        value = value.squeeze(0)
    return value


@composite("", tags="writes")
def setitem(input: Tensor, index: Any, value: Any) -> None:
    """`input[index] = value`."""
    value = _value_for(input, value)
    advanced: dict[int, Tensor] = {}
    if _C.is_basic_index(index):
        target = _basic_index(input, index)
    elif positions := _only_positions(input, index):
        _index_put.in_place(input, 0, positions, _as_values(value, input), False)
        return
    else:
        target, advanced = _split(input, index)
    if not advanced:
        is_deeper = isinstance(value, Tensor) and value.ndim > target.ndim
        target.copy_(_as_values(value, input) if is_deeper else value)
        return
    (dim, first), *others = advanced.items()
    if first.dtype is dtypes.bool and not others and (not isinstance(value, Tensor) or value.numel() == 1):
        _check_mask(target, dim, first)
        if after := target.ndim - dim - first.ndim:
            first = first.view(*first.shape, *[1] * after)
        target.masked_fill_(first, value.view(()) if isinstance(value, Tensor) else value)
    else:
        _index_put.in_place(*_addressed(target, advanced), _as_values(value, input), False)


@composite(tags="writes")
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. With `accumulate`, the values are added, in the order of the indices."""
    if not indices:
        raise IndexError("index_put needs at least one tensor of indices")
    target, advanced = _split(input, indices)
    if advanced:
        _index_put.in_place(*_addressed(target, advanced), values, accumulate)
    else:
        require_storable("index_put", values, input)
        target.add_(values) if accumulate else target.copy_(values)
    return input


@composite(autocast="cuda:widest")
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)
