"""torchvision's ops that ONNX has too."""

from __future__ import annotations

import penlight
from penlight.onnx._graph import END, Graph, Unsupported, Value
from penlight.onnx._rules.table import rule


def _single(g: Graph, value: Value) -> Value:
    if value.dtype is penlight.float64:
        raise Unsupported("ONNX computes it only in float32")
    return g.cast(value, penlight.float32)


@rule("torchvision::nms")
def _(g: Graph, boxes: Value, scores: Value, threshold: float) -> Value:
    if not 0 <= (threshold := float(threshold)) <= 1:
        raise Unsupported(f"ONNX takes an iou_threshold from 0 to 1, not {threshold}")
    first, second = (g.slice(_single(g, boxes), 1, start, start + 2, length=2) for start in (0, 2))
    boxes = g.concat([first, g.op("Max", first, second)], 1)  # ONNX would turn an inverted box round
    kept = g.op(
        "NonMaxSuppression",
        g.unsqueeze(boxes, 0),
        g.unsqueeze(_single(g, scores), 0, 1),
        g.sizes([END]),
        g.constant(penlight.tensor([threshold], dtype=penlight.float32)),
        shape=(None, 3),
    )
    return g.op("Gather", kept, g.number(2), axis=1)


@rule("torchvision::roi_align")
def _(
    g: Graph, input: Value, rois: Value, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Value:
    corners, mode = _single(g, rois), "half_pixel" if aligned else "output_half_pixel"
    return g.op(
        "RoiAlign",
        _single(g, input),
        g.slice(corners, 1, 1, 5, length=4),
        g.cast(g.op("Gather", corners, g.number(0), axis=1), penlight.int64),
        output_height=height,
        output_width=width,
        sampling_ratio=max(int(samples), 0),
        spatial_scale=float(scale),
        coordinate_transformation_mode=mode if aligned or g.opset >= 16 else None,
        shape=(rois.shape[0], input.shape[1], int(height), int(width)),
    )
