"""Fills a tensor with random numbers, in logical order whatever its layout."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import dtype
from penlight._core.generator import Generator, twister_of
from penlight._core.limits import finfo, iinfo
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, native_primitive
from penlight._dispatch.levels import thread
from penlight._dispatch.rules import require_kind, rounded_to
from penlight._names import upcalls
from penlight._ops.shape.complex_views import view_as_real
from penlight._ops.shape.copies import zero_gradient

# Integers from a range at least this long take two words of the stream each.
_WIDE_RANGE = 2**28
_LARGEST = {kind: finfo(kind).max for kind in dtypes.DTYPES if kind.is_floating_point}
# The distributions that the GPU has a kernel for. The others draw on the host, whatever the target.
CUDA_FILLS: dict[str, Callable[..., None]] = {}


def _fill(core: Any, target: Tensor, state: Tensor, distribution: str, parameters: tuple[Any, ...]) -> None:
    kernel = CUDA_FILLS.get(distribution) if target.is_cuda else None
    (kernel or getattr(core, f"fill_{distribution}"))(target, state, *parameters)


def _overwrite(target: Tensor, input: Tensor, *arguments: Any) -> None:
    _fill(_C, target, *arguments)


@native_primitive(inplace=True, update=_overwrite, tags="draws")
def _drawn(core: Any, input: Tensor, state: Tensor, distribution: str, parameters: Any) -> Tensor:
    """Numbers in the input's shape from a generator's `state`, which moves on."""
    result = core.empty(input.shape, None, input.dtype, input.device)
    _fill(core, result, state, distribution, parameters)
    return result


@derivative(_drawn, "input")
def _(grad: Tensor) -> Tensor:
    return zero_gradient(grad)


def draw(target: Tensor, distribution: str, generator: Generator | None, *parameters: Any) -> Tensor:
    """Writes over `target` from a distribution of csrc/python/kernels/random.cpp."""
    if thread.batches:
        return upcalls.draw_under_vmap(target, distribution, generator, parameters)
    if target.is_cuda:
        parameters = tuple(each.cpu() if isinstance(each, Tensor) else each for each in parameters)
    return _drawn.in_place(target, twister_of(generator, target.device), distribution, parameters)


def _require(holds: bool, name: str, requirement: str, value: float) -> None:
    if not holds:
        raise RuntimeError(f"{name} needs {requirement}, but got {value}")


def _draw_parts(input: Tensor, distribution: str, generator: Generator | None, *parameters: float) -> None:
    """As `draw`, for a tensor that may be complex."""
    if input.is_complex():
        input = view_as_real(input.conj() if input.is_conj() else input)
    draw(input, distribution, generator, *parameters)


@composite("Tensor", tags="writes")
def uniform_(input: Tensor, *args: Any, generator: Generator | None = None, **bounds: Any) -> Tensor:
    """Fills the tensor evenly from the range [`from`, `to`), by default [0, 1)."""
    given = _bounds("uniform_", args, bounds)
    low, high = float(given.get("from", 0)), float(given.get("to", 1))
    require_kind("uniform_", input.dtype, "float complex")
    most = _LARGEST[input.dtype.to_real()]
    if not (-most <= low <= high <= most and high - low <= most):
        raise RuntimeError(
            f"uniform_ needs bounds in order, within the range of {input.dtype}: {low}, {high}"
        )
    _draw_parts(input, "uniform", generator, low, high)
    return input


def _bounds(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments `from` and `to`, which no Python signature can name."""
    names = ("from", "to")
    if len(args) > 2 or not keywords.keys() <= set(names[len(args) :]):
        raise TypeError(f"{name}() takes the bounds 'from' and 'to', but got {args} and {keywords}")
    given = dict(zip(names, args)) | keywords
    if any(isinstance(value, str | bytes) for value in given.values()):
        raise TypeError(f"{name}() takes numbers for bounds, but got {given}")
    return given


