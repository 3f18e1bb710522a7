"""The step that the optimizers share whose rule looks at a parameter as a whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.optim._elementwise import Range, State, check_options, refuse_sparse_gradients
from penlight.optim.optimizer import Group, Optimizer, ParamsT


class WholeTensorOptimizer(Optimizer):
    """A subclass gives its rule in `_update`."""

    _ranges: tuple[tuple[str, Range], ...] = ()

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        check_options(type(self).__name__, self._ranges, defaults)
        super().__init__(params, defaults)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. `closure` is called first, and its loss returned."""
        with penlight.enable_grad():
            loss = None if closure is None else closure()
        live = [(p, group) for group in self.param_groups for p in group["params"] if p.grad is not None]
        if any(param.is_complex() for param, _ in live):
            raise RuntimeError(f"{type(self).__name__} takes real parameters only")
        if any(param.grad.layout is not penlight.strided for param, _ in live):
            refuse_sparse_gradients(self)
        with penlight.no_grad():
            for param, group in live:
                self._update(param, param.grad, self.state[param], group)
        return loss
