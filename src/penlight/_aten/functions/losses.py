"""ATen's losses: those of nn.functional, with other parameters and the reduction as a number."""

from __future__ import annotations

from functools import partial
from typing import Any

from penlight._aten.functions.own import OWN, functional, numbered, own, torch
from penlight._core.tensor import Tensor

# The parameters after the input, as nn.functional calls them.
_LOSSES = {
    "binary_cross_entropy": "target weight reduction",
    "binary_cross_entropy_with_logits": "target weight pos_weight reduction",
    "cosine_embedding_loss": "input2 target margin reduction",
    "cross_entropy_loss": "target weight reduction ignore_index label_smoothing",
    "hinge_embedding_loss": "target margin reduction",
    "huber_loss": "target reduction delta",
    "kl_div": "target reduction",
    "margin_ranking_loss": "input2 target margin reduction",
    "multi_margin_loss": "target p margin weight reduction",
    "poisson_nll_loss": "target log_input full eps reduction",
    "smooth_l1_loss": "target reduction beta",
    "triplet_margin_loss": "positive negative margin p eps swap reduction",
    **dict.fromkeys(
        ("l1_loss", "mse_loss", "multilabel_margin_loss", "soft_margin_loss"), "target reduction"
    ),
    **dict.fromkeys(("nll_loss", "nll_loss2d", "nll_loss_nd"), "target weight reduction ignore_index"),
}
_RENAMED = {"cross_entropy_loss": "cross_entropy", "nll_loss2d": "nll_loss", "nll_loss_nd": "nll_loss"}
NONE, MEAN, SUM = range(3)


def _reduction(number: int) -> str:
    return numbered("reduction", number, "none", "mean", "sum")


def _loss(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    kwargs |= zip(_LOSSES[name].split(), args)
    kwargs["reduction"] = _reduction(kwargs["reduction"])
    return functional[_RENAMED.get(name, name)](input, **kwargs)


OWN |= {name: partial(_loss, name) for name in _LOSSES}


@own("nll_loss_forward nll_loss2d_forward")
def _(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    """The loss, and the sum of the weights that a mean divides by."""
    loss = _loss("nll_loss", input, target, weight, reduction, ignored)
    if reduction == NONE and input.ndim > 1:
        return loss, input.new_zeros(())
    return loss, _loss("nll_loss", torch["full_like"](input, -1), target, weight, SUM, ignored).detach()


@own("ctc_loss")
def _(
    log_probs: Tensor,
    targets: Tensor,
    lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: int,
    zero: bool,
) -> Tensor:
    return functional["ctc_loss"](
        log_probs, targets, lengths, target_lengths, blank, _reduction(reduction), zero
    )
