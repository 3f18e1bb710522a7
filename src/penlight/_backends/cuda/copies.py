"""Copies, casts and fills on the device, and transfers to and from it."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import cupy
import numpy

from penlight import _C
from penlight._backends.cuda.elementwise import Formula, Plan
from penlight._backends.cuda.memory import address
from penlight._core.dtypes import dtype, uint64
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import CPU, CUDA, META, Ints

_runtime = cupy.cuda.runtime


def layout_of(tensor: Tensor) -> tuple[Ints, Ints, dtype, int]:
    """All that a plan depends on."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor._lazy


@lru_cache(maxsize=4096, typed=True)
def _plan(target: Any, source: Any, spelling: str = "") -> Plan:
    """`source` is a layout or a number. A number's `spelling` keeps the two zeros apart."""
    formula, layouts, signs = Formula(), [target], target[3]
    if isinstance(source, tuple):
        layouts.append(source)
        value, signs = formula.input(source[2]), signs ^ source[3]
    else:
        value = formula.constant(source)
        value = f"uint64({value})" if target[2] is uint64 else value
    formula.output(target[2], f"with_signs({value}, {signs})" if signs else value)
    return Plan(formula, [_C.empty(*layout[:3], META) for layout in layouts])


def _transfer(target: Tensor, source: Tensor) -> None:
    """Between two dense tensors of one layout. It returns when the host's memory is free to change."""
    if target.is_cuda:
        start = numpy.asarray(_C.export_memory(source, "read")).ctypes.data
        _runtime.memcpy(address(target), start, target.nbytes, _runtime.memcpyHostToDevice)
    else:
        start = numpy.asarray(_C.export_memory(target, "write")).ctypes.data
        _runtime.memcpy(start, address(source), target.nbytes, _runtime.memcpyDeviceToHost)


def _is_one_block(tensor: Tensor) -> bool:
    return tensor._is_dense() and not tensor._lazy


def copy(target: Tensor, source: Operand) -> None:
    """What the core calls to write a number or a tensor when either side is on the device."""
    if not target.numel():
        return
    if not isinstance(source, Tensor):
        _plan(layout_of(target), source, repr(source)).run((target,))
    elif target.device is source.device:
        _plan(layout_of(target), layout_of(source)).run((target, source))
    elif _is_one_block(target) and layout_of(target) == layout_of(source):
        _transfer(target, source)
    elif source.is_cpu and source.numel() == 1:
        _C.assign(target, None, source.item())
    else:
        block = source if _is_one_block(source) else _C.copy_as(source, source.dtype, None, source.device)
        moved = _C.empty(block.shape, block.stride(), block.dtype, CUDA if target.is_cuda else CPU)
        _transfer(moved, block)
        _C.assign(target, None, moved)
