"""The decorators that put a device's tuned kernels over an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._core.dtypes import dtype
from penlight._core.value_types import CPU, device
from penlight._dispatch.registry import (
    F,
    Function,
    Op,
    mark_elementwise,
)


def tuned(op: Op, *dtypes: dtype, on: device = CPU) -> Callable[[F], F]:
    """A device's kernel for a primitive, or for a composite when no gradient is needed.

    It gets every argument by position, under no_grad, and returns a new tensor or NotImplemented. With
    `dtypes`, it is called only if every tensor is on the device, the first has one of them and every
    floating-point one has the same. Without, it may also get 0-d tensors from the CPU.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "kernel", kernel, dtypes, on)
        return kernel

    return register


def fused(op: Op, *dtypes: dtype, on: device = CPU) -> Callable[[F], F]:
    """Like `tuned`, for a composite whose gradients are needed. It returns `(result, saved)`.

    One `derivative` of all its differentiable parameters is its backward. `saved` is anything private to the
    two; for the result, ask for `result`. Under create_graph the composite is differentiated instead.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "fused", kernel, dtypes, on)
        return kernel

    return register


def result_of(forward: Function) -> Function:
    """A `fused` kernel, as one for `tuned`."""

    def kernel(*args: Any) -> Any:
        pair = forward(*args)
        return pair if pair is NotImplemented else pair[0]

    return kernel


def tuned_in_place(op: Op, on: device = CPU) -> Callable[[F], F]:
    """A device's kernel `(target, *arguments)` for the in-place and `out=` forms. It may decline.

    The target can be one of the arguments, but overlaps no other. The dispatcher counts the write.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "elementwise", kernel, (), on)
        return kernel

    return register


def tuned_pointwise(op: Op, name: str | None = None) -> None:
    """Puts the loop from csrc/kernels/pointwise/ that has the op's name, or `name`, over all forms of the op.

    The loop takes the op's first parameters. If any after those is not None or False, it declines.
    """
    mark_elementwise(op)
    kernel, into = _C.pointwise_kernel(name or op.__name__)
    _C.set_kernel(op, "kernel", kernel, (), CPU)
    _C.set_kernel(op, "elementwise", into, (), CPU)
