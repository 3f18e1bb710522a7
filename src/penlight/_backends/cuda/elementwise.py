"""Generates the kernel for a formula of single elements, and lays it over operands of any strides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from penlight._backends.cuda.launch import THREADS, Kernel, c_type, ceil_div, source_of, words
from penlight._backends.cuda.memory import address
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints

LANES = 4  # as in elementwise.cuh
_USUAL_RANK = 4  # one kernel serves every rank up to this
_SETS = 32  # of operands in one batched launch, whose arguments must fit in 4 KiB


class Formula:
    """Statements of CUDA C++ that compute output elements from input elements.

    Numbers are passed at the launch, so a changing learning rate compiles nothing new.
    """

    def __init__(self) -> None:
        self.inputs: list[dtype] = []
        self.outputs: list[tuple[dtype, str]] = []
        self.constants: list[int | float] = []
        self._statements: list[str] = []

    def input(self, kind: dtype) -> str:
        self.inputs.append(kind)
        return f"widen(in{len(self.inputs) - 1}.lane[lane])"

    def constant(self, value: complex) -> str:
        if isinstance(value, complex):
            return f"complex128{{{self.constant(value.real)}, {self.constant(value.imag)}}}"
        is_real = isinstance(value, float)
        self.constants.append(value if is_real else (int(value) + 2**63) % 2**64 - 2**63)
        return f"constants.values[{len(self.constants) - 1}].{'real' if is_real else 'whole'}"

    def let(self, expression: str) -> str:
        self._statements.append(f"const auto t{len(self._statements)} = {expression};")
        return f"t{len(self._statements) - 1}"

    def output(self, kind: dtype, expression: str) -> None:
        self.outputs.append((kind, expression))

    def kernel(self, layout: str, size: int) -> Kernel:
        """`layout` names a struct of elementwise.cuh, whose operands are the outputs and then the inputs."""
        parts = tuple(self.inputs), tuple(self._statements), tuple(self.outputs)
        return _generated(layout, size, len(self.constants), *parts)

    def packed_constants(self) -> Any:
        return words(self.constants or [0])


@cache
def _generated(
    layout: str,
    size: int,
    constants: int,
    inputs: tuple[dtype, ...],
    statements: tuple[str, ...],
    outputs: tuple[tuple[dtype, str], ...],
) -> Kernel:
    def run_of(kind: dtype, at: int) -> str:
        first = f"reinterpret_cast<{c_type(kind)}*>(place.data[{at}]) + place.offset[{at}]"
        return f"{first}, place.step[{at}], place.count"

    lines = [
        f"struct Constants {{ Constant values[{constants or 1}]; }};",
        f"KERNEL run({layout}<{len(outputs) + len(inputs)}, {size}> layout, Constants constants) {{",
        "const auto place = layout.locate();",
        "if (!place.count) return;",
        *(f"const auto in{at} = load({run_of(kind, len(outputs) + at)});" for at, kind in enumerate(inputs)),
        *(f"Pack<{c_type(kind)}> out{at};" for at, (kind, _) in enumerate(outputs)),
        "#pragma unroll",
        "for (int lane = 0; lane < kLanes; ++lane) {",
        *statements,
        *(
            f"out{at}.lane[lane] = convert<{c_type(kind)}>({code});"
            for at, (kind, code) in enumerate(outputs)
        ),
        "}",
        *(f"store({run_of(kind, at)}, out{at});" for at, (kind, _) in enumerate(outputs)),
        "}",
    ]
    return Kernel(source_of("elementwise.cuh") + "\n".join(lines), "run")


def _merged(shape: Ints, operands: Sequence[Tensor]) -> list[tuple[int, list[int]]]:
    """Each dimension's size and strides, innermost first for the first operand, with runs joined."""
    shape = tuple(size or 1 for size in shape)  # nothing is launched for an empty one
    spread = [
        [0] * (len(shape) - each.ndim) + [step * (size > 1) for size, step in zip(each.shape, each.stride())]
        for each in operands
    ]
    merged: list[tuple[int, list[int]]] = []
    for size, *strides in sorted(zip(shape, *spread), key=lambda dim: dim[1]):
        if merged and strides == [merged[-1][0] * step for step in merged[-1][1]]:
            merged[-1] = merged[-1][0] * size, merged[-1][1]
        elif size > 1:
            merged.append((size, strides))
    return merged or [(1, [1] * len(operands))]


class Plan:
    """A formula laid over one geometry. The operands, which may be on meta, are its outputs and inputs."""

    def __init__(self, formula: Formula, operands: Sequence[Tensor]) -> None:
        dims = _merged(operands[0].shape, operands)
        count = operands[0].numel() // dims[0][0] * ceil_div(dims[0][0], LANES)
        rank = max(len(dims), _USUAL_RANK)
        padded = dims + [(1, [0] * len(operands))] * (rank - len(dims))
        geometry = [len(dims), *(size for size, _ in padded), *(step for _, each in padded for step in each)]
        self._geometry, self._blocks = geometry, ceil_div(count, THREADS)
        self._kernel, self._constants = formula.kernel("Strided", rank), formula.packed_constants()

    def run(self, operands: Sequence[Tensor]) -> None:
        layout = words([*map(address, operands), *self._geometry])
        self._kernel.launch(self._blocks, (THREADS,), (layout, self._constants))


def run_batched(formula: Formula, sets: Sequence[Sequence[Tensor]]) -> None:
    """Runs a formula over many sets of operands. Those of a set are dense, with equal strides."""
    kernel, constants = formula.kernel("Batched", _SETS), formula.packed_constants()
    for start in range(0, len(sets), _SETS):
        table, blocks = [], 0
        for operands in (batch := sets[start : start + _SETS]):
            table += [blocks, operands[0].numel(), *map(address, operands)]
            blocks += ceil_div(operands[0].numel(), THREADS * LANES)
        table += [blocks, 0, *[0] * len(sets[0])] * (_SETS - len(batch))
        kernel.launch(blocks, (THREADS,), (words(table), constants))
