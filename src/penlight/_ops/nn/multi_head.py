"""Multi-head attention: the projections, the masks and the extra keys around scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._ops.creation.factories import zeros_like
from penlight._ops.linalg.products import linear
from penlight._ops.nn.attention import _attend, scaled_dot_product_attention
from penlight._ops.shape.joins import cat
from penlight._ops.shape.padding import pad


class Projections:
    """One `packed` weight for query, key and value, or if that is None three `separate` ones."""

    def __init__(
        self,
        packed: Tensor | None,
        separate: Sequence[Tensor | None],
        bias: Tensor | None,
        width: int,
        heads: int,
    ) -> None:
        self.packed, self.separate, self.bias, self.width, self.heads = packed, separate, bias, width, heads

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Neighbours among query, key and value that are one tensor are projected by one product."""
        results: list[Tensor] = []
        while (first := len(results)) < 3:
            end = first + 1
            while self.packed is not None and end < 3 and inputs[end] is inputs[first]:
                end += 1
            weight = self.separate[first] if self.packed is None else self._rows(self.packed, first, end)
            if weight is None:
                raise AssertionError("attention needs in_proj_weight, or all of q, k and v_proj_weight")
            bias = None if self.bias is None else self._rows(self.bias, first, end)
            results += linear(inputs[first], weight, bias).chunk(end - first, -1)
        return results

    def _rows(self, tensor: Tensor, first: int, end: int) -> Tensor:
        return tensor if end - first == 3 else tensor[first * self.width : end * self.width]


def _additive(name: str, mask: Tensor, dtype: dtypes.dtype) -> Tensor:
    if mask.dtype == dtypes.bool:
        return zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"attention: {name} must be boolean or floating-point, not {mask.dtype}")
    return mask.to(dtype)


