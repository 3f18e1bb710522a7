"""NAdam (Dozat, 2016)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import (
    BETAS,
    NON_NEGATIVE,
    ElementwiseOptimizer,
    State,
    averaged,
    factor,
    scalar,
)
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class NAdam(ElementwiseOptimizer):
    """Adam with Nesterov momentum, which warms up at a pace set by `momentum_decay`."""

    _ranges = (
        ("lr", NON_NEGATIVE),
        ("eps", NON_NEGATIVE),
        ("weight_decay", NON_NEGATIVE),
        ("momentum_decay", NON_NEGATIVE),
        ("betas", BETAS),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "mu_product", "exp_avg", "exp_avg_sq"]

    def _initial_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        return scalar(1) if name == "mu_product" else super()._initial_state(name, param, group)

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"] = averaged(state["exp_avg"], grad, beta1)
        square = state["exp_avg_sq"] = averaged(state["exp_avg_sq"], grad * grad, beta2)
        now, ahead = (beta1 * (1 - 0.96 ** (at * group["momentum_decay"]) / 2) for at in (step, step + 1))
        state["mu_product"] = state["mu_product"] * now
        product = factor(state["mu_product"], group)
        direction = ahead / (1 - product * ahead) * mean + (1 - now) / (1 - product) * grad
        return value - group["lr"] * direction / ((square / (1 - beta2**step)).sqrt() + group["eps"])


offer_step(NAdam)
