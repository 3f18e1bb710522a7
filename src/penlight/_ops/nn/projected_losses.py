"""A loss together with the linear layer that gives its scores."""

from __future__ import annotations

from typing import Any

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._ops.linalg.products import linear
from penlight._ops.nn.class_losses import cross_entropy


@composite("functional", autocast="parts")
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of `linear`, whose weight has shape `(classes, ..., features)`."""
    outputs = linear_weight.shape[:-1]
    if not outputs or input.ndim not in ((1, 2) if len(outputs) == 1 else (2,)):
        raise RuntimeError(
            f"linear_cross_entropy needs (batch, features) and (classes, ..., features), "
            f"not {tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"linear_bias must have shape {tuple(outputs)}, not {tuple(linear_bias.shape)}")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError("a target of probabilities has no index to ignore; leave ignore_index out")
    if options is not None and options.acc_dtype is not None:
        raise NotImplementedError(
            "linear_cross_entropy accumulates in at least float32, and takes no acc_dtype"
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    scores = linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, outputs)
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(scores, target, weight, None, ignored, None, reduction, label_smoothing)
