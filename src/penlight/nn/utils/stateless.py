"""The older home of `func.functional_call`."""

from __future__ import annotations

from typing import Any

from penlight import Tensor, func
from penlight.nn.modules.module import Module


def functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Tensor],
    args: Any = None,
    kwargs: Any = None,
    **options: bool,
) -> Any:
    """`func.functional_call`, with its `tie_weights` and `strict`."""
    return func.functional_call(module, parameters_and_buffers, args, kwargs, **options)
