"""torchvision's ops on boxes alone."""

from __future__ import annotations

from penlight._backends.cpu.companions import kept_boxes, turned_overlaps
from penlight._companions.definitions import check_floats, check_rows, provides
from penlight._core.tensor import Tensor


@provides("torchvision::_cuda_version() -> int")
def _cuda_version() -> int:
    """Says that the ops were built against no version of CUDA."""
    return -1


@provides("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", on_host=True)
def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no better kept box overlaps by more than the threshold, best first."""
    check_rows("nms", dets, 4)
    if scores.shape != dets.shape[:1]:
        raise RuntimeError(
            f"nms needs a score for each of {len(dets)} boxes, not the shape {tuple(scores.shape)}"
        )
    if len(dets):
        check_floats("nms", dets, scores)
    order = scores.argsort(descending=True, stable=True)
    return order[kept_boxes(dets[order], iou_threshold)] if len(dets) else order


@provides("torchvision::qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor", on_host=True)
def qnms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """For the integers of quantised tensors. Their scale changes neither an overlap nor the order."""
    return nms(dets.double(), scores.double(), iou_threshold)


@provides("torchvision::box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor", on_host=True)
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The overlap of each pair, in float32. A box is its centre, width, height and angle in degrees."""
    check_floats("box_iou", boxes1, boxes2)
    check_rows("box_iou", boxes1, 5)
    check_rows("box_iou", boxes2, 5)
    return turned_overlaps(boxes1, boxes2)
