"""Muon (Jordan et al., 2024): momentum, made orthogonal."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight.optim._elementwise import NON_NEGATIVE, State
from penlight.optim._whole import WholeTensorOptimizer
from penlight.optim.optimizer import Group, ParamsT


def _nearly_orthogonal(matrix: Tensor, coefficients: tuple[float, ...], steps: int, eps: float) -> Tensor:
    """An odd polynomial, applied again and again in bfloat16, takes every singular value close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _nearly_orthogonal(matrix.T, coefficients, steps, eps).T
    linear, cubic, quintic = coefficients
    x = matrix.bfloat16()
    x = x / x.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(WholeTensorOptimizer):
    """Moves each matrix along the orthogonal matrix nearest to its momentum. It takes matrices only.

    `adjust_lr_fn` scales the rate by the shape: `original`, or `match_rms_adamw` for AdamW's steps.
    """

    __module__ = "penlight.optim"
    _ranges = (
        ("lr", NON_NEGATIVE),
        ("weight_decay", NON_NEGATIVE),
        ("momentum", NON_NEGATIVE),
        ("ns_coefficients", ("three numbers", lambda values: len(values) == 3)),
        (
            "adjust_lr_fn",
            ("'original' or 'match_rms_adamw'", (None, "original", "match_rms_adamw").__contains__),
        ),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        motion = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        iteration = {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps}
        super().__init__(params, {**motion, **iteration, "adjust_lr_fn": adjust_lr_fn})

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if shapes := [tuple(param.shape) for param in param_group["params"] if param.ndim != 2]:
            self.param_groups.pop()
            raise ValueError(f"Muon takes matrices, not the shapes {shapes}; give those to AdamW")

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if not state:
            state["momentum_buffer"] = penlight.zeros_like(param)
        grad = grad.to(state["momentum_buffer"].dtype)  # a loaded one can be wider than a half parameter
        mean = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        ahead = grad.lerp(mean, group["momentum"]) if group["nesterov"] else mean
        direction = _nearly_orthogonal(ahead, group["ns_coefficients"], group["ns_steps"], group["eps"])
        (rows, columns), lr = param.shape, float(group["lr"])
        like_adamw = group["adjust_lr_fn"] == "match_rms_adamw"
        gain = (
            0.2 * math.sqrt(max(rows, columns)) if like_adamw else math.sqrt(max(1, rows / max(columns, 1)))
        )
        param.mul_(1 - lr * group["weight_decay"]).add_(direction, alpha=-lr * gain)
