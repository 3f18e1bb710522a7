"""The optimizer for sparse gradients, which penlight does not have."""

from __future__ import annotations

from typing import Any

from penlight.optim.optimizer import Optimizer, ParamsT


class SparseAdam(Optimizer):
    """Cannot be made, because every gradient is dense."""

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "SparseAdam needs sparse gradients, which penlight lacks; use Adam with sparse=False"
        )
