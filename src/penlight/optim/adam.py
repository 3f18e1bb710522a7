"""Adam (Kingma and Ba, 2015)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import BETAS, NON_NEGATIVE, ElementwiseOptimizer, State, averaged
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class Adam(ElementwiseOptimizer):
    """Moves each element by the running mean of its gradient, over the root of the running mean square.

    `betas` are the decays of the two means. `amsgrad` divides by the largest mean square so far.
    `weight_decay` is added to the gradient, or with `decoupled_weight_decay` shrinks the parameter directly.
    """

    _rule = "adam"
    _ranges = (("lr", NON_NEGATIVE), ("eps", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE), ("betas", BETAS))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        names = ["step", "exp_avg", "exp_avg_sq"]
        return [*names, "max_exp_avg_sq"] if group["amsgrad"] else names

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"] = averaged(state["exp_avg"], grad, beta1)
        square = state["exp_avg_sq"] = averaged(state["exp_avg_sq"], grad * grad, beta2)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"] = square.maximum(state["max_exp_avg_sq"])
        spread = (square / (1 - beta2**step)).sqrt() + group["eps"]
        return value - group["lr"] / (1 - beta1**step) * mean / spread


offer_step(Adam)
