"""The facts that an overload's `tags` can state."""

from __future__ import annotations

from enum import Enum, auto


class Tag(Enum):
    """A fact about an op, such as that it is `pointwise`, or in the `core` set that others decompose to."""

    __module__ = "penlight"

    core = 0
    cudagraph_unsafe = auto()
    data_dependent_output = auto()
    dynamic_output_shape = auto()
    flexible_layout = auto()
    generated = auto()
    inplace = auto()
    inplace_view = auto()
    maybe_aliasing_or_mutating = auto()
    needs_contiguous_strides = auto()
    needs_exact_strides = auto()
    needs_fixed_stride_order = auto()
    nondeterministic_bitwise = auto()
    nondeterministic_seeded = auto()
    out = auto()
    out_variant = auto()
    pointwise = auto()
    pt2_compliant_tag = auto()
    reduction = auto()
    view_copy = auto()

    def __int__(self) -> int:
        return self.value
