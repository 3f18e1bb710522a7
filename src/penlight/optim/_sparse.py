"""What the optimizers share that move only the elements which a sparse gradient names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import penlight
from penlight import Tensor


@contextmanager
def used_elements(grad: Tensor, *targets: Tensor) -> Iterator[list[Tensor]]:
    """Gives the gradient's values and those elements of each target as real numbers, then stores them."""
    if any(each.layout is not penlight.strided or each.shape != grad.shape for each in targets):
        raise RuntimeError(f"this optimizer needs a dense parameter and state, of shape {tuple(grad.shape)}")
    grad = grad.to_sparse_coo().coalesce()
    places = tuple(grad.indices())
    by_rows = len(places) == 1
    parts = [each.index_select(0, *places) if by_rows else each[places].clone() for each in targets]
    slopes = grad.values() if places else grad.to_dense()
    yield [penlight.view_as_real(each) if each.is_complex() else each for each in (slopes, *parts)]
    for target, part in zip(targets, parts):
        if by_rows:
            target.index_copy_(0, places[0], part)
        else:
            target[places] = part
