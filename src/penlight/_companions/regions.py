"""torchvision's pooling over regions of interest. A region is an image's index and two corners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight._aten.registrations import enter, find_custom
from penlight._backends.cpu.companions import CENTRED, EXCLUSIVE, INCLUSIVE, SAMPLED, pool_regions, widened
from penlight._companions.definitions import check_floats, check_rows, provides
from penlight._core.dtypes import int32
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import OPS

_MOST_SAMPLES = 1 << 12

_GRID = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_SIZES = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_SAMPLING = "int sampling_ratio, bool aligned"


def _check(name: str, given: Tensor, rois: Tensor, samples: int) -> None:
    check_floats(name, given, rois)
    check_rows(name, rois, 5)
    if given.ndim != 4:
        raise RuntimeError(f"{name} needs the shape (N, C, H, W), not {tuple(given.shape)}")
    if samples > _MOST_SAMPLES:
        raise RuntimeError(f"{name}: sampling_ratio can be at most {_MOST_SAMPLES}, not {samples}")


def _pool(
    name: str,
    input: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    binning: int,
    samples: int = 0,
) -> tuple[Tensor, Any]:
    """The result, and for each of its elements the place of the maximum or the channel that was read."""
    _check(name, input, rois, samples)
    by_position = name.startswith("ps_")
    group = height * width if by_position else 1
    if group < 1 or input.shape[1] % group:
        raise RuntimeError(
            f"{name}: {input.shape[1]} channels cannot be shared among {height} x {width} bins"
        )
    sizes = (len(rois), input.shape[1] // group, height, width)
    result, places = pool_regions(
        input, rois, sizes, scale, binning, samples, by_position=by_position, adjoint=False
    )
    if by_position:
        places = (
            OPS["arange"](input.shape[1], dtype=int32, device="cpu")
            .view(sizes[1:])
            .repeat(len(rois), 1, 1, 1)
        )
    return result, places


def _spread(
    name: str, grad: Tensor, rois: Tensor, scale: float, sizes: Sequence[int], binning: int, samples: int = 0
) -> Tensor:
    _check(name, grad, rois, samples)
    by_position = name.startswith("ps_")
    return pool_regions(grad, rois, sizes, scale, binning, samples, by_position=by_position, adjoint=True)[0]


@provides(f"torchvision::roi_align(Tensor input, Tensor rois, {_GRID}, {_SAMPLING}) -> Tensor", on_host=True)
def roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    """The mean of bilinear samples in each bin (He et al., 2017)."""
    return _pool("roi_align", input, rois, scale, height, width, CENTRED if aligned else SAMPLED, samples)[0]


@provides(
    f"torchvision::_roi_align_backward(Tensor grad, Tensor rois, {_GRID}, {_SIZES}, {_SAMPLING}) -> Tensor",
    on_host=True,
)
def _(grad: Tensor, rois: Tensor, scale: float, height: int, width: int, *rest: int) -> Tensor:
    *sizes, samples, aligned = rest
    return _spread("roi_align", grad, rois, scale, sizes, CENTRED if aligned else SAMPLED, samples)


@provides(
    "torchvision::qroi_align(Tensor input, Tensor rois, float input_scale, int input_zero_point, "
    f"float rois_scale, int rois_zero_point, {_GRID}, {_SAMPLING}) -> Tensor",
    on_host=True,
)
def _(
    input: Tensor, rois: Tensor, scale: float, zero: int, rois_scale: float, rois_zero: int, *rest: Any
) -> Tensor:
    """For the integers of quantised tensors. The result has the input's scale, which therefore cancels."""
    if input.shape[:1] != (1,):
        raise RuntimeError(f"a quantised roi_align takes a batch of one image, not {tuple(input.shape)}")
    check_rows("roi_align", rois, 5)
    regions = (rois.double() - rois_zero) * rois_scale
    regions[:, 0] = 0
    return (roi_align(input.double() - zero, regions, *rest) + zero).round().to(input.dtype)


@provides(f"torchvision::roi_pool(Tensor input, Tensor rois, {_GRID}) -> (Tensor, Tensor)", on_host=True)
def _(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The largest pixel in each bin (Girshick, 2015)."""
    return _pool("roi_pool", input, rois, scale, height, width, INCLUSIVE)


@provides(
    f"torchvision::_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, {_GRID}, {_SIZES}) -> Tensor"
)
def _(grad: Tensor, rois: Tensor, argmax: Tensor, *rest: Any) -> Tensor:
    batch, channels, height, width = rest[-4:]
    planes = rois[:, :1].long() * channels + OPS["arange"](channels, device=grad.device)
    size = batch * channels * height * width
    places = (planes[..., None, None] * (height * width) + argmax).where(argmax >= 0, size)
    shares = widened(grad).flatten()
    sums = shares.new_zeros(size + 1).scatter_add_(
        0, places.flatten(), shares
    )  # the last is of the empty bins
    return sums[:size].view(batch, channels, height, width).to(grad.dtype)


@provides(
    f"torchvision::ps_roi_align(Tensor input, Tensor rois, {_GRID}, int sampling_ratio) -> (Tensor, Tensor)",
    on_host=True,
)
def _(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int
) -> tuple[Tensor, Tensor]:
    """`roi_align`, where each bin reads channels of its own."""
    return _pool("ps_roi_align", input, rois, scale, height, width, CENTRED, samples)


@provides(
    "torchvision::_ps_roi_align_backward(Tensor grad, Tensor rois, Tensor channel_mapping, "
    f"{_GRID}, int sampling_ratio, {_SIZES}) -> Tensor",
    on_host=True,
)
def _(grad: Tensor, rois: Tensor, channels: Tensor, scale: float, *rest: int) -> Tensor:
    return _spread("ps_roi_align", grad, rois, scale, rest[-4:], CENTRED, samples=rest[2])


@provides(f"torchvision::ps_roi_pool(Tensor input, Tensor rois, {_GRID}) -> (Tensor, Tensor)", on_host=True)
def _(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The mean of each bin's pixels, in channels of its own (Dai et al., 2016)."""
    return _pool("ps_roi_pool", input, rois, scale, height, width, EXCLUSIVE)


@provides(
    "torchvision::_ps_roi_pool_backward(Tensor grad, Tensor rois, Tensor channel_mapping, "
    f"{_GRID}, {_SIZES}) -> Tensor",
    on_host=True,
)
def _(grad: Tensor, rois: Tensor, channels: Tensor, scale: float, *rest: int) -> Tensor:
    return _spread("ps_roi_pool", grad, rois, scale, rest[-4:], EXCLUSIVE)


def _differentiate(name: str) -> None:
    """Makes the op `_NAME_backward` the derivative. Its parameters' names say what it takes."""
    op, adjoint = find_custom(f"torchvision::{name}"), find_custom(f"torchvision::_{name}_backward")

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        input, rois, *options = inputs
        ctx.save_for_backward(rois, *output[1:] if isinstance(output, tuple) else ())
        ctx.options = dict(zip([each.name for each in op._schema.arguments[2:]], options))
        ctx.options |= zip(("batch_size", "channels", "height", "width"), input.shape)

    def backward(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
        return adjoint(grad, *ctx.saved_tensors, **ctx.options), *[None] * len(op._schema.arguments[1:])

    enter(None, op.rules, "setup_context", setup_context)
    enter(None, op.rules, "backward", backward)


for _name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"):
    _differentiate(_name)
