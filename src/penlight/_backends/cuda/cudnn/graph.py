"""cuDNN's graph interface: describe a computation, choose an engine that keeps the guarantees, and run it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from penlight._backends.cuda.cudnn.library import DATA_TYPES, Descriptor, cudnn, handle
from penlight._backends.cuda.libraries import LibraryError
from penlight._backends.cuda.memory import ALIGNMENT, call_with_memory, workspace
from penlight._core import dtypes
from penlight._core.dtypes import dtype, float32
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.rules import format_strides

_ELEMENTS: dict[str, Any] = {
    **{"INT64": ctypes.c_int64, "BOOLEAN": ctypes.c_bool, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double},
    **dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), ctypes.c_void_p),
}  # any other type is an enumeration
# Engines whose bits vary between runs, that drop digits, or whose outputs feel inputs outside their windows.
_UNSOUND = ("NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD")
_MOST_ENGINES, _MOST_NOTES = 64, 32


class Part(Descriptor):
    """A backend descriptor. An attribute is a part, a list of parts, or a type's name and its values."""

    def __init__(self, kind: str, prefix: str = "", /, **attributes: Any) -> None:
        super().__init__("Backend", cudnn.constants[f"BACKEND_{kind}_DESCRIPTOR"])
        self._prefix, self._attributes = f"ATTR_{prefix or kind}_", attributes  # which must outlive it
        for name, given in attributes.items():
            parts = given if isinstance(given, list) else [given]
            type, *values = (
                given if isinstance(given, tuple) else ("BACKEND_DESCRIPTOR", *(p.address for p in parts))
            )
            array = (_ELEMENTS.get(type, ctypes.c_int) * len(values))(*values)
            cudnn.BackendSetAttribute(self, *self._codes(name, type), len(values), array)
        if attributes:
            cudnn.BackendFinalize(self)

    def _codes(self, name: str, type: str) -> tuple[int, int]:
        return cudnn.constants[self._prefix + name], cudnn.constants[f"TYPE_{type}"]

    def read(self, name: str, type: str, blanks: Sequence[int]) -> list[int]:
        array, count = (_ELEMENTS.get(type, ctypes.c_int) * len(blanks))(*blanks), ctypes.c_int64()
        cudnn.BackendGetAttribute(self, *self._codes(name, type), len(blanks), ctypes.byref(count), array)
        return list(array[: count.value])

    def parts(self, name: str, kind: str, most: int) -> list[Part]:
        blanks = [Part(kind) for _ in range(most)]
        return blanks[: len(self.read(name, "BACKEND_DESCRIPTOR", [blank.address for blank in blanks]))]


class Value(Part):
    """A tensor of a graph. `role` is `memory`, `virtual` for one between two operations, or `number`."""

    def __init__(self, number: int, shape: Ints, strides: Ints, kind: dtype, role: str) -> None:
        self.number, self.shape, self.strides = number, tuple(shape), tuple(strides)
        super().__init__(
            "TENSOR",
            DATA_TYPE=("DATA_TYPE", DATA_TYPES[kind]),
            DIMENSIONS=("INT64", *shape),
            STRIDES=("INT64", *strides),
            UNIQUE_ID=("INT64", number),
            BYTE_ALIGNMENT=("INT64", ALIGNMENT),
            IS_VIRTUAL=("BOOLEAN", role == "virtual"),
            IS_BY_VALUE=("BOOLEAN", role == "number"),
        )


def _swapped(values: Ints) -> Ints:
    return *values[:-2], values[-1], values[-2]


