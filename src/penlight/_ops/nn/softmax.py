"""Softmax and its relatives."""

from __future__ import annotations

from collections.abc import Callable

from penlight._core import dtypes
from penlight._core.dtypes import HALVES, dtype
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import require_kind, widened, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.reductions.common import for_accumulation, reduced_dims


def _softmax_rule(name: str) -> Callable[..., Spec]:
    def rule(input: Tensor, dim: int, asked: dtype | None) -> Spec:
        if not isinstance(asked, dtype | None):
            raise TypeError(f"{name}: expected a dtype, but got {asked!r}")
        wrap_dim(dim, input.ndim)
        require_kind(name, asked or input.dtype, "float")
        return Spec(input.shape, asked or input.dtype)

    return rule


def _shifted(input: Array, dim: int) -> tuple[Array, tuple[int, ...]]:
    values, dims = for_accumulation(input, dtypes.float64), reduced_dims(input.ndim, dim)
    return values - values.max(dims, keepdims=True), dims


@primitive(
    _softmax_rule("softmax"),
    "torch Tensor special",
    autocast="cuda:float32",
    batching="along",
    tangent="symmetric",
)
def softmax(xp: ArrayModule, input: Array, dim: int, dtype: dtype | None = None) -> Array:
    """Rescales `exp(input)` to sum to one along `dim`."""
    values, dims = _shifted(input, dim)
    weights = xp.exp(values)
    return weights / weights.sum(dims, keepdims=True)


@primitive(_softmax_rule("log_softmax"), "torch Tensor special", autocast="cuda:float32", batching="along")
def log_softmax(xp: ArrayModule, input: Array, dim: int, dtype: dtype | None = None) -> Array:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    values, dims = _shifted(input, dim)
    return values - xp.log(xp.exp(values).sum(dims, keepdims=True))


@composite()
def _softmax_gradient(grad: Tensor, output: Tensor, dim: int, logarithm: bool) -> Tensor:
    if grad.dtype in HALVES:
        return _softmax_gradient(widened(grad), widened(output), dim, logarithm).to(grad.dtype)
    if logarithm:
        return grad - output.exp() * grad.sum(dim, True)
    return output * (grad - (grad * output).sum(dim, True))


@derivative(softmax, "input")
def _(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return _softmax_gradient(grad, result, dim, False)


@derivative(log_softmax, "input")
def _(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return _softmax_gradient(grad, result, dim, True)


def _guessed_dim(input: Tensor, stacklevel: int) -> int:
    import warnings

    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(
        f"a softmax without dim is deprecated; pass dim={dim} to keep this result", stacklevel=stacklevel
    )
    return dim


@composite("functional:softmax", autocast="cuda:float32")
def _functional_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """Rescales `exp(input)` to sum to one along `dim`."""
    return softmax(input, _guessed_dim(input, _stacklevel) if dim is None else dim, dtype)


@composite("functional:log_softmax", autocast="cuda:float32")
def _functional_log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    return log_softmax(input, _guessed_dim(input, _stacklevel) if dim is None else dim, dtype)


# Libraries that watch calls, such as NNCF, know a function by its name.
_functional_softmax.__name__, _functional_log_softmax.__name__ = "softmax", "log_softmax"


@composite("functional", autocast="cuda:float32")
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtype | None = None
) -> Tensor:
    """The softmax of `-input`."""
    return softmax(-input, _guessed_dim(input, _stacklevel) if dim is None else dim, dtype)
