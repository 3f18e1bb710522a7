"""The geometry of a kernel that slides over an input, for convolution and folding."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from penlight._core.value_types import Ints

Slices = tuple[slice, ...]


def per_axis(op: str, name: str, values: Ints, rank: int, least: int) -> tuple[int, ...]:
    """One value for each of `rank` axes, from that many or from one."""
    if len(values) not in (1, rank):
        raise RuntimeError(f"{op}: {name} must be one integer or {rank}, but got {tuple(values)}")
    if min(values) < least:
        raise RuntimeError(f"{op}: {name} must be at least {least}, but got {tuple(values)}")
    return tuple(values) * (rank // len(values))


def reaches(kernel: Ints, dilation: Ints) -> tuple[int, ...]:
    """How far the last tap lies from the first, along each axis."""
    return tuple((size - 1) * step for size, step in zip(kernel, dilation))


def positions(
    op: str, size: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> tuple[int, ...]:
    """At how many places the kernel fits along each axis."""
    padded = tuple(length + 2 * pad for length, pad in zip(size, padding))
    spans = tuple(reach + 1 for reach in reaches(kernel, dilation))
    if any(span > length for span, length in zip(spans, padded)):
        raise RuntimeError(
            f"{op}: the kernel spans {spans}, which does not fit in the padded size {padded}; "
            "use a smaller kernel or more padding"
        )
    return tuple((length - span) // step + 1 for length, span, step in zip(padded, spans, stride))


def _axis_taps(
    input: int, output: int, kernel: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, last = max(-(shift // stride), 0), min((input - 1 - shift) // stride, output - 1)
        if first <= last:
            yield (
                tap,
                slice(first * stride + shift, last * stride + shift + 1, stride),
                slice(first, last + 1),
            )


def taps(
    input: Ints, output: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
    """Each tap's index, the part of the input that it reads, and the part of the output that reads it."""
    for axes in product(*map(_axis_taps, input, output, kernel, stride, padding, dilation)):
        tap, read, written = zip(*axes)
        yield tap, read, written
