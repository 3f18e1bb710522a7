"""Copies that reorder or repeat elements."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import format_of, wrap_dim, wrap_dims
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.indexing.checks import like, require_index_type
from penlight._ops.indexing.selections import index_select
from penlight._ops.shape.joins import cat


def _flip_rule(input: Tensor, dims: Ints) -> Spec:
    wrap_dims(dims, input.ndim)
    return like(input)


@primitive(_flip_rule, batching="along", tangent="input")
def flip(xp: ArrayModule, input: Array, dims: Ints) -> Array:
    """A copy with the order along each of `dims` reversed."""
    return xp.flip(input, dims) if input.ndim else input


@derivative(flip, "input")
def _(grad: Tensor, dims: Ints) -> Tensor:
    return flip(grad, dims)


def _require_rank(name: str, input: Tensor, rank: int) -> None:
    if input.ndim < rank:
        raise RuntimeError(f"{name} needs {rank} or more dimensions, but the shape is {tuple(input.shape)}")


@composite()
def flipud(input: Tensor) -> Tensor:
    """`flip` along dimension 0."""
    _require_rank("flipud", input, 1)
    return flip(input, 0)


@composite()
def fliplr(input: Tensor) -> Tensor:
    """`flip` along dimension 1."""
    _require_rank("fliplr", input, 2)
    return flip(input, 1)


@composite()
def rot90(input: Tensor, k: int = 1, dims: Ints = (0, 1)) -> Tensor:
    """Turns by `k` quarters, from the first of `dims` towards the second."""
    _require_rank("rot90", input, 2)
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90 needs two of the tensor's {input.ndim} dimensions, but got {dims}")
    first, second = wrap_dims(dims, input.ndim)
    flipped = flip(input, ((), (second,), (first, second), (first,))[k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@composite()
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shifts along `dims`, or as if flattened. What leaves at one end enters at the other."""
    if len(shifts) != (len(dims) if dims else 1):
        raise RuntimeError(f"roll needs one shift for each dimension, but got {shifts} for {dims}")
    if not dims:
        return roll(input.reshape(-1), shifts, 0).view(input.shape)
    for shift, dim in zip(shifts, dims):
        size = input.size(dim)
        moved = shift % (size or 1)
        input = cat(input.split_with_sizes((size - moved, moved), dim)[::-1], dim)
    return input


def _copies(input: Tensor, narrow: Ints, wide: Ints, shape: Ints) -> Tensor:
    """`input` viewed as `narrow` and expanded to `wide`, in new memory of `shape`."""
    kept = [dim for dim, size in enumerate(wide) if size != 1]
    expanded = input.view([narrow[dim] for dim in kept]).expand([wide[dim] for dim in kept])
    return expanded.clone(memory_format=contiguous_format).view(shape)


@composite("Tensor")
def repeat(input: Tensor, repeats: Ints) -> Tensor:
    """Lays `repeats[d]` copies side by side along each dimension `d`. Extra counts add dimensions."""
    if len(repeats) < input.ndim or min(repeats, default=0) < 0:
        raise RuntimeError(
            f"repeat needs a count of 0 or more for each of {input.ndim} dimensions, not {repeats}"
        )
    sizes = (*[1] * (len(repeats) - input.ndim), *input.shape)
    narrow = [length for size in sizes for length in (1, size)]
    wide = [length for pair in zip(repeats, sizes) for length in pair]
    return _copies(input, narrow, wide, [count * size for count, size in zip(repeats, sizes)])


@composite()
def tile(input: Tensor, dims: Ints) -> Tensor:
    """`repeat`, where missing counts in front are 1."""
    return repeat(input, (*[1] * (input.ndim - len(dims)), *dims))


def _repeated_positions_rule(repeats: Tensor, output_size: int | None) -> Spec:
    require_index_type("repeat_interleave", repeats, NotImplementedError)
    if repeats.ndim != 1:
        raise RuntimeError(
            f"repeat_interleave needs a vector of counts, not the shape {tuple(repeats.shape)}"
        )
    return Spec(None if output_size is None or not repeats.is_meta else (output_size,), repeats.dtype)


@primitive(_repeated_positions_rule)
def _repeated_positions(xp: ArrayModule, repeats: Array, output_size: int | None) -> Array:
    if (repeats < 0).any():
        raise RuntimeError(f"repeat_interleave: counts must be 0 or more, but one is {repeats.min()}")
    if output_size not in (None, repeats.sum()):
        raise RuntimeError(
            f"repeat_interleave: output_size is {output_size}, but the counts add up to {repeats.sum()}"
        )
    return xp.repeat(xp.arange(len(repeats)), repeats)


@composite()
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeats each slice along `dim` where it stands. Given only counts, it repeats their positions."""
    if repeats is None:
        return _repeated_positions(input, output_size)
    if dim is None:
        input, dim = input.reshape(-1), 0
    size, dim = input.size(dim), wrap_dim(dim, input.ndim)
    if isinstance(repeats, Tensor):
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(
                f"repeat_interleave needs 1 or {size} counts, not the shape {tuple(repeats.shape)}"
            )
        return index_select(input, dim, _repeated_positions(repeats.expand(size), output_size))
    if repeats < 0 or output_size not in (None, size * repeats):
        raise RuntimeError(
            f"repeat_interleave: {size} slices cannot be repeated {repeats} times to {output_size=}"
        )
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    narrow, wide = (*before, size, 1, *after), (*before, size, repeats, *after)
    return _copies(input, narrow, wide, (*before, size * repeats, *after))


def _shuffled(input: Tensor, kept: int, split: Ints, order: Ints, merged: Ints) -> Tensor:
    """Splits the dimensions after the first `kept`, reorders the pieces and merges them in new memory."""
    leading = input.shape[:kept]
    pieces = input.view(*leading, *split).permute(*range(kept), *(kept + at for at in order))
    result = pieces.clone(memory_format=contiguous_format).view(*leading, *merged)
    return result.contiguous(format_of(input))


@composite("torch functional")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns (..., C * r * r, H, W) into (..., C, H * r, W * r)."""
    _require_rank("pixel_shuffle", input, 3)
    (channels, height, width), r = input.shape[-3:], upscale_factor
    if r < 1 or channels % (r * r):
        raise RuntimeError(f"pixel_shuffle needs a positive factor whose square divides {channels}, not {r}")
    channels //= r * r
    split, merged = (channels, r, r, height, width), (channels, height * r, width * r)
    return _shuffled(input, input.ndim - 3, split, (0, 3, 1, 4, 2), merged)


@composite("torch functional")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turns (..., C, H * r, W * r) into (..., C * r * r, H, W)."""
    _require_rank("pixel_unshuffle", input, 3)
    (channels, height, width), r = input.shape[-3:], downscale_factor
    if r < 1 or height % r or width % r:
        raise RuntimeError(
            f"pixel_unshuffle needs a positive factor that divides {height} and {width}, not {r}"
        )
    height, width = height // r, width // r
    split, merged = (channels, height, r, width, r), (channels * r * r, height, width)
    return _shuffled(input, input.ndim - 3, split, (0, 2, 4, 1, 3), merged)


@composite("torch functional")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Cuts the channels of (N, C, ...) into `groups` runs and interleaves them."""
    _require_rank("channel_shuffle", input, 3)
    _, channels, *rest = input.shape
    if groups < 1 or channels % groups:
        raise RuntimeError(
            f"channel_shuffle needs a positive number of groups that divides {channels}, not {groups}"
        )
    order = (1, 0, *range(2, input.ndim))
    return _shuffled(input, 1, (groups, channels // groups, *rest), order, (channels, *rest))
