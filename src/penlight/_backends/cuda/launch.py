"""Compiles the sources in kernels/ with NVRTC, on first use, and launches them."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy

from penlight._backends.cuda.memory import call_with_memory
from penlight._core import dtypes

THREADS = 256
FLOATS = (dtypes.float32, dtypes.float64, *dtypes.HALVES)
# As on the CPU, arithmetic is not contracted. CuPy's own route to NVRTC would flush subnormal numbers.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false")

_STREAM = cupy.cuda.Stream.null


@cache
def source_of(files: str) -> str:
    return "".join((Path(__file__).parent / "kernels" / file).read_text() for file in files.split())


@cache
def _module(source: str) -> Any:
    module = cupy.cuda.Module()
    module.load(cupy.cuda.compiler.compile_using_nvrtc(source_of("prelude.cuh") + source, OPTIONS)[0])
    return module


class Kernel:
    """A function whose parameters are addresses, `int64`s, `double`s, or structs of them from `words`."""

    def __init__(self, source: str, name: str) -> None:
        self._function = _module(source).get_function(name)

    def launch(
        self, blocks: int | tuple[int, ...], threads: tuple[int, ...], arguments: Iterable[Any]
    ) -> None:
        grid = blocks if isinstance(blocks, tuple) else (blocks,)
        if all(grid):
            self._function(grid, threads, tuple(arguments), stream=_STREAM)

    def __call__(self, blocks: int | tuple[int, ...], threads: tuple[int, ...], *arguments: Any) -> None:
        """`launch`, where a tensor stands for its address and None for a null one. A bool is an `int64`."""
        call_with_memory(
            lambda *values: self.launch(blocks, threads, values),
            tuple(int(bool(each)) if each is None or type(each) is bool else each for each in arguments),
        )

    def each(self, count: int, *arguments: Any) -> None:
        """With a thread for each of `count` items. The count is the first argument."""
        self(ceil_div(count, THREADS), (THREADS,), count, *arguments)


def c_type(kind: Any) -> str:
    """The name in prelude.cuh of a penlight or NumPy dtype."""
    name = str(kind).removeprefix("torch.")
    return "boolean" if name == "bool" else name


@cache
def kernel(files: str, name: str, element: dtypes.dtype, **settings: object) -> Kernel:
    """A function of some files in kernels/, compiled with `Element` and each setting defined."""
    macros = {"Element": c_type(element), **settings}
    return Kernel(
        "".join(f"#define {key} {value}\n" for key, value in macros.items()) + source_of(files), name
    )


@cache
def _struct_type(count: int) -> Any:
    return numpy.dtype([("words", "i8", (count,))])


def words(values: list[Any]) -> Any:
    """A struct of `int64` and `double` fields, which a kernel takes by value."""
    layout = "".join(["d" if type(value) is float else "q" for value in values])
    return numpy.frombuffer(struct.pack(layout, *values), _struct_type(len(values)))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
