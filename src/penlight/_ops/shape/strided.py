"""Views and changes that address the storage directly."""

from __future__ import annotations

from itertools import product

from penlight import _C
from penlight._core import dtypes
from penlight._core.storage import TypedStorage, UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import META, Ints, contiguous_format, memory_format, preserve_format
from penlight._dispatch.definitions import composite, derivative, view
from penlight._dispatch.levels import has_tangent, parts_of, without_tangents
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import format_of, format_strides
from penlight._names import upcalls
from penlight._ops.shape.copies import _full
from penlight._ops.shape.views import alias


class Placement:
    """Where a tensor's elements lie in its storage."""

    def __init__(self, shape: Ints, strides: Ints, offset: int) -> None:
        self.shape, self.strides, self.offset = tuple(shape), tuple(strides), offset
        self.end = (
            offset if 0 in shape else offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides))
        )

    @staticmethod
    def of(tensor: Tensor) -> Placement:
        return Placement(tensor.shape, tensor.stride(), tensor.storage_offset())

    def over(self, canvas: Tensor, origin: int) -> Tensor:
        """The view of a 1-d `canvas` that stands for the storage from element `origin` on."""
        return as_strided(canvas, self.shape, self.strides, self.offset - origin)


def _add_into(target: Tensor, values: Tensor) -> None:
    """Adds every value, although several indices of `target` may share an element."""
    repeated = [dim for dim, step in enumerate(target.stride()) if step == 0 and target.shape[dim] > 1]
    if repeated:
        target = target[tuple(slice(1 if dim in repeated else None) for dim in range(target.ndim))]
        values = values.sum(repeated, keepdim=True)
    if not target._overlaps_itself():
        target.add_(values)
        return
    longest = max(range(target.ndim), key=target.size)
    for index in product(
        *([slice(None)] if dim == longest else range(n) for dim, n in enumerate(target.shape))
    ):
        target[index].add_(values[index])


def carry_gradient(grad: Tensor, source: Placement, target: Placement) -> Tensor:
    """The gradient of `target`, given that of `source`, another view of the same storage."""
    if 0 in source.shape or 0 in target.shape:
        return _full(target.shape, 0, grad.dtype, grad.device)
    origin = min(source.offset, target.offset)
    canvas = _full((max(source.end, target.end) - origin,), 0, grad.dtype, grad.device)
    _add_into(source.over(canvas, origin), grad)
    carried = target.over(canvas, origin)
    if not carried._overlaps_itself():
        return carried
    counts = _full(
        canvas.shape, 0, dtypes.int64, grad.device
    )  # indices that share an element share its gradient
    _add_into(target.over(counts, origin), _full(target.shape, 1, dtypes.int64, grad.device))
    return carried / target.over(counts, origin)


@view(inplace=True)
def _as_strided(input: Tensor, old: Placement, new: Placement) -> Tensor:
    return alias(input, new.shape, new.strides, new.offset)


@derivative(_as_strided, "input")
def _(grad: Tensor, old: Placement, new: Placement) -> Tensor:
    return carry_gradient(grad, new, old)


def _restrided(form: Op, input: Tensor, size: Ints, stride: Ints, offset: int | None) -> Tensor:
    old, base = Placement.of(input), input._base
    new = Placement(size, stride, old.offset if offset is None else offset)
    if base is None or input.grad_fn is None or not (_C.is_grad_enabled() and _C.same_storage(input, base)):
        return form(input, old, new)
    if not base.requires_grad or (input._is_dense() and old.offset <= new.offset and new.end <= old.end):
        return form(input, old, new)
    return upcalls.BeyondInput(input, base).follow(form(input, old, new), base)


@composite()
def as_strided(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """A view of the tensor's storage with any geometry that stays inside it.

    Where it reaches outside a tensor that is itself a view, the gradient goes to that view's base.
    """
    return _restrided(_as_strided, input, size, stride, storage_offset)


@composite(tags="writes reshapes")
def as_strided_(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """Gives the tensor itself the geometry that `as_strided` would."""
    return _restrided(_as_strided.in_place, input, size, stride, storage_offset)


def _make_room(storage: UntypedStorage, type: dtypes.dtype, offset: int, size: Ints, stride: Ints) -> None:
    """Grows the storage to hold a geometry. A bad geometry is refused before anything changes."""
    span = _C.empty(size, stride, type, META).untyped_storage().nbytes()
    if offset < 0:
        raise RuntimeError(f"a storage offset cannot be negative, but got {offset}")
    if span and offset * type.itemsize + span > storage.nbytes():
        storage.resize_(offset * type.itemsize + span)


@composite("Tensor", tags="writes reshapes")
def resize_(input: Tensor, size: Ints, *, memory_format: memory_format | None = None) -> Tensor:
    """Lays a dense shape over the storage, which grows if it must. New elements are uninitialised."""
    if input.shape == size and memory_format is None:
        return input
    if input.requires_grad:
        raise RuntimeError(
            "a tensor that requires gradients cannot be resized; use reshape(), or detach() first"
        )
    _C.check_history_allows_write(input)
    strides = format_strides(size, memory_format or contiguous_format)
    if parts_of(input) and not has_tangent(input):  # the tangent of a level that has ended cannot grow
        input.data = without_tangents(input)
    _make_room(input.untyped_storage(), input.dtype, input.storage_offset(), size, strides)
    as_strided_(input, size, strides)
    _C.mark_written(input)
    return input


@composite(tags="writes reshapes")
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    format = format_of(the_template) if memory_format is preserve_format else memory_format
    return resize_(input, the_template.shape, memory_format=format)


def _show(tensor: Tensor, source: Tensor) -> Tensor:
    tensor.data = source
    _C.mark_written(tensor)
    return tensor


@composite("Tensor", tags="writes reshapes")
def set_(
    input: Tensor,
    source: Tensor | UntypedStorage | TypedStorage | None = None,
    storage_offset: int = 0,
    size: Ints | None = None,
    stride: Ints | None = None,
) -> Tensor:
    """Makes the tensor empty, or a view of another's memory, or of a storage, which grows if it must."""
    if _C.is_grad_enabled() and (input.requires_grad or getattr(source, "requires_grad", False)):
        raise RuntimeError("gradients cannot follow set_(); call it under no_grad(), or assign to .data")
    if source is None:
        source = _C.empty((0,), None, input.dtype, input.device)
    if not isinstance(source, Tensor | UntypedStorage | TypedStorage):
        raise TypeError(f"set_ takes a tensor or a storage, not {type(source).__name__}")
    if getattr(source, "dtype", input.dtype) is not input.dtype or source.device != input.device:
        raise RuntimeError(f"set_: the source must hold {input.dtype} on {input.device}, as the tensor does")
    if isinstance(source, Tensor):
        if size is None:
            return _show(input, source)
        storage, storage_offset = source.untyped_storage(), source.storage_offset() + storage_offset
    else:
        storage = source.untyped()
    size = (storage.nbytes() // input.element_size(),) if size is None else size
    stride = stride or format_strides(size, contiguous_format)
    _make_room(storage, input.dtype, storage_offset, size, stride)
    return _show(input, _C.tensor_over(storage, input.dtype, storage_offset, size, stride))


@composite("Tensor")
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether the two view the same storage in the same way."""
    return _C.same_storage(input, tensor) and vars(Placement.of(input)) == vars(Placement.of(tensor))
