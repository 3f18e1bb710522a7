"""Matrix products and attention."""

from __future__ import annotations

import math
from string import ascii_lowercase
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.rules import widened
from penlight._ops.nn.attention import attend_moderate
from penlight._ops.nn.dropout import dropout
from penlight.onnx._graph import Graph, Value, broadcast
from penlight.onnx._rules.table import definition, rule
from penlight.onnx._symbols import same


@rule("matmul mm bmm")
def _matmul(g: Graph, left: Value, right: Value) -> Value:
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return g.op("MatMul", left, right, shape=(*batch, *left.shape[-2:-1], *columns))


@rule("functional.linear")
def _(g: Graph, input: Value, weight: Value, bias: Value | None) -> Value:
    if input.ndim == weight.ndim == 2 and input.dtype.is_floating_point:
        return g.op("Gemm", input, weight, bias, transB=1)
    product = _matmul(g, input, g.transpose(weight, range(weight.ndim)[::-1]))
    return product if bias is None else g.op("Add", product, bias)


@rule("addmm baddbmm")
def _(g: Graph, input: Value, left: Value, right: Value, beta: Any, alpha: Any) -> Value:
    if left.ndim == 2 and left.dtype.is_floating_point and beta != 0:
        return g.op("Gemm", left, right, input, alpha=float(alpha), beta=float(beta))
    product = _matmul(g, left, right)
    product = product if same(alpha, 1) else g.arithmetic("Mul", product, alpha)
    return (
        product
        if beta == 0
        else g.op("Add", product, input if same(beta, 1) else g.arithmetic("Mul", input, beta))
    )


def _labels(term: str, spanned: int) -> list[str]:
    """The dimensions that an ellipsis spans are numbered from the last, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(f".{at}" for at in reversed(range(spanned if dots else 0))), *after]


@rule("einsum")
def _(g: Graph, equation: Any, *operands: Any) -> Any:
    """Runtimes agree only on the plainest equations, so each dimension gets a small letter of its own."""
    if not isinstance(equation, str) or g.opset < 12 or not g.dtype.is_floating_point:
        return NotImplemented
    values = operands[0] if isinstance(operands[0], list | tuple) else operands
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_labels(term, value.ndim - len(term) + 3) for term, value in zip(given.split(","), values)]
    sizes: dict[str, list[Any]] = {}
    for term, value in zip(terms, values):
        for label, size in zip(term, value.shape):
            sizes.setdefault(label, []).append(size)
    stretches = any(len({same(size, 1) for size in found}) > 1 for found in sizes.values())
    if (
        stretches
        or len(sizes) > len(ascii_lowercase)
        or not all(0 < len(term) == len({*term}) for term in terms)
    ):
        return NotImplemented
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label in sizes if label.isalpha() and len(sizes[label]) == 1)
        )
    result, letters = (
        _labels(wanted, sum(not label.isalpha() for label in sizes)),
        dict(zip(sizes, ascii_lowercase)),
    )
    *inputs, output = ("".join(letters[label] for label in term) for term in (*terms, result))
    shape = [broadcast(*([size] for size in sizes[label]))[0] for label in result]
    return g.op("Einsum", *values, equation=f"{','.join(inputs)}->{output}", shape=shape)


definition("_attend")(attend_moderate)  # a graph cannot choose a path by its values


@definition("functional.scaled_dot_product_attention")
def _(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    query, key, value = map(widened, (query, key, value))
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    bias = scores.new_zeros(())
    if mask is not None:
        bias = bias.where(mask, -math.inf) if mask.dtype is penlight.bool else mask
    if is_causal:
        rows, columns = (penlight.arange(size, device=scores.device) for size in scores.shape[-2:])
        bias = bias.where(columns <= rows.unsqueeze(1), -math.inf)
    if mask is None:
        return dropout((scores + bias if is_causal else scores).softmax(-1), dropout_p, True) @ value
    # A query that sees no key gives zeros, where softmax gives NaN.
    blind = (bias == -math.inf).all(-1, keepdim=True)
    return (dropout((scores + bias).softmax(-1), dropout_p, True) @ value).masked_fill(blind, 0)
