"""`run_decompositions`: captures a program again with no writes, and with some ops taken apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import penlight
from penlight._aten.table import aten
from penlight._core.tensor import Tensor
from penlight._graph import aten_names
from penlight._graph.definitions import WITHOUT_WRITES, attention
from penlight._graph.shapes import broadcast, for_each_axis
from penlight._graph.symbols import same
from penlight._graph.vocabulary import Call, Vocabulary
from penlight.export._module import ExportedModule
from penlight.export._trace import exported
from penlight.export.exported_program import ExportedProgram

Table = Mapping[Any, Callable[..., Any]]


def _rows(input: Tensor) -> Tensor:
    return input if input.ndim == 2 else input.reshape(math.prod(input.shape[:-1]), input.shape[-1])


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim != 2 or bias is None or bias.ndim != 1:
        return input @ weight.t() if bias is None else input @ weight.t() + bias
    product = bias.addmm(_rows(input), weight.t())
    return product if input.ndim == 2 else product.view(*input.shape[:-1], weight.shape[0])


def _matmul(input: Tensor, other: Tensor) -> Tensor:
    left, right = (
        input if input.ndim > 1 else input.unsqueeze(0),
        other if other.ndim > 1 else other.unsqueeze(1),
    )
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    if any(size is None for size in batch):
        return NotImplemented
    if right.ndim == 2:
        product = _rows(left).mm(right)
    else:
        product = penlight.bmm(
            *(x.expand(*batch, -1, -1).reshape(math.prod(batch), *x.shape[-2:]) for x in (left, right))
        )
    shape = *batch, *input.shape[-2:-1], *(other.shape[-1:] if other.ndim > 1 else ())
    return product if input.ndim == other.ndim == 2 else product.view(shape)


def _convolution(
    transposed: bool,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    *rest: Any,
) -> Any:
    if input.ndim != weight.ndim:
        return NotImplemented
    extra, groups, dilation = (*rest, *(0, 1, 1)[len(rest) :]) if transposed else (0, *(*rest, 1, 1)[1::-1])
    stride, padding, dilation, extra = for_each_axis(weight.ndim - 2, stride, padding, dilation, extra)
    return penlight.convolution(input, weight, bias, stride, padding, dilation, transposed, extra, groups)


def _batch_norm(input: Tensor, *args: Any) -> Any:
    return NotImplemented if args[4] else penlight.native_batch_norm(input, *args[:7])[0]


def _transposed(input: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order = list(range(input.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return input.permute(order)


def _averaged(input: Tensor, size: Any) -> Any:
    return input.mean((-1, -2), True) if all(same(each, 1) for each in size) else NotImplemented


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any = None,
    p: float = 0,
    causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Tensor:
    return attention(query, key, value, mask, p, causal, scale=scale, enable_gqa=enable_gqa).to(query.dtype)


def default_decompositions() -> dict[Any, Callable[..., Any]]:
    """A new table that takes the common layers apart. Delete an entry to keep its overload whole."""
    return {
        **{getattr(aten, f"conv{rank}d").default: partial(_convolution, False) for rank in (1, 2, 3)},
        **{
            getattr(aten, f"conv_transpose{rank}d").op_overloads()[0]: partial(_convolution, True)
            for rank in (1, 2, 3)
        },
        aten.linear.default: _linear,
        aten.matmul.default: _matmul,
        aten.scaled_dot_product_attention.default: _attention,
        aten.batch_norm.default: _batch_norm,
        aten.layer_norm.default: lambda x, shape, weight=None, bias=None, eps=1e-5: (
            penlight.native_layer_norm(x, shape, weight, bias, eps)[0]
        ),
        aten.adaptive_avg_pool2d.default: _averaged,
        aten.dropout.default: lambda x, p, train: NotImplemented if train and p else x,
        aten.silu.default: lambda x: x * x.sigmoid(),
        aten.transpose.int: _transposed,
        aten.t.default: _transposed,
    }


def _spell(op: Any, args: Any, kwargs: Any, in_place: bool) -> Call | None:
    """A norm that updates its running statistics does so in ops of their own."""
    given = dict(zip(op.parameters, args))
    updates = given.get("running_mean") is not None and (
        given.get("training") or given.get("use_input_stats")
    )
    return None if updates else aten_names.spell(op, args, kwargs, in_place)


def decomposed(program: ExportedProgram, table: Table | None) -> ExportedProgram:
    module = ExportedModule.of(program, True)
    if program.example_inputs is None:
        raise RuntimeError("run_decompositions needs the program's example_inputs")
    args, kwargs = program.example_inputs
    inputs = [
        (expected.name, leaf, expected.axes())
        for expected, leaf in zip(module._expected, program.call_spec.in_spec.flatten_up_to((args, kwargs)))
    ]
    table = default_decompositions() if table is None else table
    vocabulary = Vocabulary(_spell, aten_names.DEFINITIONS | WITHOUT_WRITES, True, False, table)
    result = exported(module, args, kwargs, inputs, program._call.forward_arg_names, vocabulary)[0]
    result.dialect = "ATEN"
    return result
