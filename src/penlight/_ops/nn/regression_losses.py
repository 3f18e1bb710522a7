"""The losses that compare a prediction with a target quantity."""

from __future__ import annotations

import math

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, widened
from penlight._dispatch.spec import Array, ArrayModule, PromotedArray
from penlight._ops.nn.loss_reduction import chosen_reduction, reduce_loss
from penlight._ops.pointwise.common import common_type
from penlight._ops.pointwise.comparison import _where


def _check_shapes(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
    if weight is not None and weight.shape != input.shape:
        raise ValueError(
            f"{name} needs a weight of the input's shape {tuple(input.shape)}, but got {tuple(weight.shape)}"
        )
    if input.shape != target.shape:
        import warnings

        warnings.warn(
            f"{name}: the input's shape {tuple(input.shape)} and the target size {tuple(target.shape)} "
            "differ, so they are broadcast, which is seldom meant; give them the same shape",
            stacklevel=3,
        )


def _weighted_average(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduce_loss(losses, reduction)
    if reduction == "mean":
        return (losses * weight).sum() / weight.sum()
    return reduce_loss(losses * weight, reduction)


@primitive(pointwise("mse_loss", 2, kinds="float"))
def _squared_error(xp: ArrayModule, input: PromotedArray, target: PromotedArray) -> Array:
    return xp.square(input - target)


@derivative(_squared_error, "input")
@composite()
def _squared_error_backward(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    return 2 * (input - target) * grad


@derivative(_squared_error, "target")
def _(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    return _squared_error_backward(grad, target, input)


@composite("functional", autocast="float32")
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error. With `weight`, the mean is a weighted one."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes("mse_loss", input, target, weight)
    return _weighted_average(_squared_error(input, target), weight, reduction)


@composite("functional", autocast="float32")
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error. With `weight`, the mean is a weighted one."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes("l1_loss", input, target, weight)
    return _weighted_average((input - target).abs(), weight, reduction)


@primitive(pointwise("huber_loss", 2, kinds="float"))
def _huber_error(
    xp: ArrayModule, input: PromotedArray, target: PromotedArray, delta: float, divisor: float
) -> Array:
    error = xp.abs(input - target)
    slope = xp.minimum(error, delta)
    return slope * (error - slope / 2) / divisor


@derivative(_huber_error, "input")
@composite()
def _huber_error_backward(
    grad: Tensor, input: Tensor, target: Tensor, delta: float, divisor: float
) -> Tensor:
    return grad * ((input - target).clamp(-delta, delta) / divisor)


@derivative(_huber_error, "target")
def _(grad: Tensor, input: Tensor, target: Tensor, delta: float, divisor: float) -> Tensor:
    return _huber_error_backward(grad, target, input, delta, divisor)


@composite("functional", autocast="float32")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to an error of `delta`, and its tangent beyond. `weight` scales each term."""
    reduction = chosen_reduction(None, None, reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss needs a positive delta, but got {delta}")
    _check_shapes("huber_loss", input, target, weight)
    losses = _huber_error(input, target, delta, 1.0)
    return reduce_loss(losses if weight is None else losses * weight, reduction)


@composite("functional", autocast="float32")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error less `beta / 2`, with a parabola in place of the corner for errors under `beta`."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss needs a beta of zero or more, but got {beta}")
    _check_shapes("smooth_l1_loss", input, target)
    return reduce_loss(_huber_error(input, target, beta, beta) if beta else (input - target).abs(), reduction)


@composite("functional", autocast="float32")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The terms of the divergence of the log-probabilities `input` from the distribution `target`.

    `"batchmean"` divides their sum by the batch size, which gives the mean divergence; `"mean"` does not.
    """
    per_sample = reduction == "batchmean" and size_average is None and reduce is None
    reduction = "sum" if per_sample else chosen_reduction(size_average, reduce, reduction)
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div needs floating-point tensors, but got {input.dtype} and {target.dtype}")
    logs, wide = widened(input), widened(target)
    terms = wide.exp() * (wide - logs) if log_target else wide.xlogy(wide) - wide * logs
    loss = reduce_loss(terms, reduction)
    return (loss / input.shape[0] if per_sample and input.ndim else loss).to(common_type(input, target))


@composite("functional", autocast="float32")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of the counts `target` at the rates `input`, or their logarithms.

    `full` adds the term that depends on the counts alone, by Stirling's formula.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        small = target <= 1
        counts = _where(small, 1, target)
        losses = losses + _where(small, 0, counts * counts.log() - counts + (2 * math.pi * counts).log() / 2)
    return reduce_loss(losses, reduction)


def _variances(input: Tensor, var: Tensor | float) -> Tensor:
    """The variances, in a shape that broadcasts to the input's."""
    if not isinstance(var, Tensor):
        var = input.new_full(input.shape, var)
    if not var.is_meta and (var < 0).any():
        raise ValueError("gaussian_nll_loss needs variances of zero or more, but var has a negative one")
    if var.shape == input.shape[:-1] and input.ndim:
        return var.unsqueeze(-1)
    differing = [size for size, full in zip(var.shape, input.shape) if size != full]
    if var.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(
            f"gaussian_nll_loss needs var in the input's shape {tuple(input.shape)}, with one dimension of "
            f"size 1 or without the last, but its shape is {tuple(var.shape)}"
        )
    return var


@composite("functional")
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of `target` under normal distributions of mean `input`.

    Variances are raised to `eps`, which gradients do not see. `full` adds the constant term.
    """
    reduction = chosen_reduction(None, None, reduction)
    var = _variances(input, var).clone()
    var.detach().clamp_min_(eps)
    losses = (var.log() + (input - target).square() / var) / 2
    return reduce_loss(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)