@composite("Tensor", tags="writes")
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor from a normal distribution. Each part of a complex number has half the variance."""
    require_kind("normal_", input.dtype, "float complex")
    _require(std >= 0, "normal_", "a std of 0 or more", std)
    _draw_parts(input, "normal", generator, mean, std / math.sqrt(2) if input.is_complex() else std)
    return input


def exact_integers(type: dtype) -> tuple[int, int]:
    """The ends of the unbroken range of integers that `type` holds."""
    if type.is_floating_point:
        most = int(2 / finfo(type).eps)
        return -most, most
    return (0, 1) if type is dtypes.bool else (iinfo(type).min, min(iinfo(type).max, 2**63 - 1))


def _representable_range(type: dtype, low: int, high: int) -> tuple[int, int]:
    """Narrows [low, high) so that no integer in it rounds to a number outside it."""

    def rounded(value: int) -> int:
        return int(rounded_to(value, type))

    def spacing(value: int) -> int:
        return int(finfo(type).eps * 2 ** (abs(value).bit_length() - 1))

    if rounded(low + 1) < low:
        low = rounded(low + 1) + spacing(low + 1)
    if rounded(high - 1) >= high:
        high = rounded(high - 1) - spacing(high - 1)
    return low, high


def draw_integers(input: Tensor, low: int, high: int, generator: Generator | None) -> Tensor:
    """Fills the tensor evenly from the integers in [low, high)."""
    require_kind("a draw of integers", input.dtype, "bool int float")
    least, most = exact_integers(input.dtype)
    if input.is_floating_point() and not least <= low < high <= most:
        most = min(int(_LARGEST[input.dtype]), 2**63 - 1)
        least = -most - 1
        if least < low < high <= most:
            low, high = _representable_range(input.dtype, low, high)
    if not least <= low < high <= most + 1:
        raise RuntimeError(f"the range [{low}, {high}) is empty, or goes beyond what {input.dtype} holds")
    return draw(input, "integers", generator, low, high - 1, high - low >= _WIDE_RANGE)


@composite("Tensor", tags="writes")
def random_(input: Tensor, *args: Any, generator: Generator | None = None, **bounds: Any) -> Tensor:
    """Fills the tensor with integers from [`from`, `to`). One bound is `to`; with none, the dtype sets it."""
    require_kind("random_", input.dtype, "bool int float")
    given = _bounds("random_", (0, *args) if len(args) == 1 and not bounds else args, bounds)
    most = exact_integers(input.dtype)[1]
    if not given:
        return draw(input, "integers", generator, 0, most, input.itemsize == 8)
    high = most + 1 if given.get("to") is None else operator.index(given["to"])
    return draw_integers(input, operator.index(given.get("from", 0)), high, generator)


@composite("Tensor", tags="writes")
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Sets each element to 1 with the probability `p`, and otherwise to 0."""
    require_kind("bernoulli_", input.dtype, "bool int float")
    if not isinstance(p, Tensor):
        _require(0 <= p <= 1, "bernoulli_", "a probability between 0 and 1", p)
        return draw(input, "bernoulli", generator, p, 0)
    require_kind("a probability", p.dtype, "float")
    chances = p.detach().expand(input.shape)
    if not input.is_meta:
        draw(input, "bernoulli_each", generator, chances)
    return input


@composite("Tensor", tags="writes")
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor from the exponential distribution of rate `lambd`."""
    require_kind("exponential_", input.dtype, "float", RuntimeError)
    _require(lambd > 0, "exponential_", "a rate above 0", lambd)
    return draw(input, "exponential", generator, lambd, 0)


@composite("Tensor", tags="writes")
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with the numbers of trials up to a first success, which has the probability `p`."""
    require_kind("geometric_", input.dtype, "int float")
    _require(0 < p < 1, "geometric_", "a probability above 0 and below 1", p)
    return draw(input, "geometric", generator, p, 0)


@composite("Tensor", tags="writes")
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor from the Cauchy distribution of half-width `sigma`."""
    require_kind("cauchy_", input.dtype, "float", RuntimeError)
    _require(sigma > 0, "cauchy_", "a sigma above 0", sigma)
    return draw(input, "cauchy", generator, median, sigma)


@composite("Tensor", tags="writes")
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with numbers whose logarithms are normal, with the given `mean` and `std`."""
    require_kind("log_normal_", input.dtype, "float")
    _require(std > 0, "log_normal_", "a std above 0", std)
    return draw(input, "log_normal", generator, mean, std)
