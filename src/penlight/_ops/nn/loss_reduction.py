"""The `reduction` argument that every loss has."""

from __future__ import annotations

from penlight._core.tensor import Tensor


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`none`, `mean` or `sum`. The two deprecated flags overrule `reduction` if either is given."""
    if size_average is not None or reduce is not None:
        import warnings

        reduction = (
            "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        )
        warnings.warn(f"size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=3)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', but got {reduction!r}")
    return reduction


def reduce_loss(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
