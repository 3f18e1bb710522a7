"""Facts about layouts that tensor subclasses ask for."""

from __future__ import annotations

from collections.abc import Sequence

import penlight
from penlight._names.discovery import explain_gaps


def make_contiguous_strides_for(shape: Sequence[int], row_major: bool = True) -> tuple[int, ...]:
    """The strides of a dense tensor. Without `row_major`, each matrix lies column by column."""
    if row_major or len(shape) < 2:
        return penlight.empty(shape, device="meta").stride()
    return penlight.empty((*shape[:-2], shape[-1], shape[-2]), device="meta").mT.stride()


explain_gaps(__name__)
