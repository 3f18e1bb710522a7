"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, ElementwiseOptimizer, State, filled_like
from penlight.optim._lazy_step import offer_step
from penlight.optim._sparse import used_elements
from penlight.optim.optimizer import Group, ParamsT


class Adagrad(ElementwiseOptimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    _rule = "adagrad"
    _ranges = (
        ("lr", NON_NEGATIVE),
        ("lr_decay", NON_NEGATIVE),
        ("weight_decay", NON_NEGATIVE),
        ("initial_accumulator_value", NON_NEGATIVE),
        ("eps", NON_NEGATIVE),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for param in group["params"]:
                self._fill_state(param, group)

    def share_memory(self) -> None:
        """Moves the sums to shared memory, so that several processes can train with them."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _state_names(self, group: Group) -> list[str]:
        return ["step", "sum"]

    def _initial_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name == "sum":
            return filled_like(param, group["initial_accumulator_value"])
        return super()._initial_state(name, param, group)

    def _sparse_update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        self._fill_state(param, group)
        state = self.state[param]
        state["step"] += 1
        with used_elements(grad, param, state["sum"]) as (slopes, values, squares):
            own = {"step": state["step"], "sum": squares}
            values.copy_(self._moved(values, slopes, own, group))
            squares.copy_(own["sum"])

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        rate = group["lr"] / (1 + (state["step"].item() - 1) * group["lr_decay"])
        squares = state["sum"] = state["sum"] + grad * grad
        return value - rate * grad / (squares.sqrt() + group["eps"])


offer_step(Adagrad)
