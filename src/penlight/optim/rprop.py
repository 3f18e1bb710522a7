"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

import penlight
from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, ElementwiseOptimizer, State, filled_like
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class Rprop(ElementwiseOptimizer):
    """Moves each element by a step of its own, against the sign of its gradient.

    The step is multiplied by `etas[0]` when that sign flips and by `etas[1]` when it holds, and is kept
    within `step_sizes`.
    """

    _ranges = (
        ("lr", NON_NEGATIVE),
        ("etas", ("a pair with 0 < etas[0] < 1 < etas[1]", lambda etas: 0 < etas[0] < 1 < etas[1])),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "prev", "step_size"]

    def _initial_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name == "step_size":
            return filled_like(param, float(group["lr"]))
        return super()._initial_state(name, param, group)

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (shrink, grow), size = group["etas"], state["step_size"]
        agreement = grad * state["prev"]
        size = penlight.where(agreement > 0, grow * size, penlight.where(agreement < 0, shrink * size, size))
        size = state["step_size"] = size.clamp(*group["step_sizes"])
        grad = state["prev"] = penlight.where(agreement < 0, 0, grad)
        return value - size * grad.sign()


offer_step(Rprop)
