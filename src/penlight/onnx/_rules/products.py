"""Matrix products and attention."""

from __future__ import annotations

from math import inf
from string import ascii_lowercase
from typing import Any

from penlight._core.tensor import Tensor
from penlight._graph.definitions import attention
from penlight._graph.shapes import broadcast, einsum_labels
from penlight._graph.symbols import same
from penlight._ops.nn.attention import mix_seen
from penlight._ops.nn.dropout import dropout
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.table import definition, rule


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


@rule("einsum", declines=True)
def _(g: Graph, equation: Any, *operands: Any) -> Any:
    """Runtimes agree only on the plainest equations, so each dimension gets a small letter of its own."""
    if not isinstance(equation, str) or g.opset < 12 or not g.dtype.is_floating_point:
        return NotImplemented
    values = operands[0] if isinstance(operands[0], list | tuple) else operands
    terms, result, sizes = einsum_labels(equation, [value.shape for value in values])
    stretches = any(len({same(size, 1) for size in found}) > 1 for found in sizes.values())
    if (
        stretches
        or len(sizes) > len(ascii_lowercase)
        or not all(0 < len(term) == len({*term}) for term in terms)
    ):
        return NotImplemented
    letters = dict(zip(sizes, ascii_lowercase))
    *inputs, output = ("".join(letters[label] for label in term) for term in (*terms, result))
    shape = [broadcast(*([size] for size in sizes[label]))[0] for label in result]
    return g.op("Einsum", *values, equation=f"{','.join(inputs)}->{output}", shape=shape)


@definition("_attend")
def _(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_p: float, need_weights: bool
) -> Any:
    """Shorter than the op's own definition, which also keeps what is hidden out of the gradients."""
    if bias is None:
        return NotImplemented
    seen = bias != -inf
    weights = (query @ key.mT + bias).where(seen, -inf).softmax(-1)
    weights = dropout(weights, dropout_p, True) if dropout_p > 0 else weights
    # A query that sees no key gives zeros, where softmax gives NaN.
    mixed = mix_seen(weights, value, seen).where(seen.any((-1,), keepdim=True), 0)
    return (mixed, weights.where(seen, 0)) if need_weights else (mixed,)


definition("functional.scaled_dot_product_attention")(attention)
