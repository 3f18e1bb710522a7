"""Adam for sparse gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.optim._elementwise import BETAS, Range, check_options
from penlight.optim._sparse import used_elements
from penlight.optim.optimizer import Group, Optimizer, ParamsT

_POSITIVE: Range = ("above 0", lambda value: value > 0)


class SparseAdam(Optimizer):
    """Adam in which only the elements that the gradient names move, and only their averages decay."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}
        check_options("SparseAdam", (("lr", _POSITIVE), ("eps", _POSITIVE), ("betas", BETAS)), defaults)
        super().__init__(params, defaults)
        if any(p.is_sparse or p.is_complex() for group in self.param_groups for p in group["params"]):
            raise ValueError("SparseAdam takes dense, real parameters; only their gradients are sparse")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. `closure` is called first, and its loss returned."""
        with penlight.enable_grad():
            loss = None if closure is None else closure()
        live = [(p, group) for group in self.param_groups for p in group["params"] if p.grad is not None]
        if not all(param.grad.is_sparse for param, _ in live):
            raise RuntimeError("SparseAdam takes sparse gradients only; use Adam for the dense ones")
        with penlight.no_grad():
            for param, group in live:
                self._update(param, param.grad, self.state[param], group)
        return loss

    @staticmethod
    def _update(param: Tensor, grad: Any, state: dict[str, Any], group: Group) -> None:
        if not state:
            state.update(step=0, exp_avg=penlight.zeros_like(param), exp_avg_sq=penlight.zeros_like(param))
        state["step"] += 1
        (first, second), step = map(float, group["betas"]), float(state["step"])
        rate = float(group["lr"]) * math.sqrt(1 - second**step) / (1 - first**step)
        targets = param, state["exp_avg"], state["exp_avg_sq"]
        with used_elements(grad, *targets) as (slopes, values, means, squares):
            means.lerp_(-slopes if group.get("maximize") else slopes, 1 - first)
            squares.lerp_(slopes * slopes, 1 - second)
            values.addcdiv_(means, squares.sqrt().add_(group["eps"]), value=-rate)
