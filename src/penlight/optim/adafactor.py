"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, State, scalar
from penlight.optim._whole import WholeTensorOptimizer
from penlight.optim.optimizer import Group, ParamsT


def _root_mean_square(tensor: Tensor) -> float:
    return tensor.norm().item() / math.sqrt(max(tensor.numel(), 1))


class Adafactor(WholeTensorOptimizer):
    """Like RMSprop, but keeps a matrix's mean squares as a row and a column, and steps relative to its size.

    `eps` holds the least root mean square of a gradient and of a parameter. `d` clips that of an update.
    """

    __module__ = "penlight.optim"
    _ranges = (
        ("lr", NON_NEGATIVE),
        ("weight_decay", NON_NEGATIVE),
        ("beta2_decay", ("at most 0", lambda value: value <= 0)),
        ("eps", ("two numbers of at least 0", lambda pair: (pair[0] or 0) >= 0 and pair[1] >= 0)),
        ("d", ("at least 1", lambda value: value >= 1)),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        rule = {"lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d, "weight_decay": weight_decay}
        super().__init__(params, rule | {"foreach": foreach, "maximize": maximize})

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        square, (floor, least_size), lr = grad.square(), group["eps"], float(group["lr"])
        floor = penlight.finfo(param.dtype).eps if floor is None else floor
        samples = {"variance": square}
        if param.ndim > 1:
            samples = {"row_var": square.mean(-1, keepdim=True), "col_var": square.mean(-2, keepdim=True)}
        if not state:
            state.update(step=scalar(0), **{name: penlight.zeros_like(x) for name, x in samples.items()})
        step = state["step"].add_(1).item()
        for name, sample in samples.items():
            state[name].lerp_(sample.to(state[name].dtype), step ** group["beta2_decay"])
        if param.ndim > 1:
            variance = state["row_var"] * state["col_var"] / state["row_var"].mean(-2, True).clamp(min=floor)
        else:
            variance = state["variance"]
        direction = grad / variance.sqrt().clamp(min=floor)
        length = max(least_size, _root_mean_square(param)) * min(lr, step**-0.5)
        length /= max(1, _root_mean_square(direction) / group["d"])
        param.mul_(1 - lr * group["weight_decay"]).add_(
            direction, alpha=length if group["maximize"] else -length
        )
