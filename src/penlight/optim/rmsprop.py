"""RMSprop (Tieleman and Hinton, 2012)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, ElementwiseOptimizer, State, averaged
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class RMSprop(ElementwiseOptimizer):
    """Divides each gradient by the root of its running mean square, which decays by `alpha`.

    `centered` takes the variance in place of the mean square. `momentum` applies to the quotient.
    """

    _rule = "rmsprop"
    _ranges = (
        ("lr", NON_NEGATIVE),
        ("alpha", NON_NEGATIVE),
        ("eps", NON_NEGATIVE),
        ("weight_decay", NON_NEGATIVE),
        ("momentum", NON_NEGATIVE),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        names = ["step", "square_avg"]
        if group["momentum"] > 0:
            names.append("momentum_buffer")
        return [*names, "grad_avg"] if group["centered"] else names

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        spread = state["square_avg"] = averaged(state["square_avg"], grad * grad, group["alpha"])
        if group["centered"]:
            mean = state["grad_avg"] = averaged(state["grad_avg"], grad, group["alpha"])
            spread = spread - mean * mean
        move = grad / (spread.sqrt() + group["eps"])
        if group["momentum"] > 0:
            move = state["momentum_buffer"] = group["momentum"] * state["momentum_buffer"] + move
        return value - group["lr"] * move


offer_step(RMSprop)
