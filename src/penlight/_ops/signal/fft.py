"""Discrete Fourier transforms.

`norm` says which direction divides by the count of points: `"backward"` (the default), `"forward"`, or both
by its root, `"ortho"`. `n` and `s` are the signal's sizes; the input is cut or padded with zeros to suit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from penlight._core import dtypes
from penlight._core.dtypes import HALVES, dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import DeviceLike, Ints, layout
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import floating, require_kind, wrap_dims
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.creation.factories import allocate, finish
from penlight._ops.creation.ranges import arange
from penlight._ops.shape.joins import cat

Transform: TypeAlias = Callable[[Tensor, tuple[int, ...], list[int], str], Tensor]

# The same scale, as the transform in the other direction names it.
_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized_spec(input: Tensor, dim: int, size: int, kind: dtype) -> Spec:
    return Spec((*input.shape[:dim], size, *input.shape[dim + 1 :]), kind)


@primitive(
    lambda input, dims, norm, inverse: Spec(input.shape, input.dtype.to_complex()),
    batching="along",
    tangent="input",
)
def _fft(xp: ArrayModule, input: Array, dims: Ints, norm: str, inverse: bool) -> Array:
    return (xp.fft.ifftn if inverse else xp.fft.fftn)(input, axes=dims, norm=norm)


@derivative(_fft, "input")
def _(grad: Tensor, dims: Ints, norm: str, inverse: bool) -> Tensor:
    return _fft(grad, dims, _OPPOSITE[norm], not inverse)


def _rfft_rule(input: Tensor, dims: Ints, norm: str) -> Spec:
    return _resized_spec(input, dims[-1], input.shape[dims[-1]] // 2 + 1, input.dtype.to_complex())


@primitive(_rfft_rule, batching="along", tangent="input")
def _rfft(xp: ArrayModule, input: Array, dims: Ints, norm: str) -> Array:
    return xp.fft.rfftn(input, axes=dims, norm=norm)


@primitive(
    lambda input, dims, norm, size: _resized_spec(input, dims[-1], size, input.dtype.to_real()),
    batching="along",
    tangent="input",
)
def _irfft(xp: ArrayModule, input: Array, dims: Ints, norm: str, size: int) -> Array:
    return xp.fft.irfftn(input, [*(input.shape[dim] for dim in dims[:-1]), size], dims, norm)


def _multiplicities(half: Tensor, dim: int, size: int) -> Tensor:
    """How many terms of a whole spectrum of `size` each term of its first half stands for."""
    counts = half.new_ones(half.shape[dim], dtype=half.dtype.to_real())
    counts[1 : (size + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (half.ndim - 1 - dim))


@derivative(_rfft, "input")
def _(grad: Tensor, input_shape: Ints, dims: Ints, norm: str) -> Tensor:
    size = input_shape[dims[-1]]
    return _irfft(grad * (1 / _multiplicities(grad, dims[-1], size)), dims, _OPPOSITE[norm], size)


@derivative(_irfft, "input")
def _(grad: Tensor, dims: Ints, norm: str, size: int) -> Tensor:
    half = _rfft(grad, dims, _OPPOSITE[norm])
    return half * _multiplicities(half, dims[-1], size)


def fitted(input: Tensor, dims: Ints, sizes: Ints) -> Tensor:
    """Cut, or padded with zeros, at the end of each dimension."""
    for dim, size in zip(dims, sizes):
        if size < input.shape[dim]:
            input = input.narrow(dim, 0, size)
        elif size > input.shape[dim]:
            gap = list(input.shape)
            gap[dim] = size - gap[dim]
            input = cat([input, input.new_zeros(gap)], dim)
    return input


def _forward(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    return _fft(fitted(input, dims, sizes), dims, norm, False)


def _inverse(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    return _fft(fitted(input, dims, sizes), dims, norm, True)


def _real_forward(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    require_kind("a transform of a real signal", input.dtype, "float", RuntimeError)
    return _rfft(fitted(input, dims, sizes), dims, norm)


def _real_inverse(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    half = fitted(input, dims, [*sizes[:-1], sizes[-1] // 2 + 1])
    return _irfft(half.to(half.dtype.to_complex()), dims, norm, sizes[-1])


def _hermitian_forward(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    return _real_inverse(input.conj(), dims, sizes, _OPPOSITE[norm])


def _hermitian_inverse(input: Tensor, dims: Ints, sizes: list[int], norm: str) -> Tensor:
    return _real_forward(input, dims, sizes, _OPPOSITE[norm]).conj_physical()


def _run(
    name: str, transform: Transform, input: Tensor, s: Ints | None, dim: Ints | None, norm: str | None
) -> Tensor:
    """Checks the arguments and fills in their defaults. A size of -1 is the input's own."""
    if input.dtype in HALVES:
        raise RuntimeError(f"{name} does not take {input.dtype}; call float() first")
    if norm is not None and norm not in _OPPOSITE:
        error = RuntimeError if isinstance(norm, str) else TypeError
        raise error(f"{name}: norm must be one of {tuple(_OPPOSITE)}, but got {norm!r}")
    if dim is None:
        dim = tuple(range(input.ndim))[0 if s is None else max(input.ndim - len(s), 0) :]
    if s is not None and len(s) != len(dim):
        raise RuntimeError(f"{name} needs a size for each of the dimensions {dim}, but got s={s}")
    if not dim and transform not in (_forward, _inverse):
        raise RuntimeError(f"{name} needs at least one dimension to transform")
    dims, asked = wrap_dims(dim, input.ndim), s or (-1,) * len(dim)
    sizes = [input.size(at) if size == -1 else size for at, size in zip(dims, asked)]
    if transform in (_real_inverse, _hermitian_forward) and asked[-1] == -1:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if any(size < 1 for size in sizes) or (dims and not input.ndim):
        raise (RuntimeError if input.ndim else IndexError)(
            f"{name} needs a point or more along each dimension, but would have {sizes} of {input.shape}"
        )
    return transform(input.to(floating(input.dtype)), dims, sizes, norm or "backward")


