"""The functions that are no single op of ATen's, in the Python that can be translated. They never run as it.

Each call gets a version with its constant arguments built in.
"""

# mypy: ignore-errors
from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import penlight
from penlight import Tensor, jit
from penlight._jit_internal import _BroadcastingList
from penlight.nn import functional as F
from penlight.nn.modules import utils
from penlight.nn.utils import rnn

REPLACED: dict[int, Any] = {}  # by the id of what a program calls


@dataclass(frozen=True)
class RawOp:
    """`aten.name` is that op, with TorchScript's arguments."""

    name: str = ""

    def __getattr__(self, name: str) -> RawOp:
        if name.startswith("__"):
            raise AttributeError(name)
        return RawOp(name)


aten = RawOp()


def is_known(value: Any) -> bool:
    """Whether the value is a constant of the version that is being written."""


def replaces(*originals: Any) -> Any:
    def enter(function: Any) -> Any:
        REPLACED.update(dict.fromkeys(map(id, originals), function))
        return function

    return enter


@replaces(penlight.set_grad_enabled)
class GradMode:
    def __init__(self, mode: bool) -> None:
        self.before = aten.is_grad_enabled()
        aten.set_grad_enabled(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, value: Any, traceback: Any) -> None:
        aten.set_grad_enabled(self.before)


@replaces(penlight.no_grad)
def no_grad() -> GradMode:
    return GradMode(False)


@replaces(penlight.enable_grad)
def enable_grad() -> GradMode:
    return GradMode(True)


@replaces(utils.require_rank)
def require_rank(module: Any, input: Tensor, ranks: Any) -> None:
    if input.dim() not in ranks:
        raise ValueError(f"the input has the shape {input.shape}, but its rank must be among {ranks}")


def _repeating(length: int) -> Any:
    def repeated(x) -> list[int]:
        return [x] * length if is_known(x) and isinstance(x, int) else list(x)

    repeated.__annotations__["x"] = _BroadcastingList(length)[int]
    return repeated


for _length, _name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1):
    replaces(getattr(utils, _name))(_repeating(_length))


def reduction_number(reduction: str) -> int:
    return ["none", "mean", "sum"].index(reduction)


def adaptive(pool: Any, input: Tensor, sizes: Any):
    return pool(
        input, [input.size(at - len(sizes)) if size is None else size for at, size in enumerate(sizes)]
    )


_SEQUENCES = tuple(
    kind for item in (int, float) for kind in (list[item], *(tuple[(item,) * n] for n in (1, 2, 3)))
)


def _floats(value: Any, rank: int) -> list[float] | None:
    if isinstance(value, type(None)):  # TorchScript takes `is None` for False if the type is Any
        return None
    if isinstance(value, int):
        return [float(value)] * rank
    if isinstance(value, float):
        return [value] * rank
    if is_known(value):
        return [float(each) for each in value]
    for kind in _SEQUENCES:
        if jit.isinstance(value, kind):
            return [float(each) for each in value]
    raise TypeError("a size or a factor must be a number, or one for each dimension")


