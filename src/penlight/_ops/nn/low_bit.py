"""A linear layer whose weight is held as integers of 8 or 4 bits, with a scale for each group of inputs.

`codes` is uint8, of shape (panels, groups, rows, 16, 4), and `scales` is (panels, groups, 16). A panel is 16
output channels. A row has the next four inputs of each channel, as `q + 128`. With 4 bits it has the next
eight, as `q + 8`: four in the low nibbles, then four in the high ones. Padding has `q = 0`. The weight is
`q * scale`.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, native_primitive
from penlight._dispatch.levels import will_differentiate
from penlight._ops.shape.joins import cat, stack
from penlight._ops.shape.padding import constant_pad_nd

PANEL = 16
_BLOCK_ELEMENTS = 1 << 20
_EXACT_IN_FLOAT32 = 1024  # so many products of two bytes sum to less than 2**24


def group_size(codes: Tensor, bits: int) -> int:
    """How many inputs share a scale."""
    return codes.shape[2] * 32 // bits


def packed(integers: Tensor, bits: int) -> Tensor:
    """The codes of signed integers that have the shape (panels * 16, groups, group size)."""
    channels, groups, size = integers.shape
    raised = (integers.short() + (1 << bits - 1)).byte()
    rows = raised.reshape(channels // PANEL, PANEL, groups, size * bits // 32, 8 // bits, 4)
    joined = rows[..., 0, :] if bits == 8 else rows[..., 0, :] | rows[..., 1, :] << 4
    return joined.permute(0, 2, 3, 1, 4).contiguous()


def integers_of(rows: Tensor, bits: int, dtype: dtypes.dtype) -> Tensor:
    """The signed integers, (..., group size), in codes whose last dimensions are (rows, 4)."""
    parts = rows if bits == 8 else stack([rows & 15, rows // 16], -2).flatten(-2)
    return parts.to(dtype).flatten(-2) - (1 << bits - 1)


def unpacked(codes: Tensor, scales: Tensor, bits: int) -> Tensor:
    """The weight in float32, with its padding."""
    integers = integers_of(codes.permute(0, 3, 1, 2, 4), bits, dtypes.float32)
    return (integers * scales.transpose(1, 2).float().unsqueeze(-1)).flatten(2).flatten(0, 1)


def panel_blocks(panels: int, per_channel: int) -> Iterator[slice]:
    """One or more runs of panels, each small when a channel takes `per_channel` floats."""
    step = max(1, _BLOCK_ELEMENTS // (PANEL * max(1, per_channel)))
    return (slice(start, start + step) for start in range(0, max(1, panels), step))


def _check(input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, out: int, bits: int) -> None:
    if input.dtype not in (dtypes.float32, dtypes.bfloat16, dtypes.float16) or not input.ndim:
        raise RuntimeError(
            f"a quantised layer takes float32, bfloat16 or float16 of shape (..., features), "
            f"not {input.dtype} of shape {tuple(input.shape)}"
        )
    if bits not in (4, 8):
        raise RuntimeError(f"codes have 4 or 8 bits, not {bits}")
    panels = -(-out // PANEL)
    if (
        out < 0
        or codes.dtype is not dtypes.uint8
        or (*codes.shape[:1], *codes.shape[3:]) != (panels, PANEL, 4)
    ):
        raise RuntimeError(
            f"{out} outputs need uint8 codes of shape ({panels}, groups, rows, {PANEL}, 4), "
            f"not {codes.dtype} of shape {tuple(codes.shape)}"
        )
    if scales.dtype not in (dtypes.float32, dtypes.bfloat16) or scales.shape != (*codes.shape[:2], PANEL):
        raise RuntimeError(
            f"the scales must be float32 or bfloat16 of shape {(*codes.shape[:2], PANEL)}, "
            f"not {scales.dtype} of shape {tuple(scales.shape)}"
        )
    if not group_size(codes, bits) or input.shape[-1] > codes.shape[1] * group_size(codes, bits):
        raise RuntimeError(
            f"the input has {input.shape[-1]} features, and the codes "
            f"{codes.shape[1]} groups of {group_size(codes, bits)}"
        )
    if bias is not None and (bias.shape != (out,) or not bias.is_floating_point()):
        raise RuntimeError(f"the bias must be {out} floats, not {bias.dtype} of shape {tuple(bias.shape)}")


@composite()
def _low_bit_linear(
    input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, out_features: int, bits: int
) -> Tensor:
    """`linear`, with each group of each row of `input` rounded to 8 bits. Gradients ignore that rounding."""
    _check(input, codes, scales, bias, out_features, bits)
    if will_differentiate(input) or (bias is not None and will_differentiate(bias)):
        return _straight_through_linear(input, codes, scales.detach(), bias, out_features, bits)
    count, groups, size = prod(input.shape[:-1]), codes.shape[1], group_size(codes, bits)
    rows = input.float().reshape(count, input.shape[-1])
    rows = constant_pad_nd(rows, (0, groups * size - rows.shape[1])).reshape(count, groups, size)
    largest = rows.transpose(0, 1).abs().amax(-1, keepdim=True)
    factors = (largest.new_full((), 127) / largest).nan_to_num(0, 0)
    exact = dtypes.float32 if size <= _EXACT_IN_FLOAT32 else dtypes.float64
    # A NaN or an infinity stays NaN here, and so reaches every output of its row.
    values, steps = (rows.transpose(0, 1) * factors).round().to(exact), largest / 127
    results = []
    for block in panel_blocks(len(codes), groups * max(size, count)):
        integers = integers_of(codes[block].permute(1, 0, 3, 2, 4), bits, exact).flatten(1, 2)
        weight_steps = scales[block].detach().transpose(0, 1).flatten(1).float().unsqueeze(1)
        results.append(((values @ integers.mT).float() * (weight_steps * steps)).sum(0))
    result = cat(results, 1)[:, :out_features]
    result = result.contiguous() if bias is None else result + bias.float()
    return result.to(input.dtype).reshape(*input.shape[:-1], out_features)


@native_primitive()
def _straight_through_linear(
    core: Any, input: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None, out_features: int, bits: int
) -> Tensor:
    bias = None if bias is None else bias.detach()
    return _low_bit_linear(input.detach(), codes, scales, bias, out_features, bits)


@derivative(_straight_through_linear, "input")
def _(grad: Tensor, codes: Tensor, scales: Tensor, bits: int, input_shape: tuple[int, ...]) -> Tensor:
    total = grad.new_zeros(input_shape, dtype=dtypes.float32)
    for block in panel_blocks(len(codes), input_shape[-1]):
        part = grad[..., block.start * PANEL : block.stop * PANEL].float()
        total = (
            total + part @ unpacked(codes[block], scales[block], bits)[: part.shape[-1], : input_shape[-1]]
        )
    return total


@derivative(_straight_through_linear, "bias")
def _(grad: Tensor) -> Tensor:
    return grad
