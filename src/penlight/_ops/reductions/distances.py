"""Distances and angles between vectors."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import floating, require_kind, widened
from penlight._ops.creation.ranges import triu_indices
from penlight._ops.reductions.statistics import _norm, normalize
from penlight._ops.shape.joins import cat

# cdist takes differences directly up to this many points, and at most this many differences at a time.
_MOST_DIRECT_POINTS = 25
_MOST_DIFFERENCES = 1 << 20
_CDIST_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


@composite(autocast="cuda:float32")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of `input - other`."""
    return _norm(input - other, p, None, False)


@composite("torch functional", autocast="cuda:float32")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between vectors along `dim`, after broadcasting. No norm counts as less than `eps`."""
    result_type = _C.result_type([x1, x2])
    require_kind("cosine_similarity", result_type, "float")
    if eps < 0:
        raise RuntimeError(f"cosine_similarity needs an eps of 0 or more, but got {eps}")
    shape = _C.broadcast_shapes([x1.shape, x2.shape])
    first, second = (normalize(widened(x.to(result_type)).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim).to(result_type)


@composite("torch functional")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of `x1 - x2 + eps` along the last dimension."""
    result_type = floating(_C.result_type([x1, x2])).to_real()
    return _norm(widened(x1) - widened(x2) + eps, p, -1, keepdim).to(result_type)


def _euclidean_by_product(x1: Tensor, x2: Tensor) -> Tensor:
    squares = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    coincide = squares <= 0
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


@composite("torch", autocast="float32")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _CDIST_MODES[0]) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    For `p=2` and more than 25 rows, the default mode uses a matrix product, which is quick but less exact.
    """
    if compute_mode not in _CDIST_MODES:
        raise ValueError(f"cdist: compute_mode must be one of {_CDIST_MODES}, but got {compute_mode!r}")
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"cdist needs rows of one length, but got shapes {tuple(x1.shape)}, {tuple(x2.shape)}"
        )
    if x1.dtype is not x2.dtype or not x1.is_floating_point():
        raise RuntimeError(
            f"cdist needs tensors of one floating-point type, but got {x1.dtype} and {x2.dtype}"
        )
    if not p >= 0:
        raise RuntimeError(f"cdist needs an order of 0 or more, but got p={p}")
    first, second = widened(x1), widened(x2)
    many = compute_mode == _CDIST_MODES[0] and max(x1.shape[-2], x2.shape[-2]) > _MOST_DIRECT_POINTS
    if p == 2 and (many or compute_mode == _CDIST_MODES[1]):
        return _euclidean_by_product(first, second).to(x1.dtype)
    order = p if x1.shape[-1] else 1  # rows of no length are zero apart in every norm
    rows = max(_MOST_DIFFERENCES // max(x2.numel(), 1), 1)
    blocks = [
        _norm(part.unsqueeze(-2) - second.unsqueeze(-3), order, -1, False) for part in first.split(rows, -2)
    ]
    return cat(blocks, -2).to(x1.dtype)


@composite("torch functional", autocast="cuda:float32")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance between each two rows, in the order of the upper triangle of `cdist(input, input)`."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist needs a matrix, but got a tensor of shape {tuple(input.shape)}")
    rows, columns = triu_indices(len(input), len(input), 1, device=input.device)
    return cdist(input, input, p, _CDIST_MODES[2])[rows, columns]
