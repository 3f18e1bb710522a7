"""Which of Tensor's methods a program's `__torch_function__` is offered for an operator.

Natively `t + 1` calls the same op as `penlight.add(t, 1)`. Programs tell the two apart, as in
`func is Tensor.__getitem__`, and expect the tensor to come first in `2 * t`.
"""

from __future__ import annotations

from opcode import opname
from types import FrameType
from typing import Any

from penlight._core.tensor import Tensor

# By op: its method, and the method for a left operand that is no tensor, if the op can be given one.
_METHODS = {
    "add": "add add",
    "sub": "sub __rsub__",
    "mul": "mul mul",
    "true_divide": "div __rtruediv__",
    "floor_divide": "__floordiv__ __rfloordiv__",
    "remainder": "remainder __rmod__",
    "pow": "__pow__ __rpow__",
    "matmul": "matmul __rmatmul__",
    "bitwise_and": "__and__ bitwise_and",
    "bitwise_or": "__or__ bitwise_or",
    "bitwise_xor": "__xor__ bitwise_xor",
    "bitwise_left_shift": "__lshift__ __rlshift__",
    "bitwise_right_shift": "__rshift__ __rrshift__",
    "bitwise_not": "__invert__",
    "eq": "__eq__",
    "true_divide_": "div_",
    "floor_divide_": "floor_divide_",
    "pow_": "__ipow__",
    "bitwise_and_": "__iand__",
    "bitwise_or_": "__ior__",
    "bitwise_xor_": "__ixor__",
    "bitwise_left_shift_": "__ilshift__",
    "bitwise_right_shift_": "__irshift__",
    **{name: name for name in ("ne", "lt", "le", "gt", "ge", "neg", "add_", "sub_", "mul_", "remainder_")},
}


def as_written(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
) -> tuple[Any, tuple[Any, ...]]:
    """The method and its arguments, if `caller` is applying an operator. Otherwise the call as it is."""
    name = op.__name__
    if kwargs or not args:
        return op, args
    if name in ("getitem", "setitem"):  # no program names these, so any caller has indexed
        return (getattr(Tensor, f"__{name}__") if isinstance(args[0], Tensor) else op), args
    if not opname[caller.f_code.co_code[caller.f_lasti]].startswith(("BINARY_OP", "COMPARE_OP", "UNARY_")):
        return op, args
    methods = _METHODS.get(name, "").split()
    if methods and isinstance(args[0], Tensor):
        return getattr(Tensor, methods[0]), args
    return (getattr(Tensor, methods[1]), args[::-1]) if len(methods) == 2 else (op, args)