class Heads:
    """One pass of attention. It holds query, key and value as (batch, head, position, feature) views."""

    def __init__(
        self, project: Projections, query: Tensor, key: Tensor, value: Tensor, batch_first: bool
    ) -> None:
        shapes = [tuple(tensor.shape) for tensor in (query, key, value)]
        if {len(shape) for shape in shapes} not in ({2}, {3}):
            raise AssertionError(
                f"attention: query, key and value need 2 or 3 dimensions alike, but are {shapes}"
            )
        if shapes[0][-1] != project.width or project.width % project.heads:
            raise AssertionError(
                f"attention: the query {shapes[0]} needs {project.width} features in {project.heads} heads"
            )
        if shapes[1][:-1] != shapes[2][:-1]:
            raise AssertionError(
                f"attention: key {shapes[1]} and value {shapes[2]} differ in length or batch"
            )
        self.batched = len(shapes[0]) == 3
        self.batch_first = batch_first or not self.batched
        self.count, self.width = project.heads, project.width // project.heads
        self.query, self.key, self.value = map(self._split, project((query, key, value)))
        if self.query.shape[0] != self.key.shape[0]:
            raise RuntimeError(f"attention: query {shapes[0]} and key {shapes[1]} differ in batch size")
        self.bias: Tensor | None = None
        self.causal = False

    def _split(self, tensor: Tensor) -> Tensor:
        leading = tensor.shape[:-1] if self.batched else (1, tensor.shape[0])
        split = tensor.view(*leading, self.count, self.width)
        return split.permute(0, 2, 1, 3) if self.batch_first else split.permute(1, 2, 0, 3)

    def _merge(self, tensor: Tensor) -> Tensor:
        merged = (tensor.permute(0, 2, 1, 3) if self.batch_first else tensor.permute(2, 0, 1, 3)).flatten(2)
        return merged if self.batched else merged.squeeze(0)

    def substitute(self, key: Tensor | None, value: Tensor | None) -> None:
        """Takes keys or values that are projected already, as (batch * head, position, feature)."""
        batch = self.query.shape[0]
        for name, given in (("key", key), ("value", value)):
            if given is not None:
                if given.dim() != 3 or given.shape[::2] != (batch * self.count, self.width):
                    wanted = f"({batch * self.count}, any, {self.width})"
                    raise AssertionError(
                        f"attention: a static {name} must be {wanted}, not {tuple(given.shape)}"
                    )
                setattr(self, name, given.unflatten(0, (batch, self.count)))

    def mask(self, pairs: Tensor | None, padding: Tensor | None, is_causal: bool) -> None:
        """Makes the masks one bias on the scores. `is_causal` promises that `pairs` hides the future."""
        batch, queries, keys = self.query.shape[0], self.query.shape[2], self.key.shape[2]
        if is_causal and pairs is None:
            raise RuntimeError(
                "attention: is_causal only describes attn_mask, so pass the mask too "
                "(Transformer.generate_square_subsequent_mask makes it)"
            )
        self.causal = is_causal and padding is None
        if pairs is not None:
            shapes = (queries, keys), (batch * self.count, queries, keys)
            if pairs.shape not in shapes:
                error = RuntimeError if pairs.dim() in (2, 3) else AssertionError
                raise error(f"attention: attn_mask must fit {shapes}, not {tuple(pairs.shape)}")
            bias = _additive("attn_mask", pairs, self.query.dtype)
            self.bias = bias if bias.dim() == 2 else bias.unflatten(0, (batch, self.count))
        if padding is not None:
            if padding.shape != (shape := (batch, keys) if self.batched else (keys,)):
                raise AssertionError(
                    f"attention: key_padding_mask needs shape {shape}, not {tuple(padding.shape)}"
                )
            bias = _additive("key_padding_mask", padding, self.query.dtype).reshape(batch, 1, 1, keys)
            self.bias = bias if self.bias is None else self.bias + bias

    def extend(self, key: Tensor | None, value: Tensor | None, zeros: bool) -> None:
        """Appends positions that no mask hides: one learned, then one of zeros."""
        if (key is None) != (value is None):
            raise AssertionError("attention: bias_k and bias_v must be given together")
        if key is not None and value is not None:
            self._append(key, value)
        if zeros:
            self._append(*[self.key.new_zeros(self.count * self.width)] * 2)

    def _append(self, key: Tensor, value: Tensor) -> None:
        def longer(sequence: Tensor, last: Tensor) -> Tensor:
            position = last.reshape(1, self.count, 1, self.width).expand(sequence.shape[0], -1, -1, -1)
            return cat([sequence, position], 2)

        self.key, self.value, self.causal = longer(self.key, key), longer(self.value, value), False
        if self.bias is not None:
            self.bias = pad(self.bias, (0, 1))

    def attend(self, dropout: float, need_weights: bool, average: bool) -> tuple[Tensor, Tensor | None]:
        """The mixed values in the inputs' layout, and the weights if they are needed."""
        if not need_weights:
            bias = None if self.causal else self.bias
            mixed = scaled_dot_product_attention(self.query, self.key, self.value, bias, dropout, self.causal)
            return self._merge(mixed), None
        mixed, weights = _attend(
            self.query * self.width**-0.5, self.key, self.value, self.bias, dropout, True
        )
        shown = weights.mean(1) if average else weights
        return self._merge(mixed), shown if self.batched else shown.squeeze(0)


@composite(export="functional", autocast="parts")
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
    """What `nn.MultiheadAttention` computes, for inputs of shape (length, [batch,] features)."""
    if bias_k is not None and (static_k is not None or static_v is not None):
        raise AssertionError("attention: bias_k and bias_v cannot be added to static keys or values")
    packed = None if use_separate_proj_weight else in_proj_weight
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    heads = Heads(
        Projections(packed, separate, in_proj_bias, embed_dim_to_check, num_heads), query, key, value, False
    )
    heads.substitute(static_k, static_v)
    heads.mask(attn_mask, key_padding_mask, is_causal)
    heads.extend(bias_k, bias_v, add_zero_attn)
    mixed, weights = heads.attend(dropout_p if training else 0.0, need_weights, average_attn_weights)
    return linear(mixed, out_proj_weight, out_proj_bias), weights
