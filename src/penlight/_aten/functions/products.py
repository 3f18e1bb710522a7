"""The matrix products that only ATen has, which libraries for quantised and expert models use."""

from __future__ import annotations

from itertools import pairwise

from penlight._aten.functions.own import own, torch
from penlight._core import dtypes
from penlight._core.tensor import Tensor


@own()
def _int_mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices of bytes, in int32."""
    if input.dtype not in (dtypes.int8, dtypes.uint8) or mat2.dtype is not dtypes.int8:
        raise RuntimeError(f"_int_mm takes int8 or uint8 times int8, not {input.dtype} times {mat2.dtype}")
    return input.int().mm(mat2.int())


@own()
def _grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None, bias: Tensor | None, out_dtype: dtypes.dtype | None
) -> Tensor:
    """A product for each group. A 3-D operand has a matrix for each, and a 2-D one is cut at `offs`."""
    ranks = input.dim(), mat2.dim()
    if not {2, 3} >= set(ranks) or (offs is None) != (ranks == (3, 3)):
        raise RuntimeError("_grouped_mm takes operands of 2 or 3 dimensions, with offs unless both have 3")
    if bias is not None or out_dtype not in (None, input.dtype):
        raise RuntimeError("_grouped_mm takes no bias, and no out_dtype but the operands' own")
    if offs is None:
        return input.bmm(mat2)
    if any(each.dim() == 3 and len(each) != len(offs) for each in (input, mat2)):
        raise RuntimeError(f"_grouped_mm: {len(offs)} offsets need as many matrices in a 3-D operand")
    if input.shape[-1] != mat2.shape[-2]:
        raise RuntimeError(f"_grouped_mm cannot multiply shapes {tuple(input.shape)} and {tuple(mat2.shape)}")
    if offs.dim() != 1 or offs.dtype is not dtypes.int32:
        raise RuntimeError("_grouped_mm: offs must be an int32 tensor of one dimension")
    ends = [0, *offs.tolist()]
    length = mat2.shape[1] if ranks == (3, 2) else len(mat2 if ranks == (2, 2) else input)
    if ends != sorted(ends) or ends[-1] > length:
        raise RuntimeError(f"_grouped_mm: offs must rise from 0 to at most {length}, but is {ends[1:]}")
    cuts = [slice(*bounds) for bounds in pairwise(ends)]
    if ranks == (2, 2):
        return torch["stack"]([input[:, cut].mm(mat2[cut]) for cut in cuts])
    if ranks == (3, 2):
        return _grouped_mm(mat2.mT, input.mT, offs, None, None).mT.contiguous()
    unused = input.new_zeros(len(input[ends[-1] :]), mat2.shape[2])
    return torch["cat"]([*(input[cut].mm(matrix) for cut, matrix in zip(cuts, mat2)), unused])
