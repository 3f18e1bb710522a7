"""New tensors of random numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import dtype
from penlight._core.generator import Generator, twister_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import DeviceLike, Ints, layout, memory_format
from penlight._dispatch.definitions import composite, derivative, named, native_primitive
from penlight._dispatch.levels import thread
from penlight._dispatch.rules import require_kind
from penlight._ops.creation.factories import allocate, allocate_like, empty, empty_like, finish
from penlight._ops.random import fills
from penlight._ops.random.fills import draw, draw_integers, exact_integers
from penlight._ops.shape.copies import zero_gradient


def _define_forms(name: str, fill: Callable[..., Tensor], what: str) -> tuple[_C.Op, _C.Op]:
    """Defines NAME and NAME_like."""

    @named(name, f"{what}.", "torch", tags="whole draws")
    def plain(
        size: Ints,
        *,
        generator: Generator | None = None,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
    ) -> Tensor:
        result = allocate(size, dtype, layout, device, pin_memory)
        return finish(fill(result, generator=generator), requires_grad)

    @named(
        f"{name}_like",
        f"{what}, with the input's shape, dtype and order of dimensions.",
        "torch",
        tags="whole draws",
    )
    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
        memory_format: memory_format | None = None,
    ) -> Tensor:
        result = allocate_like(input, dtype, layout, device, pin_memory, memory_format)
        return finish(fill(result, generator=generator), requires_grad)

    return plain, like


rand, rand_like = _define_forms("rand", fills.uniform_, "Uniform numbers in [0, 1)")
randn, randn_like = _define_forms("randn", fills.normal_, "Standard normal numbers")


def _integer_bounds(name: str, first: int | None, second: int | None) -> tuple[int, int]:
    low, high = (0, first) if second is None else (first or 0, second)
    if high is None:
        raise TypeError(f"{name}() needs the argument 'high'")
    return low, high


@composite("torch", tags="whole draws")
def randint(
    low: int | None = None,
    high: Any = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """Uniform integers in [low, high). `randint(high, size)` starts at 0."""
    if size is None:
        high, size = None, high
    if not isinstance(size, list | tuple):
        raise TypeError(f"randint() needs a tuple for the argument 'size', but got {size!r}")
    bounds = _integer_bounds("randint", low, None if high is None else operator.index(high))
    result = allocate(size, dtype or dtypes.int64, layout, device, pin_memory)
    return finish(draw_integers(result, *bounds, generator), requires_grad)


@composite("torch", tags="whole draws")
def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """Uniform integers in [low, high), with the input's shape and dtype. One bound alone is `high`."""
    result = allocate_like(input, dtype, layout, device, pin_memory, memory_format)
    return finish(
        draw_integers(result, *_integer_bounds("randint_like", low, high), generator), requires_grad
    )


@composite("torch", tags="whole draws")
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """The integers below `n` in a random order."""
    result = allocate((n,), dtype or dtypes.int64, layout, device, pin_memory)
    require_kind("randperm", result.dtype, "int float")
    if n - 1 > exact_integers(result.dtype)[1]:
        raise RuntimeError(f"randperm: {result.dtype} cannot hold every integer below {n}")
    return finish(draw(result, "permutation", generator), requires_grad)


@native_primitive()
def _depending_on(core: Any, sample: Tensor, parameter: Tensor) -> Tensor:
    """A sample's gradient with respect to a parameter of its distribution is zero."""
    return core.detach(sample)


@derivative(_depending_on, "sample")
def _(grad: Tensor) -> Tensor:
    return grad


@derivative(_depending_on, "parameter")
def _(grad: Tensor) -> Tensor:
    return zero_gradient(grad)


@composite("torch")
def normal(
    mean: Operand,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """Normal numbers: one for each element of `mean` and `std`, which broadcast, or else `size` of them."""
    if size is not None:
        result = empty(size, dtype=dtype, layout=layout, device=device, pin_memory=pin_memory)
        return finish(fills.normal_(result, mean, std, generator=generator), requires_grad)
    tensors = [value for value in (mean, std) if isinstance(value, Tensor)]
    if not tensors or layout or device or requires_grad or pin_memory:
        raise TypeError("normal() takes either tensors, or two numbers, a size and a factory's keywords")
    shape = _C.broadcast_shapes([tensor.shape for tensor in tensors])
    place = tensors[-1 if tensors[0].is_cpu else 0].device  # the other may be a number on the CPU
    result = empty(shape, dtype=dtype or tensors[0].dtype, device=place)
    if isinstance(std, Tensor):
        if std.is_complex() or not (std.is_meta or bool((std >= 0).all())):
            raise RuntimeError("normal needs a std that is real and 0 or more in every element")
        result.normal_(generator=generator).mul_(std.detach())
    else:
        fills.normal_(result, 0, std, generator=generator)
    result.add_(mean.detach() if isinstance(mean, Tensor) else mean)
    for tensor in tensors:
        result = _depending_on(result, tensor)
    return result


@composite()
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """Ones with the probabilities in `input`, or with the probability `p`, and otherwise zeros.

    `out` may be of any real dtype.
    """
    result = input.new_empty(input.shape, dtype=None if out is None else out.dtype)
    result.bernoulli_(input if p is None else p, generator=generator)
    return _depending_on(result, input, out=out)


@composite("torch")
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts from Poisson distributions with the rates in `input`."""
    require_kind("poisson", input.dtype, "float")
    result = empty_like(input)
    if not input.is_meta:
        draw(result, "poisson", generator, input.detach())
    return _depending_on(result, input)


@composite(tags="whole draws")
def _choices(weights: Tensor, state: Tensor, count: int, replacement: bool) -> Tensor:
    return _C.multinomial(weights, state, count, replacement)


@composite()
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices chosen from each row of `input`, in proportion to the weights there."""
    require_kind("multinomial", input.dtype, "float", RuntimeError)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial needs a vector or a matrix, but the shape is {tuple(input.shape)}")
    if num_samples < 1 or (num_samples > input.shape[-1] and not replacement):
        how = "with" if replacement else "without"
        raise RuntimeError(f"multinomial cannot choose {num_samples} of {input.shape[-1]} {how} replacement")
    shape = (*input.shape[:-1], num_samples)
    if input.is_meta:
        return input.new_empty(shape, dtype=dtypes.int64)
    rows = input.detach() if input.ndim == 2 else input.detach()[None]
    if thread.batches:
        return _race(rows, num_samples, replacement, generator).view(shape)
    twister = twister_of(generator, input.device)
    # A single choice is the same with or without replacement, and PyTorch's stream makes it without.
    chosen = _choices(rows.cpu(), twister, num_samples, replacement and num_samples > 1)
    return chosen.view(shape).to(input.device).detach()


def _race(rows: Tensor, count: int, replacement: bool, generator: Generator | None) -> Tensor:
    """`multinomial` in ops, for vmap: the first classes to come, if each comes at the rate of its weight."""
    least = 1 if replacement else count
    if not (((rows >= 0) & rows.isfinite()).all() & ((rows > 0).sum(1) >= least).all()):
        raise RuntimeError(
            f"multinomial needs finite weights, none below 0, and {least} above it in each row"
        )
    rates = rows.double()[:, None]
    waits = rates.new_empty((len(rows), count if replacement else 1, rows.shape[1]))
    speeds = rates / waits.exponential_(generator=generator)
    return speeds.argmax(2) if replacement else speeds[:, 0].topk(count).indices
