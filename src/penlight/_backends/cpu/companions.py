"""The native loops under torchvision's and torchaudio's ops, which `_companions` defines and checks."""

from __future__ import annotations

from collections.abc import Sequence

from penlight import _C
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor

SAMPLED, CENTRED, INCLUSIVE, EXCLUSIVE = range(4)  # Binning, in csrc/kernels/detection/regions.h


def widened(tensor: Tensor) -> Tensor:
    """Half types are computed in float32."""
    return tensor.float() if tensor.dtype in HALVES else tensor


def kept_boxes(boxes: Tensor, threshold: float) -> Tensor:
    """The places of those that no earlier kept box overlaps by more than the threshold."""
    return _C.suppress_boxes(widened(boxes), threshold)


def turned_overlaps(first: Tensor, second: Tensor) -> Tensor:
    return _C.turned_overlaps(first.double(), second.double())


def pool_regions(
    given: Tensor,
    rois: Tensor,
    sizes: Sequence[int],
    scale: float,
    binning: int,
    samples: int,
    *,
    by_position: bool,
    adjoint: bool,
) -> tuple[Tensor, Tensor | None]:
    """A result of those sizes, and the places of its maxima. The `adjoint` spreads bins over images."""
    result, places = _C.pool_regions(
        widened(given), rois.double(), sizes, scale, binning, samples, by_position, adjoint
    )
    return result.to(given.dtype), places


def feed_back(input: Tensor, coefficients: Tensor, output: Tensor) -> Tensor:
    """Each output is the input less the earlier outputs, oldest first, times their coefficients."""
    target = widened(output).cpu()
    _C.feed_back(widened(input).cpu(), widened(coefficients).cpu(), target)
    return output if target is output else output.copy_(target)
