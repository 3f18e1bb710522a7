"""Rectified Adam (Liu and others, 2020)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import BETAS, NON_NEGATIVE, ElementwiseOptimizer, State, averaged
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class RAdam(ElementwiseOptimizer):
    """Adam that holds back its adaptive rate while the mean square rests on few gradients."""

    _ranges = (("lr", NON_NEGATIVE), ("eps", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE), ("betas", BETAS))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"]

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"] = averaged(state["exp_avg"], grad, beta1)
        square = state["exp_avg_sq"] = averaged(state["exp_avg_sq"], grad * grad, beta2)
        move = group["lr"] / (1 - beta1**step) * mean
        # The lengths of the plain averages that the mean square is worth, in the limit and now.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / (1 - beta2**step)
        if length <= 5:
            return value - move
        rectifier = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return value - move * (rectifier * (1 - beta2**step)) ** 0.5 / (square.sqrt() + group["eps"])


offer_step(RAdam)
