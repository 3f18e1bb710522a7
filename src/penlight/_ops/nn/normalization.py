"""Layers that bring activations to zero mean and unit variance."""

from __future__ import annotations

from math import inf, nan, prod

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import HALVES
from penlight._core.limits import finfo
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import floating, format_of, require_kind, widened
from penlight._ops.shape.joins import cat

_LARGEST_UNSCALED = 2.0**32


def _wide(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else widened(tensor)


def _check_parameters(name: str, input: Tensor, shape: Ints, **parameters: Tensor | None) -> None:
    """They must have `shape` and one dtype: the input's, or float32 beside a half type."""
    require_kind(name, input.dtype, "float")
    given = {key: tensor for key, tensor in parameters.items() if tensor is not None}
    for key, tensor in given.items():
        if tensor.shape != shape:
            raise RuntimeError(
                f"{name}: an input of shape {tuple(input.shape)} needs {key} of shape {tuple(shape)}, "
                f"but got {tuple(tensor.shape)}"
            )
    types = {tensor.dtype for tensor in given.values()}
    if types - {input.dtype} and not (input.dtype in HALVES and types == {dtypes.float32}):
        found = ", ".join(f"{key} is {tensor.dtype}" for key, tensor in given.items())
        raise RuntimeError(
            f"{name}: the input is {input.dtype}, but {found}; bring them to one dtype with to()"
        )


def _check_has_channels(name: str, input: Tensor) -> None:
    if input.ndim < 2:
        raise RuntimeError(f"{name} needs an input of shape (N, C, ...), but got {tuple(input.shape)}")


def standardized_as_given(input: Tensor, dims: Ints, eps: Tensor | float, centred: bool) -> Tensor:
    values = input - input.mean(dims, True) if centred else input
    return values * ((values * values).mean(dims, True) + eps).rsqrt()


def unit_of(input: Tensor, dims: Ints) -> Tensor:
    """What to divide by before squaring: 1, or for huge values a power of two near the largest."""
    peak = input.detach().abs().amax(dims, True)
    return peak.log2().floor().sub(1).exp2().where((peak > _LARGEST_UNSCALED) & (peak < inf), 1)


@composite()
def _standardized(input: Tensor, dims: Ints, eps: float, centred: bool = True) -> Tensor:
    if not input.numel():
        return standardized_as_given(input, dims, eps, centred)
    unit = unit_of(input, dims)
    scaled_eps = eps / unit / unit  # it can vanish, and a row of equal values needs some
    scaled_eps = scaled_eps.where(unit == 1, scaled_eps.clamp_min(finfo(unit.dtype).tiny ** 0.5))
    return standardized_as_given(input / unit, dims, scaled_eps, centred)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = input if weight is None else input * weight
    return scaled if bias is None else scaled + bias


def _by_channel(values: Tensor, input: Tensor) -> Tensor:
    return values.reshape(input.shape[1], *[1] * (input.ndim - 2))


def _channel_affine(normalized: Tensor, input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """The last step of BatchNorm and GroupNorm, which keep a channels-last input's format."""
    weight, bias = (None if values is None else _by_channel(values, input) for values in (weight, bias))
    format = format_of(input) if input._is_dense() else contiguous_format
    return _affine(normalized, weight, bias).contiguous(format)


def _other_than_channels(input: Tensor) -> tuple[int, ...]:
    return (0, *range(2, input.ndim))


@composite()
def _channel_statistics(input: Tensor) -> tuple[Tensor, Tensor]:
    dims = _other_than_channels(input)
    return input.mean(dims), input.var(dims, correction=0)


@composite()
def _batch_norm(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    eps: float,
) -> Tensor:
    """With `training`, the statistics are the input's own, and the gradient flows through them."""
    if training:
        normalized = _standardized(input, _other_than_channels(input), eps)
    else:
        normalized = (input - _by_channel(mean, input)) * _by_channel((variance + eps).rsqrt(), input)
    return _channel_affine(normalized, input, weight, bias)


def _check_running(name: str, mean: Tensor | None, variance: Tensor | None, updated: bool) -> None:
    if mean is None or variance is None:
        if not updated:
            raise RuntimeError(
                f"{name} needs running_mean and running_var unless it uses the input's statistics"
            )
        if mean is not variance:
            raise ValueError(f"{name} needs both running_mean and running_var, or neither")
    elif (mean.requires_grad or variance.requires_grad) and _C.is_grad_enabled():
        raise RuntimeError(f"{name} gives no gradient to running_mean and running_var; detach() them")
    elif updated and (mean._overlaps_itself() or variance._overlaps_itself()):
        raise RuntimeError(
            f"{name} cannot update running statistics whose elements share memory; clone() them"
        )


def _update_running(running: Tensor, value: Tensor, momentum: float, factor: float = 1.0) -> None:
    running.copy_((widened(running) * (1 - momentum)).add_(value, alpha=momentum * factor))


@composite("functional")
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel over the batch and the positions.

    With `training` it uses the batch's statistics, and moves the running ones towards them by `momentum`; the
    running variance is the unbiased one. Otherwise it uses the running statistics.
    """
    shape = input.shape
    if training and len(shape) > 1 and shape[0] * prod(shape[2:]) == 1:
        raise ValueError(
            f"batch_norm needs more than one value for each channel to train, but got {tuple(shape)}"
        )
    if eps < 0 or (training and eps == 0):
        raise ValueError(
            f"batch_norm needs an eps above 0 to train, and of 0 or more otherwise, but got {eps}"
        )
    return normalize_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)


def normalize_batch(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """`batch_norm` without its checks for arguments that are legal but useless."""
    shape = input.shape
    if shape == (0,):
        return input.clone()
    _check_has_channels("batch_norm", input)
    statistics = {"running_mean": running_mean, "running_var": running_var}
    _check_parameters("batch_norm", input, (shape[1],), weight=weight, bias=bias, **statistics)
    _check_running("batch_norm", running_mean, running_var, training)
    values, weight, bias = widened(input), _wide(weight), _wide(bias)
    if not input.numel():
        return _channel_affine(values.clone(), input, weight, bias).to(input.dtype)
    if not training:
        result = _batch_norm(values, _wide(running_mean), _wide(running_var), weight, bias, False, eps)
        return result.to(input.dtype)
    mean, variance = _channel_statistics(values.detach())
    result = _batch_norm(values, mean, variance, weight, bias, True, eps)
    if running_mean is not None and running_var is not None:
        count = shape[0] * prod(shape[2:])
        _update_running(running_mean, mean, momentum)
        _update_running(running_var, variance, momentum, count / (count - 1) if count > 1 else nan)
    return result.to(input.dtype)


@composite("torch:batch_norm")
def _batch_norm_with_parameters_first(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm` with its arguments in another order."""
    return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@composite("functional torch", autocast="cuda:float32")
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of channels in each sample, then scales and shifts each channel."""
    if input.numel() == num_groups > 0 and input.ndim > 1 and input.shape[1] == num_groups:
        raise ValueError(f"group_norm needs more than one value for each group, but got {tuple(input.shape)}")
    return normalize_groups(input, num_groups, weight, bias, eps)


def normalize_groups(
    input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    _check_has_channels("group_norm", input)
    samples, channels = input.shape[:2]
    if num_groups <= 0 or channels % num_groups:
        raise RuntimeError(f"group_norm cannot divide {channels} channels into {num_groups} equal groups")
    _check_parameters("group_norm", input, (channels,), weight=weight, bias=bias)
    if input.dtype in HALVES:
        layer = group_norm if input.numel() != num_groups else normalize_groups  # only the first has a kernel
        return layer(widened(input), num_groups, _wide(weight), _wide(bias), eps).to(input.dtype)
    groups = input.reshape(samples, num_groups, prod(input.shape[1:]) // num_groups)
    return _channel_affine(_standardized(groups, (2,), eps).reshape(input.shape), input, weight, bias)


@composite("functional")
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of each sample. The running statistics follow the means over the batch."""
    _check_has_channels("instance_norm", input)
    if use_input_stats and prod(input.shape[2:]) == 1:
        raise ValueError(
            f"instance_norm needs more than one position, but got the shape {tuple(input.shape)}"
        )
    statistics = {"running_mean": running_mean, "running_var": running_var}
    _check_parameters("instance_norm", input, (input.shape[1],), weight=weight, bias=bias, **statistics)
    _check_running("instance_norm", running_mean, running_var, use_input_stats)
    input = input.contiguous()
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    result = group_norm(input, max(input.shape[1], 1), weight, bias, eps)
    if running_mean is not None and running_var is not None and input.numel():
        planes = widened(input.detach()).flatten(2)
        _update_running(running_mean, planes.mean(2).mean(0), momentum)
        _update_running(running_var, planes.var(2).mean(0), momentum)
    return result


def _trailing_dims(name: str, input: Tensor, shape: Ints, too_few: type[Exception] = RuntimeError) -> Ints:
    if not shape or input.shape[-len(shape) :] != shape:
        error = too_few if input.ndim < len(shape) else RuntimeError
        raise error(
            f"{name}: normalized_shape must be one or more of the last sizes of {tuple(input.shape)}, "
            f"but got {tuple(shape)}"
        )
    return tuple(range(-len(shape), 0))


@composite("functional torch", autocast="cuda:float32")
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises over the last dimensions, then scales and shifts each element."""
    dims = _trailing_dims("layer_norm", input, normalized_shape)
    _check_parameters("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    if input.dtype in HALVES:
        return layer_norm(widened(input), normalized_shape, _wide(weight), _wide(bias), eps).to(input.dtype)
    return _affine(_standardized(input, dims, eps), weight, bias).contiguous()


@composite("functional torch")
def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divides by the root mean square over the last dimensions. `eps` defaults to machine precision."""
    dims = _trailing_dims("rms_norm", input, normalized_shape, ValueError)
    require_kind("rms_norm", input.dtype, "float complex")
    if weight is not None and weight.shape != normalized_shape:
        raise RuntimeError(f"rms_norm needs a weight of shape {normalized_shape}, not {tuple(weight.shape)}")
    if input.dtype in HALVES:
        return rms_norm(widened(input), normalized_shape, _wide(weight), eps).to(input.dtype)
    if eps is None:
        eps = 2.0**-52 if input.dtype.to_real() is dtypes.float64 else 2.0**-23
    return _affine(_standardized(input, dims, eps, False), weight, None).to(input.dtype).contiguous()


@composite("functional")
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm needs a shape (N, C, L, ...), but got {tuple(input.shape)}")
    require_kind("local_response_norm", input.dtype, "int float")
    if size < 1:
        raise RuntimeError(f"local_response_norm needs a size of 1 or more, but got {size}")
    if not input.numel():
        return input
    values = widened(input) if input.is_floating_point() else input.long()
    before, after = (
        values.new_zeros((input.shape[0], count, *input.shape[2:])) for count in (size // 2, (size - 1) // 2)
    )
    energy = cat([before, values * values, after], 1).unfold(1, size, 1).sum(-1)
    energy = energy / size if input.is_floating_point() else energy // size
    return (values / (k + alpha * energy) ** beta).to(floating(input.dtype))
