"""Stochastic gradient descent."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, ElementwiseOptimizer, State
from penlight.optim._lazy_step import offer_step
from penlight.optim.optimizer import Group, ParamsT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SGD(ElementwiseOptimizer):
    """Moves each parameter against its gradient, or with `momentum` against a decaying sum of gradients.

    `dampening` scales each gradient after the first by `1 - dampening` as it enters that sum, and `nesterov`
    looks one step ahead along it.
    """

    _rule = "sgd"
    _ranges = (("lr", NON_NEGATIVE), ("momentum", NON_NEGATIVE), ("weight_decay", NON_NEGATIVE))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"SGD: nesterov needs momentum > 0 and no dampening, but got {momentum=}, {dampening=}"
            )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for own in self.state.values():
            if isinstance(own, dict) and own.get("momentum_buffer", 0) is None:  # as old checkpoints have it
                del own["momentum_buffer"]

    def _step_group(self, params: list[Any], grads: list[Any], group: Group) -> None:
        for state in filter(None, map(self.state.get, params)) if group["momentum"] != 0 else ():
            if getattr(
                state.get("momentum_buffer"), "is_sparse", False
            ):  # from the steps before this dense one
                state["momentum_buffer"] = state["momentum_buffer"].to_dense()
        if group["dampening"] == 0 or group["momentum"] == 0:
            return super()._step_group(params, grads, group)
        has_buffer = ["momentum_buffer" in self.state[param] for param in params]
        for is_fresh, options in ((True, {**group, "dampening": 0}), (False, group)):
            chosen = [at for at, has in enumerate(has_buffer) if has != is_fresh]
            super()._step_group([params[at] for at in chosen], [grads[at] for at in chosen], options)

    def _sparse_update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        momentum, direction = group["momentum"], grad
        if momentum != 0:
            state = self.state[param]
            fresh = grad.coalesce() if grad.is_sparse else grad  # or the buffer would grow with every step
            if "momentum_buffer" in state:
                state["momentum_buffer"] = (
                    momentum * state["momentum_buffer"] + (1 - group["dampening"]) * fresh
                )
            else:
                state["momentum_buffer"] = fresh.clone()
            velocity = state["momentum_buffer"]
            direction = momentum * velocity + grad if group["nesterov"] else velocity
        param.add_(direction, alpha=-float(group["lr"]))

    def _state_names(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if group["momentum"] != 0 else []

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        momentum, direction = group["momentum"], grad
        if momentum != 0:
            velocity = momentum * state["momentum_buffer"] + (1 - group["dampening"]) * grad
            state["momentum_buffer"] = velocity
            direction = grad + momentum * velocity if group["nesterov"] else velocity
        return value - group["lr"] * direction


offer_step(SGD)
