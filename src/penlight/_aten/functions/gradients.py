"""ATen's `*_backward` ops.

Most are derived: the forward overload runs on the arguments that the two schemas share by name, and autograd
differentiates it. Those that are given a result in place of the input have formulas.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from penlight import _C
from penlight._aten.functions.layers import RESIZING, embedding
from penlight._aten.functions.losses import MEAN, SUM
from penlight._aten.functions.own import OWN, own, torch
from penlight._aten.overloads import namespace
from penlight._aten.schema import FunctionSchema
from penlight._core import dtypes
from penlight._core.grad_mode import enable_grad, inference_mode
from penlight._core.pytree import tree_leaves, tree_map_only
from penlight._core.tensor import Tensor
from penlight._core.value_types import Number
from penlight._dispatch.registry import Function
from penlight.autograd._linearized import Linearized, as_variable

_ELEMENTWISE = (
    "gelu hardshrink hardsigmoid hardswish hardtanh log_sigmoid logit mish silu softplus softshrink"
)
_OF_ONE_INPUT = """
    avg_pool2d avg_pool3d binary_cross_entropy diagonal glu huber_loss index_select mse_loss multi_margin_loss
    multilabel_margin_loss reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d select slice smooth_l1_loss soft_margin_loss unfold
"""
# The forward op of each, and the parameters that get gradients.
_DERIVED = {
    **dict.fromkeys((*_ELEMENTWISE.split(), *_OF_ONE_INPUT.split(), *RESIZING), ("self",)),
    "convolution": ("input", "weight", "bias"),
    "grid_sampler_2d": ("input", "grid"),
    "grid_sampler_3d": ("input", "grid"),
}
# A linear op's gradient does not depend on its input, so only the shape of that is given.
_SHAPES = {"input_sizes": "self", "input_size": "self", "self_sizes": "self", "bias_sizes": "bias"}


def _pulled(function: Function, values: dict[str, Any], names: Sequence[str], grad: Tensor) -> list[Tensor]:
    """The gradients of `function(**values)` for the values named."""
    tensors = [leaf for leaf in tree_leaves((values, grad)) if isinstance(leaf, Tensor)]
    records = _C.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    with inference_mode(False), enable_grad():
        values, grad = tree_map_only(Tensor, lambda x: x.clone() if x.is_inference() else x, (values, grad))
        inputs = {name: as_variable(values[name], records) for name in names}
        result = function(**values | inputs)
        return Linearized([result], list(inputs.values())).pull([grad.expand_as(result)], records)


def _backward(name: str, schema: FunctionSchema, grad: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip([each.name for each in schema.positional[1:]], args)) | kwargs
    forward = next(each for each in getattr(namespace("aten"), name)._overloads.values() if _is_plain(each))
    if name == "convolution":
        given["bias_sizes"] = grad.shape[1:2]
    if name == "unfold":
        given["dimension"] = given["dim"]
    given |= {_SHAPES[key]: grad.new_zeros(given[key]) for key in _SHAPES if key in given}
    if name in _ELEMENTWISE.split():
        grad, given["self"] = torch["broadcast_tensors"](
            grad, given["self"].to(torch["result_type"](grad, given["self"]))
        )
    values = {each.name: given[each.name] for each in forward._schema.arguments}
    names = [key for key, wanted in zip(_DERIVED[name], given.get("output_mask", [True])) if wanted]
    found = dict(
        zip(names, _pulled(lambda **values: forward.run(values), values, names, grad) if names else ())
    )
    return tuple(map(found.get, _DERIVED[name])) if len(_DERIVED[name]) > 1 else found["self"]


def _is_plain(overload: Any) -> bool:
    return overload._overloadname in ("default", "int", "Tensor")


def derived(schema: FunctionSchema) -> Function | None:
    name, found, rest = schema.name.removeprefix("aten::").partition("_backward")
    return partial(_backward, name, schema) if found and not rest and name in _DERIVED else None


def _adaptive_mean_backward(rank: int, grad: Tensor, input: Tensor) -> Tensor:
    pool = getattr(namespace("aten"), f"_adaptive_avg_pool{rank}d").default.function
    return _pulled(partial(pool, output_size=grad.shape[-rank:]), {"input": input}, ["input"], grad)[0]


def _maximum_backward(rank: int, grad: Tensor, input: Tensor, *rest: Any) -> Tensor:
    """The last argument is the place of each maximum, which says all that the window's geometry would."""
    spread = grad.new_zeros(input.shape).flatten(-rank)
    return spread.scatter_add(-1, rest[-1].flatten(-rank), grad.flatten(-rank)).view(input.shape)


