"""Adamax (Kingma and Ba, 2015)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import BETAS, NON_NEGATIVE, ElementwiseOptimizer, State, averaged
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class Adamax(ElementwiseOptimizer):
    """Adam that divides by a decaying maximum of each gradient's magnitude."""

    _ranges = (("lr", NON_NEGATIVE), ("eps", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE), ("betas", BETAS))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_inf"]

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"] = averaged(state["exp_avg"], grad, beta1)
        peak = state["exp_inf"] = (beta2 * state["exp_inf"]).maximum(grad.abs() + group["eps"])
        return value - group["lr"] / (1 - beta1**step) * mean / peak


offer_step(Adamax)
