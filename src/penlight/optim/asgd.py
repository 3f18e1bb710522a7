"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, ElementwiseOptimizer, State, averaged, factor, scalar
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT


class ASGD(ElementwiseOptimizer):
    """Descent at a falling rate, which keeps in the state "ax" the mean of the values since step `t0`."""

    _ranges = (("lr", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "eta", "mu", "ax"]

    def _initial_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name == "eta" and group.get("differentiable") and isinstance(group["lr"], Tensor):
            return group["lr"].reshape(()).clone()
        if name in ("eta", "mu"):
            return scalar(float(group["lr"]) if name == "eta" else 1)
        return super()._initial_state(name, param, group)

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        step, rate, weight = state["step"].item(), factor(state["eta"], group), factor(state["mu"], group)
        value = value * (1 - group["lambd"] * rate) - rate * grad
        state["ax"] = value if weight == 1 else averaged(state["ax"], value, 1 - weight)
        rate = group["lr"] / (1 + group["lambd"] * group["lr"] * step) ** group["alpha"]
        state["eta"] = rate.reshape(()) if isinstance(rate, Tensor) else scalar(rate)
        state["mu"] = scalar(1 / max(1, step - group["t0"]))
        return value


offer_step(ASGD)
