"""Turns numbers, text, images and sound into TensorBoard's summaries."""

from __future__ import annotations

import io
import wave
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.pr_curve.metadata import create_summary_metadata as pr_metadata
from tensorboard.plugins.scalar.metadata import create_summary_metadata as scalar_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from penlight._core.dtypes import bfloat16
from penlight._core.tensor import Tensor

_GRID_COLUMNS = 8
_FINE_EDGES = 1e-12 * 1.1 ** np.arange(774)  # each a tenth above the last, up to 1e20


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        # Of a copy, so that a logged weight's own memory is not shared with NumPy.
        return (value.float() if value.dtype is bfloat16 else value.detach().clone()).numpy(force=True)
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise NotImplementedError(
            f"expected a tensor, a NumPy array or a number, but got {type(value).__name__}"
        )
    return np.asarray(value)


def _summary(tag: str, **content: Any) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **content)])


def scalar(tag: str, value: Any, as_tensor: bool = False, double: bool = False) -> Summary:
    array = as_array(value)
    if array.size != 1:
        raise AssertionError(f"the scalar {tag!r} must be one number, but has the shape {array.shape}")
    if not as_tensor:
        return _summary(tag, simple_value=array.item())
    number = (np.float64 if double else np.float32)(array.item())
    return _summary(tag, tensor=make_tensor_proto(number), metadata=scalar_metadata(tag, ""))


def text(tag: str, content: str) -> Summary:
    return text_pb(f"{tag}/text_summary", [content])


def histogram(tag: str, values: Any, bins: Any, max_bins: int | None) -> Summary:
    values = as_array(values).astype(float).ravel()
    if values.size == 0:
        raise ValueError(f"the histogram {tag!r} has no values")
    if isinstance(bins, str) and bins == "tensorflow":
        bins = np.concatenate([-_FINE_EDGES[::-1], [0], _FINE_EDGES])
    counts, edges = np.histogram(values, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), -(-len(counts) // max_bins))
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    filled = np.flatnonzero(counts)
    if filled.size == 0:
        raise ValueError(f"no value of the histogram {tag!r} lies in its bins")
    first, end = filled[0], filled[-1] + 1
    # A bucket has only its right edge, so an empty one in front gives the first its left edge.
    buckets = {"bucket": [0, *counts[first:end]], "bucket_limit": edges[first : end + 1]}
    moments = {"num": values.size, "sum": values.sum(), "sum_squares": values @ values}
    return _summary(tag, histo=HistogramProto(min=values.min(), max=values.max(), **moments, **buckets))


def grid(images: Any, dataformats: str, columns: int) -> np.ndarray:
    """The bytes of one image, with a batch laid out in rows."""
    pixels, axes = as_array(images), dataformats.upper()
    if len(set(axes)) != pixels.ndim or not set("HW") <= set(axes) <= set("NCHW"):
        raise AssertionError(f"dataformats {dataformats!r} does not describe the shape {pixels.shape}")
    axes += "".join(axis for axis in "NC" if axis not in axes)
    pixels = pixels.reshape(*pixels.shape, *[1] * (4 - pixels.ndim)).transpose(
        [axes.index(a) for a in "NHWC"]
    )
    if pixels.dtype != np.uint8:
        pixels = (pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    if pixels.shape[-1] == 1:
        pixels = pixels.repeat(3, axis=-1)
    columns = min(len(pixels), columns)
    pixels = np.pad(pixels, [(0, -len(pixels) % columns), (0, 0), (0, 0), (0, 0)])
    return np.vstack([np.hstack(list(row)) for row in np.split(pixels, len(pixels) // columns)])


def image(tag: str, images: Any, dataformats: str) -> Summary:
    pixels = grid(images, dataformats, _GRID_COLUMNS)
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
    sizes = dict(zip(("height", "width", "colorspace"), pixels.shape))
    return _summary(tag, image=Summary.Image(**sizes, encoded_image_string=encoded.getvalue()))


def audio(tag: str, sound: Any, sample_rate: int) -> Summary:
    samples = as_array(sound).squeeze()
    if samples.ndim != 1:
        raise AssertionError(f"the sound {tag!r} must have one channel, but has the shape {samples.shape}")
    with wave.open(encoded := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    sizes = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
    clip = Summary.Audio(**sizes, encoded_audio_string=encoded.getvalue(), content_type="audio/wav")
    return _summary(tag, audio=clip)


def pr_counts(labels: Any, predictions: Any, thresholds: int, weights: Any) -> list[np.ndarray]:
    """True and false positives, true and false negatives, precision and recall, at each threshold."""
    truth, scores = as_array(labels).astype(float).ravel(), as_array(predictions).ravel()
    if truth.shape != scores.shape or not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError("a precision-recall curve needs a prediction from 0 to 1 for each label")
    weight = 1.0 if weights is None else as_array(weights).ravel()
    bins = np.floor(scores * (thresholds - 1)).astype(int)
    hits, misses = (
        np.bincount(bins, each * weight, thresholds)[::-1].cumsum()[::-1] for each in (truth, 1 - truth)
    )
    ratios = [hits / np.maximum(total, 1e-7) for total in (hits + misses, hits[0])]
    return [hits, misses, misses[0] - misses, hits[0] - hits, *ratios]


def pr_curve(tag: str, rows: list[Any]) -> Summary:
    table = np.stack([as_array(row) for row in rows]).astype(np.float32)
    return _summary(tag, tensor=make_tensor_proto(table), metadata=pr_metadata("", "", table.shape[1]))


def settings(values: dict[str, Any], metrics: dict[str, Any], domains: dict[str, list[Any]]) -> list[Summary]:
    """The experiment's columns, and this run's row."""
    columns = [
        hparams.HParam(name, hparams.Discrete(domains[name]) if name in domains else None) for name in values
    ]
    row = {name: value.item() if isinstance(value, Tensor) else value for name, value in values.items()}
    if not all(isinstance(value, int | float | str | np.generic | None) for value in row.values()):
        raise ValueError("a hyperparameter must be a number, a string, a truth value or a tensor")
    return [
        hparams.hparams_config_pb(columns, [hparams.Metric(name) for name in metrics]),
        hparams.hparams_pb({name: value for name, value in row.items() if value is not None}),
    ]
