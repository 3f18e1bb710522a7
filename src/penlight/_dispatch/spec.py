"""What an op's rule returns, and the annotations of its portable kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from penlight._core.dtypes import dtype

# Annotations for portable kernels. An ArrayOperand is a tensor or a number, which arrives as an array of
# the common type. A PromotedArray does too, but must be a tensor.
ArrayModule: TypeAlias = Any
Array: TypeAlias = Any
ArrayOperand: TypeAlias = Any
PromotedArray: TypeAlias = Any


class Spec:
    """What a rule says of one result.

    `shape` is None if it depends on the data. `strides` are contiguous unless given. `operands` is the dtype
    that `ArrayOperand` arguments are converted to. Half types always reach a kernel as float32, and results
    are cast.
    """

    __slots__ = ("dtype", "operands", "shape", "strides")

    def __init__(
        self,
        shape: Sequence[int] | None,
        dtype: dtype,
        *,
        strides: Sequence[int] | None = None,
        operands: dtype | None = None,
    ) -> None:
        self.shape, self.dtype, self.strides, self.operands = shape, dtype, strides, operands or dtype