def _define_ranks(name: str, transform: Transform, what: str) -> Op:
    """Defines NAME, NAME2 and NAMEn, and returns the first."""
    of_several = "" if name.endswith("hfft") else "cpu:float32"

    @named(name, f"{what}, along one dimension.", "fft", autocast="cpu:float32")
    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and n < 1:
            raise RuntimeError(f"{name} needs a point or more, but got n={n}")
        return _run(name, transform, input, None if n is None else (n,), (dim,), norm)

    @named(f"{name}2", f"{what}, by default along the last two dimensions.", "fft", autocast=of_several)
    def two(input: Tensor, s: Ints | None = None, dim: Ints = (-2, -1), norm: str | None = None) -> Tensor:
        return _run(f"{name}2", transform, input, s, dim, norm)

    @named(
        f"{name}n",
        f"{what}, by default along the last `len(s)` dimensions, or all.",
        "fft",
        autocast=of_several,
    )
    def many(
        input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None
    ) -> Tensor:
        return _run(f"{name}n", transform, input, s, dim, norm)

    return one


fft = _define_ranks("fft", _forward, "The discrete Fourier transform")
ifft = _define_ranks("ifft", _inverse, "The signal that has this spectrum")
rfft = _define_ranks("rfft", _real_forward, "The first half of a real signal's spectrum")
irfft = _define_ranks("irfft", _real_inverse, "The real signal that has this first half of a spectrum")
_define_ranks("hfft", _hermitian_forward, "The real spectrum of the Hermitian signal with this first half")
_define_ranks("ihfft", _hermitian_inverse, "The first half of the Hermitian signal with this real spectrum")


def _shifted(input: Tensor, dim: Ints | None, direction: int) -> Tensor:
    dims = tuple(range(input.ndim)) if dim is None else dim
    if not dims:
        raise RuntimeError("shifting a spectrum needs at least one dimension")
    return input.roll([direction * (input.size(at) // 2) for at in dims], dims)


@composite("fft")
def fftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Rolls a spectrum so that its frequencies ascend, with zero in the middle."""
    return _shifted(input, dim, 1)


@composite("fft")
def ifftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted(input, dim, -1)


def _define_frequencies(name: str, half: bool) -> None:
    @named(
        f"{name}freq",
        f"The frequency of each term of `{name}`, for `n` samples that are `d` apart.",
        "fft",
        tags="whole",
    )
    def _(
        n: int,
        d: float = 1.0,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
    ) -> Tensor:
        result = allocate((n // 2 + 1 if half and n >= 0 else n,), dtype, layout, device, pin_memory)
        require_kind(f"{name}freq", result.dtype, "float")
        cycles = arange(len(result), dtype=dtypes.float64, device=result.device)
        if not half:
            cycles[(n + 1) // 2 :] -= n
        return finish(result.copy_(cycles.div_(n * d)), requires_grad)


_define_frequencies("fft", half=False)
_define_frequencies("rfft", half=True)