class Graph:
    """Operations in float32. `run` takes a contiguous tensor for each call of `memory`, in their order."""

    def __init__(self) -> None:
        self.operations: list[Part] = []
        self._count = 0
        self._memory: list[int] = []
        self._numbers: dict[int, ctypes.c_float] = {}
        self._chosen: tuple[Part, int] | None = None

    def _value(self, shape: Ints, kind: dtype, role: str, strides: Ints | None = None) -> Value:
        self._count += 1
        return Value(self._count, shape, strides or format_strides(shape, contiguous_format), kind, role)

    def memory(self, shape: Ints, kind: dtype, *, transposed: bool = False) -> Value:
        strides = format_strides(shape, contiguous_format)
        value = self._value(
            _swapped(shape) if transposed else shape,
            kind,
            "memory",
            _swapped(strides) if transposed else strides,
        )
        self._memory.append(value.number)
        return value

    def number(self, number: float) -> Value:
        value = self._value((1, 1, 1, 1), float32, "number")
        self._numbers[value.number] = ctypes.c_float(number)
        return value

    def _result(self, shape: Ints, into: Value | dtype) -> Value:
        return into if isinstance(into, Value) else self._value(shape, into, "virtual")

    def pointwise(
        self, mode: str, *operands: Value, into: Value | dtype = float32, axis: int | None = None
    ) -> Value:
        result = self._result(operands[0].shape, into)
        settings = Part(
            "POINTWISE",
            MODE=("POINTWISE_MODE", cudnn.constants[f"POINTWISE_{mode}"]),
            MATH_PREC=("DATA_TYPE", DATA_TYPES[dtypes.bool if into is dtypes.bool else float32]),
            **({} if axis is None else {"AXIS": ("INT64", axis)}),
        )
        named = dict(zip(("XDESC", "BDESC", "TDESC"), operands))
        self.operations.append(Part("OPERATION_POINTWISE", PW_DESCRIPTOR=settings, YDESC=result, **named))
        return result

    def matmul(self, left: Value, right: Value, into: Value | dtype = float32) -> Value:
        result = self._result((*left.shape[:-1], right.shape[-1]), into)
        settings = Part("MATMUL", COMP_TYPE=("DATA_TYPE", cudnn.DATA_FLOAT))
        self.operations.append(Part("OPERATION_MATMUL", ADESC=left, BDESC=right, CDESC=result, DESC=settings))
        return result

    def reduce_rows(self, operator: str, input: Value) -> Value:
        result = self._result((*input.shape[:-1], 1), float32)
        settings = Part(
            "REDUCTION",
            OPERATOR=("REDUCTION_OPERATOR_TYPE", cudnn.constants[f"REDUCE_TENSOR_{operator}"]),
            COMP_TYPE=("DATA_TYPE", cudnn.DATA_FLOAT),
        )
        self.operations.append(Part("OPERATION_REDUCTION", XDESC=input, YDESC=result, DESC=settings))
        return result

    def transpose(self, input: Value, kind: dtype) -> Value:
        result = self._value(_swapped(input.shape), kind, "virtual", _swapped(input.strides))
        self.operations.append(Part("OPERATION_RESHAPE", XDESC=input, YDESC=result))
        return result

    def _plans(self, refused: set[int]) -> Iterator[tuple[Part, int]]:
        """The plans that cuDNN offers, best first, with the sizes of their workspaces."""
        owner = "HANDLE", handle()
        whole = Part("OPERATIONGRAPH", HANDLE=owner, OPS=self.operations)
        for mode in (cudnn.HEUR_MODE_A, cudnn.HEUR_MODE_FALLBACK):
            advice = Part("ENGINEHEUR", OPERATION_GRAPH=whole, MODE=("HEUR_MODE", mode))
            for settings in advice.parts("RESULTS", "ENGINECFG", _MOST_ENGINES):
                (engine,) = settings.parts("ENGINE", "ENGINE", 1)
                notes = engine.read("NUMERICAL_NOTE", "NUMERICAL_NOTE", [0] * _MOST_NOTES)
                if refused.isdisjoint(notes):
                    with suppress(LibraryError):  # the advice can name an engine that then declines
                        plan = Part("EXECUTION_PLAN", HANDLE=owner, ENGINE_CONFIG=settings)
                        yield plan, plan.read("WORKSPACE_SIZE", "INT64", [0])[0]

    def built(self, *refused: str) -> Graph | None:
        """The graph, ready to run; None if no sound engine without the `refused` notes takes it."""
        notes = {cudnn.constants[f"NUMERICAL_NOTE_{note}"] for note in (*_UNSOUND, *refused)}
        try:
            self._chosen = next(self._plans(notes), None)
        except LibraryError as error:
            if error.status // 1000 != cudnn.STATUS_NOT_SUPPORTED // 1000:
                raise
        return self if self._chosen else None

    def run(self, *tensors: Tensor) -> None:
        assert self._chosen
        plan, size = self._chosen

        def execute(*addresses: int) -> None:
            pack = Part(
                "VARIANT_PACK",
                UNIQUE_IDS=("INT64", *self._memory, *self._numbers),
                DATA_POINTERS=("VOID_PTR", *addresses[1:], *map(ctypes.addressof, self._numbers.values())),
                WORKSPACE=("VOID_PTR", addresses[0]),
            )
            cudnn.BackendExecute(handle(), plan, pack)

        call_with_memory(execute, (workspace(size), *tensors))
