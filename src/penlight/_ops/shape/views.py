"""Views that rearrange, add or drop dimensions."""

from __future__ import annotations

from math import prod

from penlight import _C
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import META, Ints, contiguous_format
from penlight._dispatch.definitions import composite, derivative
from penlight._dispatch.definitions import view as view_op
from penlight._dispatch.rules import wrap_dim, wrap_dims
from penlight._ops.shape.copies import clone


def alias(input: Tensor, shape: Ints, strides: Ints, offset: int) -> Tensor:
    """For a view op to return: the input's storage under another geometry, which is checked against it."""
    return _C.as_strided(input, shape, strides, offset, input.dtype, input._lazy)


@view_op()
def _view(input: Tensor, shape: Ints) -> Tensor:
    return _C.view(input, shape)


@view_op("torch Tensor", inplace=True)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
    return _C.unsqueeze(input, dim)


@view_op("torch Tensor", inplace=True)
def squeeze(input: Tensor, dim: Ints | None = None) -> Tensor:
    """A view without the dimensions of size 1, or without those of them that `dim` names."""
    return _C.squeeze(input, dim)


@derivative(_view, "input")
@derivative(unsqueeze, "input")
@derivative(squeeze, "input")
def _(grad: Tensor, input_shape: Ints) -> Tensor:
    return reshape(grad, input_shape)


@composite(tags="whole")
def _reinterpret(input: Tensor, type: dtype) -> Tensor:
    """The bytes as another type, which gradients cannot follow."""
    if input._lazy:
        raise RuntimeError("view: the tensor has a lazy sign; call resolve_conj() and resolve_neg() first")
    old, new = input.element_size(), type.itemsize
    shape, strides, offset = list(input.shape), list(input.stride()), input.storage_offset()
    if old != new:
        if not shape or (strides[-1] != 1 and shape[-1] > 1):
            raise RuntimeError(f"view: {input.dtype} becomes {type} only along a last dimension with no gaps")
        spans = (shape[-1], offset, *(step for size, step in zip(shape[:-1], strides) if size > 1))
        if any(span * old % new for span in spans):
            raise RuntimeError(
                f"view: the last size, the offset and the strides must span whole elements of {type}"
            )
        shape[-1], offset = shape[-1] * old // new, offset * old // new
        strides = [*(step * old // new for step in strides[:-1]), 1]
    return _C.as_strided(input, shape, strides, offset, type, 0)


@composite("Tensor")
def view(input: Tensor, size: Ints | dtype | None = None, *, dtype: dtype | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1, or the same bytes as another dtype."""
    if isinstance(size, tuple) and dtype is None:
        return _view(input, size)
    target = size if dtype is None else dtype
    if type(target) is not type(input.dtype) or (size is not None and dtype is not None):
        raise TypeError(f"view() takes either a shape or a dtype, but got {size!r}")
    return _reinterpret(input, target)


@composite()
def reshape(input: Tensor, shape: Ints) -> Tensor:
    """The elements in another shape: a view if the strides allow, and otherwise a copy."""
    return _view(input if _C.can_view(input, shape) else clone(input, memory_format=contiguous_format), shape)


@composite("Tensor")
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return _view(input, other.shape)


@composite("Tensor")
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` with the shape of `other`."""
    return reshape(input, other.shape)


@composite()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    shape = tuple(input.shape)
    first, last = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


@composite()
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Splits dimension `dim` into `sizes`, of which one may be -1."""
    dim = wrap_dim(dim, input.ndim)
    if not sizes or not input.ndim:
        raise RuntimeError("unflatten needs a dimension to split and at least one size")
    sizes = _C.view(_C.empty((input.shape[dim],), None, input.dtype, META), sizes).shape
    return _view(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


@composite()
def ravel(input: Tensor) -> Tensor:
    """The elements as one contiguous dimension."""
    return _view(input.contiguous(), (-1,))


@view_op("torch Tensor torch:swapdims Tensor:swapdims torch:swapaxes Tensor:swapaxes", inplace=True)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    return _C.transpose(input, dim0, dim1)


@derivative(transpose, "input")
def _(grad: Tensor, dim0: int, dim1: int) -> Tensor:
    return transpose(grad, dim0, dim1)


@view_op(inplace=True)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix; a vector or a 0-d tensor stays as it is."""
    if input.ndim > 2:
        raise RuntimeError(
            f"t() is for at most 2 dimensions, but the tensor has {input.ndim}; use transpose()"
        )
    return _C.transpose(input, 0, -1)


@derivative(t, "input")
def _(grad: Tensor) -> Tensor:
    return t(grad)


@view_op()
def permute(input: Tensor, dims: Ints) -> Tensor:
    """A view whose dimension `i` is the input's dimension `dims[i]`."""
    return _C.permute(input, dims)


@derivative(permute, "input")
def _(grad: Tensor, dims: Ints) -> Tensor:
    return permute(grad, sorted(range(len(dims)), key=lambda at: dims[at] % len(dims)))


@composite("torch Tensor torch:moveaxis Tensor:moveaxis")
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """A view with the dimensions `source` moved to `destination`, and the others in their order."""
    if len(source) != len(destination):
        raise RuntimeError(f"movedim: {source} and {destination} must name equally many dimensions")
    moved = dict(zip(wrap_dims(destination, input.ndim), wrap_dims(source, input.ndim)))
    others = (dim for dim in range(input.ndim) if dim not in moved.values())
    return permute(input, [moved[at] if at in moved else next(others) for at in range(input.ndim)])


@composite("Tensor.property")
def T(input: Tensor) -> Tensor:
    """A view with the order of the dimensions reversed."""
    return permute(input, tuple(range(input.ndim - 1, -1, -1)))


@composite("Tensor.property")
def mT(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError("mT needs a matrix or a batch of them, but the tensor has one dimension")
    return transpose(input, -2 if input.ndim else -1, -1)


@view_op("Tensor torch:broadcast_to Tensor:broadcast_to")
def expand(input: Tensor, size: Ints, *, implicit: bool = False) -> Tensor:
    """A view that repeats dimensions of size 1, and adds new ones in front. A size of -1 stays."""
    return _C.expand(input, size)


@derivative(expand, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@composite("Tensor")
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, other.shape)


@composite("Tensor")
def sum_to_size(input: Tensor, size: Ints) -> Tensor:
    """Undoes a broadcast from `size` by summing."""
    added = input.ndim - len(size)
    if added < 0 or any(old not in (1, new) for old, new in zip(size, input.shape[added:])):
        raise RuntimeError(f"sum_to_size: shape {tuple(size)} does not broadcast to {tuple(input.shape)}")
    if not size:
        return input.sum()
    dims = [dim for dim, length in enumerate(input.shape) if dim < added or size[dim - added] != length]
    return reshape(input.sum(dims, keepdim=True), size) if dims else input
