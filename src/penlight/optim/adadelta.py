"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import FRACTION, NON_NEGATIVE, ElementwiseOptimizer, State, averaged
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class Adadelta(ElementwiseOptimizer):
    """Scales each gradient by the size of recent moves over that of recent gradients; both decay by `rho`."""

    _rule = "adadelta"
    _ranges = (("lr", NON_NEGATIVE), ("eps", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE), ("rho", FRACTION))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "square_avg", "acc_delta"]

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        rho, eps = group["rho"], group["eps"]
        square = state["square_avg"] = averaged(state["square_avg"], grad * grad, rho)
        move = ((state["acc_delta"] + eps) / (square + eps)).sqrt() * grad
        state["acc_delta"] = averaged(state["acc_delta"], move * move, rho)
        return value - group["lr"] * move


offer_step(Adadelta)