@replaces(F.interpolate, F.upsample)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    rank = input.dim() - 2
    wanted = _floats(size, rank)
    factors = _floats(scale_factor, rank)
    sizes: list[int] | None = None
    if wanted is not None:
        assert factors is None, "interpolate takes a size or a scale_factor, and not both"
        sizes = [int(each) for each in wanted]
    elif factors is not None and (
        mode == "area" or (recompute_scale_factor is not None and recompute_scale_factor)
    ):
        sizes = [math.floor(input.size(at + 2) * each) for at, each in enumerate(factors)]
        factors = None
    corners = align_corners is not None and align_corners
    if mode == "area":
        assert sizes is not None, "interpolate needs a size or a scale_factor"
    for each in (1, 2, 3):
        if rank == each:
            if mode == "nearest":
                return getattr(aten, f"upsample_nearest{each}d")(input, sizes, factors)
            if mode == "nearest-exact":
                return getattr(aten, f"_upsample_nearest_exact{each}d")(input, sizes, factors)
            if mode == "area" and sizes is not None:
                return getattr(aten, f"adaptive_avg_pool{each}d")(input, sizes)
    for name, each in (("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
        if mode == name:
            if each == 2 and antialias:
                return getattr(aten, f"_upsample_{name}2d_aa")(input, sizes, corners, factors)
            return getattr(aten, f"upsample_{name}{each}d")(input, sizes, corners, factors)
    raise NotImplementedError(f"interpolate has no mode {mode} for an input of the shape {input.shape}")


@replaces(F.normalize)
def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    return input / aten.linalg_vector_norm(input, p, dim, True).clamp_min(eps)


@replaces(penlight.norm)
def norm(
    input: Tensor, p: float = "fro", dim: int | None = None, keepdim: bool = False, dtype: int | None = None
) -> Tensor:
    if is_known(p) and p == "nuc":
        return aten.linalg_matrix_norm(input, p, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    order = 2 if is_known(p) and (p == "fro" or p is None) else p
    if dim is None:
        return aten.linalg_vector_norm(input, order, None, keepdim, dtype=dtype)
    return aten.linalg_vector_norm(input, order, dim, keepdim, dtype=dtype)


@replaces(penlight.tensordot)
def tensordot(a: Tensor, b: Tensor, dims: int = 2) -> Tensor:
    if isinstance(dims, int):
        return aten.tensordot(a, b, list(range(-dims, 0)), list(range(dims)))
    return aten.tensordot(a, b, dims[0], dims[1])


@replaces(penlight.unique)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
):
    if dim is None:
        values, inverse, counts = aten._unique2(input, sorted, return_inverse, return_counts)
    else:
        values, inverse, counts = aten.unique_dim(input, dim, sorted, return_inverse, return_counts)
    if return_inverse:
        return (values, inverse, counts) if return_counts else (values, inverse)
    return (values, counts) if return_counts else values


@replaces(F.kl_div)
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    if reduction == "batchmean":
        return aten.kl_div(input, target, 2, log_target=log_target) / (
            input.size(0) if input.dim() > 0 else 1
        )
    return aten.kl_div(input, target, reduction_number(reduction), log_target=log_target)


@replaces(F.softsign)
def softsign(input: Tensor) -> Tensor:
    return input / (input.abs() + 1)


@replaces(F.tanhshrink)
def tanhshrink(input: Tensor) -> Tensor:
    return input - input.tanh()


@replaces(F.softmin)
def softmin(input: Tensor, dim: int, _stacklevel: int = 3, dtype: int | None = None) -> Tensor:
    return aten.softmax(-input, dim, dtype)


def _channel_dropout(rank: int) -> Any:
    def channel_dropout(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        batch = input if input.dim() == rank + 2 else input.unsqueeze(0)
        return F.dropout2d(batch, p, training, inplace).view_as(input)

    return channel_dropout


def _lp_pool(pool: Any) -> Any:
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: int, stride: int | None = None, ceil_mode: bool = False
    ) -> Tensor:
        mean = pool(
            input.pow(norm_type), kernel_size, kernel_size if stride is None else stride, 0, ceil_mode
        )
        count = (
            kernel_size ** int(pool.__name__[-2]) if isinstance(kernel_size, int) else math.prod(kernel_size)
        )
        return (mean * count).pow(1.0 / norm_type)

    return lp_pool


for _rank in (1, 2, 3):
    replaces(getattr(F, f"lp_pool{_rank}d"))(_lp_pool(getattr(F, f"avg_pool{_rank}d")))
for _rank in (1, 3):
    replaces(getattr(F, f"dropout{_rank}d"))(_channel_dropout(_rank))


@replaces(F.local_response_norm)
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    squares = F.pad(input.square().transpose(1, -1), [size // 2, (size - 1) // 2])
    return input / (squares.unfold(-1, size, 1).mean(-1).transpose(1, -1) * alpha + k).pow(beta)


@replaces(F.grid_sample)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    sampling, edges = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]
    corners = align_corners is not None and align_corners
    return aten.grid_sampler(input, grid, sampling.index(mode), edges.index(padding_mode), corners)


@replaces(F.affine_grid)
def affine_grid(theta: Tensor, size: list[int], align_corners: bool | None = None) -> Tensor:
    return aten.affine_grid_generator(theta, size, align_corners is not None and align_corners)


@replaces(F.embedding)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        aten.embedding_renorm_(weight.detach(), input.contiguous(), float(max_norm), float(norm_type))
    padding = -1 if padding_idx is None else padding_idx % weight.size(0)
    return aten.embedding(weight, input, padding, scale_grad_by_freq, sparse)


@replaces(F.embedding_bag)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if max_norm is not None:
        aten.embedding_renorm_(weight.detach(), input.contiguous(), float(max_norm), float(norm_type))
    if offsets is None:
        assert input.dim() == 2, "bags with no offsets are the rows of a matrix"
        starts = aten.arange(0, input.numel(), input.size(1), dtype=input.dtype, device=input.device)
    else:
        assert input.dim() == 1, "bags with offsets are parts of a vector"
        starts = offsets
    scales = None if per_sample_weights is None else per_sample_weights.flatten()
    number, has_end = ["sum", "mean", "max"].index(mode), include_last_offset and offsets is not None
    return aten.embedding_bag(
        weight, input.flatten(), starts, scale_grad_by_freq, number, sparse, scales, has_end, padding_idx
    )[0]


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.is_floating_point():
        return mask
    return aten.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -math.inf)


def _heads(x: Tensor, count: int) -> Tensor:
    """From (length, batch, features) to (batch, heads, length, width)."""
    return x.unflatten(-1, [count, -1]).permute([1, 2, 0, 3])


@replaces(F.multi_head_attention_forward)
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    assert attn_mask is not None or not is_causal, (
        "is_causal is a hint about attn_mask, which must be given too"
    )
    assert query.size(-1) == embed_dim_to_check, f"the query has the shape {query.shape}"
    is_batched = query.dim() == 3
    if use_separate_proj_weight:
        assert q_proj_weight is not None and k_proj_weight is not None and v_proj_weight is not None
        matrices = [q_proj_weight, k_proj_weight, v_proj_weight]
    else:
        assert in_proj_weight is not None
        matrices = in_proj_weight.chunk(3)
    parts: list[Tensor] = []
    for at, x in enumerate([query, key, value]):
        shift = None if in_proj_bias is None else in_proj_bias.chunk(3)[at]
        parts.append(_heads(F.linear(x if is_batched else x.unsqueeze(1), matrices[at], shift), num_heads))
    q, k, v = parts
    batch, length = q.size(0), k.size(2)
    if static_k is not None:
        k = static_k.unflatten(0, [batch, num_heads])
        length = k.size(2)
    if static_v is not None:
        v = static_v.unflatten(0, [batch, num_heads])
    if bias_k is not None and bias_v is not None:
        k = aten.cat([k, _heads(bias_k.expand([1, batch, -1]), num_heads)], 2)
        v = aten.cat([v, _heads(bias_v.expand([1, batch, -1]), num_heads)], 2)
    if add_zero_attn:
        k, v = F.pad(k, [0, 0, 0, 1]), F.pad(v, [0, 0, 0, 1])
    mask: Tensor | None = None
    if attn_mask is not None:
        added = _additive(attn_mask, q)
        mask = added.unflatten(0, [batch, num_heads]) if added.dim() == 3 else added
    if key_padding_mask is not None:
        padding = _additive(key_padding_mask, q).reshape([batch, 1, 1, length])
        mask = padding if mask is None else mask + padding
    if mask is not None and k.size(2) > length:
        mask = F.pad(mask, [0, k.size(2) - length])
    rate = float(dropout_p) if training else 0.0
    weights: Tensor | None = None
    if need_weights:
        scores = (q / math.sqrt(q.size(-1))) @ k.transpose(-1, -2)
        shares = F.dropout((scores if mask is None else scores + mask).softmax(-1), rate)
        mixed = shares @ v
        shares = shares.mean(1) if average_attn_weights else shares
        weights = shares if is_batched else shares.squeeze(0)
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, rate)
    output = F.linear(mixed.permute([2, 0, 1, 3]).flatten(2), out_proj_weight, out_proj_bias)
    return output if is_batched else output.squeeze(1), weights


@replaces(rnn.PackedSequence)
class PackedSequence(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def _counts(lengths: Any) -> Tensor:
    if isinstance(lengths, Tensor):
        return lengths.long()
    if is_known(lengths):
        return aten.tensor(list(lengths))
    assert jit.isinstance(lengths, list[int]), "the lengths must be a tensor or a list of integers"
    return aten.tensor(lengths)


@replaces(rnn.pack_padded_sequence)
def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    counts = _counts(lengths)
    if enforce_sorted:
        data, sizes = aten._pack_padded_sequence(input, counts, batch_first)
        return PackedSequence(data, sizes)
    counts, order = aten.sort(counts, stable=True, descending=True)
    order = order.to(input.device)
    data, sizes = aten._pack_padded_sequence(
        input.index_select(0 if batch_first else 1, order), counts, batch_first
    )
    return PackedSequence(data, sizes, order, order.argsort())


@replaces(rnn.pad_packed_sequence)
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    data, sizes, _, back = sequence
    steps = len(sizes) if total_length is None else total_length
    padded, lengths = aten._pad_packed_sequence(data, sizes, batch_first, padding_value, steps)
    if back is None:
        return padded, lengths
    return padded.index_select(0 if batch_first else 1, back), lengths[back.cpu()]
