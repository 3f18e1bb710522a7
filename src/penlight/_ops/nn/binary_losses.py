"""The losses that score yes-or-no predictions by their likelihood."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, require_kind
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.nn.loss_reduction import chosen_reduction, reduce_loss
from penlight._ops.nn.smooth_activations import logsigmoid

# They keep the loss and its gradient finite at probabilities of 0 and 1.
_LEAST_LOG, _LEAST_VARIANCE = -100, 1e-12


def _check_shapes(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"{name} needs a target of the input's shape {tuple(input.shape)}, but got {tuple(target.shape)}"
        )
    for weight in weights:
        if weight is not None and tuple(_C.broadcast_shapes([input.shape, weight.shape])) != input.shape:
            raise RuntimeError(
                f"{name}: a weight of shape {tuple(weight.shape)} does not broadcast to {tuple(input.shape)}"
            )


@composite()
def _is_probability(input: Tensor) -> Tensor:
    return (input >= 0) & (input <= 1)


@primitive(pointwise("binary_cross_entropy", 2, kinds="float"))
def _log_loss(xp: ArrayModule, input: Array, target: Array) -> Array:
    no, yes = xp.maximum(xp.log1p(-input), _LEAST_LOG), xp.maximum(xp.log(input), _LEAST_LOG)
    return (target - 1) * no - target * yes


@derivative(_log_loss, "input")
@composite()
def _log_loss_backward(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    return grad * (input - target) / ((1 - input) * input).clamp_min(_LEAST_VARIANCE)


@derivative(_log_loss, "target")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return -grad * input.logit()


@composite("functional", autocast="cpu:float32 cuda:refused")
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of the probabilities `input` and `target`. Logarithms are kept above -100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes("binary_cross_entropy", input, target, weight)
    if target.dtype is not input.dtype:
        raise RuntimeError(
            f"binary_cross_entropy needs a target of the input's {input.dtype}, but got {target.dtype}"
        )
    losses = _log_loss(input, target)
    for name, values in (("input", input), ("target", target)):
        if not values.is_meta and not _is_probability(values.detach()).all():
            raise RuntimeError(
                f"binary_cross_entropy needs every element of {name} to be between 0 and 1; for scores of "
                "any size, use binary_cross_entropy_with_logits"
            )
    return reduce_loss(losses if weight is None else (losses * weight).to(input.dtype), reduction)


@primitive(pointwise("binary_cross_entropy_with_logits", 3, kinds="float"))
def _logistic_loss(
    xp: ArrayModule, input: PromotedArray, target: PromotedArray, pos_weight: ArrayOperand
) -> Array:
    return (1 - target) * input + ((pos_weight - 1) * target + 1) * xp.logaddexp(0, -input)


@derivative(_logistic_loss, "input")
@composite()
def _logistic_loss_backward(grad: Tensor, input: Tensor, target: Tensor, pos_weight: Operand) -> Tensor:
    return grad * (((pos_weight - 1) * target + 1) * input.sigmoid() - pos_weight * target)


@derivative(_logistic_loss, "target")
def _(grad: Tensor, input: Tensor, pos_weight: Operand) -> Tensor:
    return grad * ((1 - pos_weight) * logsigmoid(input) - input)


@derivative(_logistic_loss, "pos_weight")
def _(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    return -grad * target * logsigmoid(input)


@composite("functional", autocast="float32")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` and `target`. `pos_weight` scales the term for yes."""
    name = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_shapes(name, input, target, weight, pos_weight)
    require_kind(name, input.dtype, "float")
    require_kind(name, target.dtype, "float")
    losses = _logistic_loss(input, target, 1 if pos_weight is None else pos_weight)
    return reduce_loss((losses if weight is None else losses * weight).to(target.dtype), reduction)


@composite("functional", autocast="float32")
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_loss(-logsigmoid(input * target), reduction).to(input.dtype)


@composite("functional")
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` and `target`, averaged over the classes in the last dimension."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    return reduce_loss((losses if weight is None else losses * weight).sum(-1) / input.size(-1), reduction)
