"""A matrix as codes of 8 or 4 bits, with a scale for every 32 inputs. `_ops/nn/low_bit.py` has the layout."""

from __future__ import annotations

from typing import NamedTuple

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._ops.nn.low_bit import PANEL, integers_of, packed, panel_blocks, unpacked
from penlight._ops.shape.padding import constant_pad_nd

GROUP = 32
_TEMPORARIES = 8
# Where a group's extreme may land, in steps below zero. Past 8 it is clipped, which is finer for the rest.
_REACHES = (7.25, 8.0, 8.75)


def _rounded(groups: Tensor, scales: Tensor, bits: int) -> Tensor:
    half = 1 << bits - 1
    return (groups / scales).nan_to_num_(0, 0, 0).round_().clamp_(-half, half - 1)


def _fitted(groups: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    """The scales that fit best to the 4-bit integers of a guess, and how much of the norm they explain."""
    integers = _rounded(groups, guess, 4)
    overlap = (integers * groups).sum(-1, keepdim=True)
    scales = overlap / integers.square_().sum(-1, keepdim=True).clamp_(min=1)
    return scales, scales * overlap


def _scales(groups: Tensor, bits: int) -> Tensor:
    low, high = groups.amin(-1, keepdim=True), groups.amax(-1, keepdim=True)
    extreme = high.where(high > -low, low)
    if bits == 8:
        return extreme / -127
    best, score = _fitted(groups, extreme / -_REACHES[0])
    for reach in _REACHES[1:]:
        scales, other = _fitted(groups, extreme / -reach)
        best, score = scales.where(other > score, best), other.maximum(score)
    return best


class Grouped(NamedTuple):
    codes: Tensor
    scales: Tensor
    outputs: int
    inputs: int
    bits: int

    @staticmethod
    def of(matrix: Tensor, bits: int) -> Grouped:
        """Quantises (outputs, inputs) a few rows at a time. A group with a NaN or an infinity becomes NaN."""
        outputs, inputs = matrix.shape
        panels, count = -(-outputs // PANEL), -(-inputs // GROUP)
        codes = matrix.new_empty((panels, count, GROUP * bits // 32, PANEL, 4), dtype=dtypes.uint8)
        scales = matrix.new_empty((panels, count, PANEL), dtype=dtypes.bfloat16)
        for block in () if matrix.is_meta else panel_blocks(panels, _TEMPORARIES * inputs):
            rows = matrix.detach()[block.start * PANEL : block.stop * PANEL].float()
            rows = constant_pad_nd(rows, (0, -inputs % GROUP, 0, -len(rows) % PANEL))
            groups = rows.reshape(len(rows), count, GROUP)
            steps = _scales(groups, bits).bfloat16()
            codes[block] = packed(_rounded(groups, steps.float(), bits), bits)
            scales[block] = steps.reshape(len(rows) // PANEL, PANEL, count).mT
        return Grouped(codes, scales, outputs, inputs, bits)

    def matrix(self, dtype: dtypes.dtype) -> Tensor:
        result = self.codes.new_empty((self.outputs, self.inputs), dtype=dtype)
        for block in panel_blocks(len(self.codes), _TEMPORARIES * self.inputs):
            rows = result[block.start * PANEL : block.stop * PANEL]
            rows.copy_(unpacked(self.codes[block], self.scales[block], self.bits)[: len(rows), : self.inputs])
        return result

    def rows(self, indices: Tensor) -> Tensor:
        """In float32. The indices must be in range."""
        flat = indices.reshape(-1)
        panels, channels = flat // PANEL, flat % PANEL
        integers = integers_of(self.codes[panels, :, :, channels], self.bits, dtypes.float32)
        rows = (integers * self.scales[panels, :, channels].unsqueeze(-1)).flatten(1)
        return rows[:, : self.inputs].contiguous().view(*indices.shape, self.inputs)
