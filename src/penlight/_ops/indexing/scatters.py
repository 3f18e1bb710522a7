"""Reads and writes single elements along one dimension, by a tensor of indices of the same rank."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.arrays import write_at
from penlight._dispatch.definitions import composite, derivative, keep_out_apart, primitive
from penlight._dispatch.rules import check_fill, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, Spec
from penlight._names import upcalls
from penlight._ops.indexing.checks import check_range, like, require_index_type, require_storable
from penlight._ops.indexing.flat import take
from penlight._ops.shape.copies import _full


def _check_index(name: str, input: Tensor, dim: int, index: Tensor) -> None:
    dim = wrap_dim(dim, input.ndim)
    if not index.numel():
        return
    require_index_type(name, index)
    sizes, counts = tuple(input.shape) or (1,), tuple(index.shape) or (1,)
    too_long = (at != dim and count > size for at, (count, size) in enumerate(zip(counts, sizes)))
    if len(sizes) != len(counts) or any(too_long):
        raise RuntimeError(
            f"{name}: an index of shape {counts} does not suit an input of shape {sizes}; it needs as many "
            f"dimensions, and may be longer only in dimension {dim}"
        )


def scatter_rule(name: str, input: Tensor, dim: int, index: Tensor, src: Operand) -> Spec:
    _check_index(name, input, dim, index)
    require_storable(name, src, input)
    if isinstance(src, Tensor) and index.numel():
        sizes, counts = tuple(src.shape) or (1,), tuple(index.shape) or (1,)
        if len(sizes) != len(counts) or any(count > size for count, size in zip(counts, sizes)):
            raise RuntimeError(f"{name}: a source of shape {sizes} does not cover an index of shape {counts}")
    return like(input)


def _coordinates(xp: ArrayModule, name: str, input: Array, dim: int, index: Array) -> tuple[Array, ...]:
    check_range(name, index, input.shape[dim], RuntimeError)
    coordinates = [
        xp.arange(size).reshape(-1, *[1] * (index.ndim - 1 - at)) for at, size in enumerate(index.shape)
    ]
    coordinates[dim] = index
    return tuple(coordinates)


def scatter_with(
    xp: ArrayModule, name: str, combine: str | None, input: Array, dim: int, index: Array, src: Array
) -> None:
    """The portable kernel of all scatters. `combine` names a ufunc, which is applied in the index's order."""
    if not index.size:
        return
    input, index = xp.atleast_1d(input, index)
    coordinates = _coordinates(xp, name, input, dim, index)
    values = src[tuple(map(slice, index.shape))] if src.ndim else src
    if combine and input.flags.c_contiguous:  # flat operands are several times quicker
        places = xp.ravel_multi_index(coordinates, input.shape).ravel()
        write_at(xp, input.reshape(-1), places, xp.broadcast_to(values, index.shape).ravel(), combine)
    else:
        write_at(xp, input, coordinates, values, combine)


def _gather_rule(input: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Spec:
    _check_index("gather", input, dim, index)
    return Spec(index.shape, input.dtype)


@primitive(_gather_rule, batching="along", tangent="input")
def gather(xp: ArrayModule, input: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    """For `dim=1`, `result[i, j] = input[i, index[i, j]]`, and likewise for other dimensions."""
    source = xp.atleast_1d(input)
    return source[_coordinates(xp, "gather", source, dim, xp.atleast_1d(index))].reshape(index.shape)


@derivative(gather, "input")
def _(grad: Tensor, input_shape: Ints, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    if sparse_grad:
        return upcalls.sparse_gather_gradient(grad, input_shape, dim, index)
    return scatter_add.in_place(grad.new_zeros(input_shape), dim, index, grad)


keep_out_apart(gather)


@primitive(
    lambda *args: scatter_rule("scatter_add", *args),
    inplace=True,
    updates=True,
    autocast="cuda:widest",
    batching="along",
    tangent="input + src",
)
def scatter_add(xp: ArrayModule, input: Array, dim: int, index: Array, src: Array) -> None:
    """For `dim=1`, `input[i, index[i, j]] += src[i, j]`, in the order of `j`."""
    scatter_with(xp, "scatter_add", "add", input, dim, index, src)


@derivative(scatter_add, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@primitive(
    lambda *args: scatter_rule("scatter", *args),
    inplace=True,
    updates=True,
    batching="along",
    tangent="input + src",
)
def _scatter(xp: ArrayModule, input: Array, dim: int, index: Array, src: ArrayOperand) -> None:
    scatter_with(xp, "scatter", None, input, dim, index, src)


@derivative(_scatter, "input")
def _(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return _scatter(grad, dim, index, 0)


def used_part(src: Tensor, index: Tensor) -> Tensor:
    """The elements of `src` that have an index, in the index's shape."""
    if src.shape == index.shape:
        return src
    if not index.numel():
        return src.reshape(-1)[:0].view(index.shape)
    return src.reshape(src.shape or (1,))[tuple(map(slice, index.shape or (1,)))].view(index.shape)


@derivative(_scatter, "src")
@derivative(scatter_add, "src")
def _(grad: Tensor, dim: int, index: Tensor, src_shape: Ints) -> Tensor:
    picked = gather(grad, dim, index)
    if picked.shape == src_shape:
        return picked
    whole = grad.new_zeros(src_shape)
    used_part(whole, index).copy_(picked)
    return whole


def _source(src: Operand | None, value: Operand | None) -> Operand:
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter() needs either a tensor `src` or a number `value`")
    return source.item() if source is value and isinstance(source, Tensor) else source


@composite()
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """For `dim=1`, `input[i, index[i, j]] = src[i, j]`. `reduce` is `add` or `multiply`, to combine."""
    source = _source(src, value)
    if reduce is None:
        return _scatter(input, dim, index, source)
    if reduce not in ("add", "multiply"):
        raise RuntimeError(
            f"scatter: reduce must be 'add' or 'multiply', not {reduce!r}; see scatter_reduce()"
        )
    if not isinstance(source, Tensor):
        check_fill(source, input.dtype)
        source = _full((), source, input.dtype, input.device).expand(index.shape)
    return input.scatter_reduce(dim, index, source, "sum" if reduce == "add" else "prod")


@composite("Tensor", tags="writes")
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    if reduce is None:
        return _scatter.in_place(input, dim, index, _source(src, value))
    return input.copy_(scatter(input.clone(), dim, index, src, value=value, reduce=reduce))


@composite()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the two tensors broadcast in the other dimensions. Without `dim`, both are flattened."""
    if indices.dtype is not dtypes.int64:
        raise RuntimeError(f"take_along_dim: indices must be int64, not {indices.dtype}")
    if dim is None:
        return take(input, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"take_along_dim: the input has {input.ndim} dimensions, the indices {indices.ndim}"
        )
    dim = wrap_dim(dim, input.ndim)
    if input.ndim:
        others = [(*shape[:dim], 1, *shape[dim + 1 :]) for shape in (input.shape, indices.shape)]
        shape = list(_C.broadcast_shapes(others))
        shape[dim] = -1
        input, indices = input.expand(shape), indices.expand(shape)
    return gather(input, dim, indices.add(indices < 0, alpha=input.shape[dim] if input.ndim else 1))