for _rank in (2, 3):
    OWN[f"_adaptive_avg_pool{_rank}d_backward"] = partial(_adaptive_mean_backward, _rank)
    for _name in (
        f"max_pool{_rank}d_with_indices",
        f"adaptive_max_pool{_rank}d",
        f"fractional_max_pool{_rank}d",
    ):
        OWN[f"{_name}_backward"] = partial(_maximum_backward, _rank)


@own("embedding_backward embedding_dense_backward")
def _(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool, sparse: bool = False
) -> Tensor:
    lookup = partial(embedding, padding_idx=padding_idx, by_frequency=by_frequency, sparse=sparse)
    values = {"weight": grad.new_zeros(rows, grad.size(-1)), "indices": indices}
    return _pulled(lookup, values, ["weight"], grad.reshape(*indices.shape, grad.size(-1)))[0]


@own("nll_loss_backward nll_loss2d_backward")
def _(
    grad: Tensor, input: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    def loss(input: Tensor, target: Tensor, weight: Any) -> Tensor:
        return OWN["nll_loss"](input, target, weight, SUM if reduction == MEAN else reduction, ignored)

    values = {"input": input, "target": target, "weight": weight}
    return _pulled(loss, values, ["input"], grad / total.where(total != 0, 1) if reduction == MEAN else grad)[
        0
    ]


def _for_input(gradient: Tensor, input_dtype: dtypes.dtype) -> Tensor:
    """It undoes a softmax's `half_to_float`, which is the only way in which the two dtypes can differ."""
    return gradient.half() if (gradient.dtype, input_dtype) == (dtypes.float32, dtypes.float16) else gradient


@own()
def _softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    return _for_input(output * (grad - (grad * output).sum(dim, True)), input_dtype)


@own()
def _log_softmax_backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Tensor:
    return _for_input(grad - output.exp() * grad.sum(dim, True), input_dtype)


@own()
def threshold_backward(grad: Tensor, input: Tensor, threshold: Number) -> Tensor:
    return grad.to(torch["result_type"](grad, input)).where(~(input <= threshold), 0)


@own()
def sigmoid_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (output * (1 - output)).conj()


@own()
def tanh_backward(grad: Tensor, output: Tensor) -> Tensor:
    return grad * (1 - output * output).conj()


def _require_sign_kept(is_result: bool, slope: float) -> None:
    if is_result and slope < 0:
        raise RuntimeError("with a negative slope, a result does not tell the input's sign; pass the input")


@own()
def leaky_relu_backward(grad: Tensor, input: Tensor, slope: float, is_result: bool) -> Tensor:
    _require_sign_kept(is_result, slope)
    return grad.where(input > 0, grad * slope)


@own()
def elu_backward(
    grad: Tensor, alpha: float, scale: float, inner: float, is_result: bool, given: Tensor
) -> Tensor:
    _require_sign_kept(is_result, alpha)
    below = given + alpha * scale if is_result else alpha * scale * (given.clamp(max=0) * inner).exp()
    return grad * (below * inner).where(given <= 0, scale)


@own()
def native_dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    return grad * mask * scale


@own()
def _prelu_kernel_backward(grad: Tensor, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return grad.where(input > 0, grad * weight), (grad * input).where(~(input > 0), 0)
