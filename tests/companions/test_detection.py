"""torchvision's ops on boxes and regions, against plain loops."""

import math
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import penlight as torch
from penlight.autograd import gradcheck
from penlight.utils._python_dispatch import TorchDispatchMode

ops = torch.ops.torchvision
BINS = (3, 2)
POOLS = {
    "roi_align": lambda x, rois: ops.roi_align(x, rois, 0.5, *BINS, 2, False),
    "aligned": lambda x, rois: ops.roi_align(x, rois, 0.5, *BINS, -1, True),
    "ps_roi_align": lambda x, rois: ops.ps_roi_align(x, rois, 0.5, *BINS, -1)[0],
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, 0.5, *BINS)[0],
    "ps_roi_pool": lambda x, rois: ops.ps_roi_pool(x, rois, 0.5, *BINS)[0],
}


def test_the_ops_exist_only_once_their_library_asks():
    program = (
        "import sys, penlight as torch\n"
        "assert not hasattr(torch.ops.torchvision, 'nms')\n"
        "torch.ops.load_library('a/torchvision/_C.abi3.so')\n"
        "assert torch.ops.torchvision.nms and 'PIL' not in sys.modules\n"
        "assert not hasattr(torch.ops.image, 'read_file')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    for path in ("torchcodec/libtorchcodec_core7.so", "mmcv/_C.so", "torchaudio/lib/torchaudio_prefixctc.so"):
        with pytest.raises(OSError, match="cannot load"):
            torch.ops.load_library(path)


def overlap(a, b):
    both = math.prod(max(0, min(a[at + 2], b[at + 2]) - max(a[at], b[at])) for at in (0, 1))
    either = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - both
    return both / either if either else 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 1])
def test_nms_keeps_the_first_of_equal_scores(rng, dtype, threshold):
    corners = rng.integers(0, 20, (90, 2))
    boxes, scores = (
        np.c_[corners, corners + rng.integers(0, 9, (90, 2))].tolist(),
        rng.integers(0, 30, 90).tolist(),
    )
    kept = []
    for at in sorted(range(90), key=lambda at: -scores[at]):
        if all(overlap(boxes[at], boxes[other]) <= threshold for other in kept):
            kept.append(at)
    assert (
        ops.nms(torch.tensor(boxes, dtype=dtype), torch.tensor(scores, dtype=dtype), threshold).tolist()
        == kept
    )
    assert ops.qnms(torch.tensor(boxes).byte(), torch.tensor(scores).byte(), threshold).tolist() == kept


def test_rotated_overlaps_are_those_of_the_points_inside(rng):
    boxes = np.c_[rng.uniform(-2, 2, (6, 2)), rng.uniform(2, 6, (6, 2)), rng.uniform(-200, 200, 6)]
    y, x = np.mgrid[-7:7:500j, -7:7:500j]
    inside = []
    for left, top, width, height, degrees in boxes:
        point = (x - left - 1j * (y - top)) * np.exp(-1j * np.radians(degrees))
        inside.append((abs(point.real) < width / 2) & (abs(point.imag) < height / 2))
    expected = [[(a & b).sum() / (a | b).sum() for b in inside[:4]] for a in inside]
    assert_allclose(ops.box_iou_rotated(torch.tensor(boxes), torch.tensor(boxes[:4])), expected, atol=3e-3)
    squares = torch.tensor([[0, 0, 2, 2, 0], [0, 0, 2, 2, 45], [2, 0, 2, 2, 90], [0, 0, 0, 0, 0.0]])
    assert_allclose(ops.box_iou_rotated(squares[:1], squares)[0], [1, 0.5**0.5, 0, 0], atol=1e-6)


def bilinear(planes, y, x):
    """With zeros around the image."""
    ys, xs = (np.maximum(0, 1 - abs(np.arange(size) - at)) for size, at in zip(planes.shape[-2:], (y, x)))
    return planes @ xs @ ys


def sampled_bin(planes, box, place, samples, aligned):
    axes = []
    for low, high, bins, at, size in zip(box[1::-1], box[:1:-1], BINS, place, planes.shape[1:]):
        width = (high - low if aligned else max(high - low, 1)) / bins
        count = samples or math.ceil(width)
        points = [low - aligned / 2 + width * (at + (step + 0.5) / count) for step in range(count)]
        axes.append([np.clip(point, 0, size - 1) if -1 <= point <= size else -9 for point in points])
    return np.mean([bilinear(planes, y, x) for y, x in product(*axes)], 0)


def whole_bin(planes, box, place, inclusive):
    box = [int(math.copysign(math.floor(abs(edge) + 0.5), edge)) for edge in box]
    spans = []
    for low, high, bins, at, size in zip(box[1::-1], box[:1:-1], BINS, place, planes.shape[1:]):
        width = max(high - low + inclusive, 1) / bins
        ends = low + math.floor(at * width), low + math.ceil((at + 1) * width)
        spans.append(slice(*np.clip(ends, 0, size - (not inclusive))))
    pixels = planes[:, spans[0], spans[1]]
    return (np.max if inclusive else np.mean)(pixels, (1, 2)) if pixels.size else np.zeros(len(planes))


BIN_OF = {
    "roi_align": lambda *args: sampled_bin(*args, 2, False),
    "aligned": lambda *args: sampled_bin(*args, 0, True),
    "ps_roi_align": lambda *args: sampled_bin(*args, 0, True),
    "roi_pool": lambda *args: whole_bin(*args, True),
    "ps_roi_pool": lambda *args: whole_bin(*args, False),
}


def regions(rng, count):
    """Some reach outside the image, and some are less than a pixel wide."""
    corners = rng.uniform(-5, 12, (count, 2))
    return np.c_[rng.integers(0, 2, count), corners, corners + rng.uniform(0.5, 18, (count, 2))]


@pytest.mark.parametrize("name", POOLS)
def test_pooling_over_regions(rng, name):
    images, rois = rng.normal(size=(2, 66, 6, 7)), regions(rng, 10)
    result = POOLS[name](torch.tensor(images), torch.tensor(rois))
    for (at, (image, *box)), (number, place) in product(enumerate(rois), enumerate(np.ndindex(BINS))):
        planes = images[int(image), number::6] if name.startswith("ps_") else images[int(image)]
        assert_allclose(result[at, :, *place], BIN_OF[name](planes, np.array(box) / 2, place), atol=1e-12)
    strided = torch.tensor(images).float().contiguous(memory_format=torch.channels_last)
    assert_allclose(POOLS[name](strided, torch.tensor(rois).float()), result, atol=1e-4)
    assert POOLS[name](strided.half(), torch.tensor(rois).half()).dtype is torch.float16
    assert POOLS[name](strided, torch.empty(0, 5)).shape == (0, *result.shape[1:])


@pytest.mark.parametrize("name", POOLS)
def test_gradients_of_pooling(rng, name):
    rois = torch.tensor(regions(rng, 4))
    images = torch.tensor(rng.normal(size=(2, 6, 4, 4)), requires_grad=True)
    assert gradcheck(lambda x: POOLS[name](x, rois), images)


@pytest.mark.parametrize("name", POOLS)
def test_wild_regions_end_quickly_and_read_nothing_outside(name):
    images = torch.ones(1, 6, 4, 4, requires_grad=True)
    rois = torch.tensor(
        [[0, -1e30, -1e30, 1e30, 1e30], [0, 1e9, 0, 3e38, 1], [0, 0, 0, math.nan, 2], [0, 0, 0, 2, math.inf]]
    )
    result = POOLS[name](images, rois)
    assert ((result[:2] >= 0) & (result[:2] <= 1)).all() and result[2:].isnan().all()
    result.sum().backward()
    assert images.grad.isfinite().all()
    for image in (1, -1, math.nan):
        with pytest.raises(RuntimeError, match="index of its image"):
            POOLS[name](images, torch.tensor([[image, 0, 0, 2, 2.0]]))


def test_a_quantised_roi_align_rounds_the_real_one(rng):
    integers, rois = (
        torch.tensor(rng.integers(0, 256, (1, 2, 6, 6))).byte(),
        torch.tensor([[3, 5, 4, 14, 20]]).byte(),
    )
    real = ops.roi_align((integers.double() - 9) * 0.1, (rois.double() - 3) * 0.5, 1.0, 2, 2, -1, True)
    result = ops.qroi_align(integers, rois, 0.1, 9, 0.5, 3, 1.0, 2, 2, -1, True)
    assert result.dtype is torch.uint8
    assert_allclose((result.double() - 9) * 0.1, real, atol=0.05001)


def deformable_arguments(rng):
    """The input, weight, offset, mask and bias; then strides, padding, dilations and both groups."""
    shapes = (2, 6, 4, 4), (4, 3, 3, 2), (2, 36, 2, 2), (2, 18, 2, 2), (4,)
    return [torch.tensor(rng.normal(size=shape)) for shape in shapes], (2, 1, 1, 0, 1, 2, 2, 3)


@pytest.mark.parametrize("use_mask", [False, True])
def test_deformable_convolution(rng, use_mask):
    tensors, options = deformable_arguments(rng)
    input, weight, offset, mask, bias = (tensor.numpy() for tensor in tensors)
    expected = np.zeros((2, 4, 2, 2)) + bias[:, None, None]
    for image, filter, y, x, depth, down, across in np.ndindex(*expected.shape, *weight.shape[1:]):
        channel = filter // 2 * 3 + depth
        tap = channel // 2 * 6 + down * 2 + across
        moves = offset[image, 2 * tap : 2 * tap + 2, y, x]
        value = bilinear(input[image, channel], 2 * y - 1 + down + moves[0], x + 2 * across + moves[1])
        expected[image, filter, y, x] += (
            weight[filter, depth, down, across] * value * mask[image, tap, y, x] ** use_mask
        )
    assert_allclose(ops.deform_conv2d(*tensors, *options, use_mask), expected, atol=1e-12)
    assert_allclose(
        ops.deform_conv2d(*(each.float() for each in tensors), *options, use_mask), expected, atol=1e-4
    )

    leaves = [tensor.requires_grad_() for tensor in tensors]
    assert gradcheck(lambda *args: ops.deform_conv2d(*args, *options, use_mask), leaves, fast_mode=True)
    grad = torch.tensor(expected)
    result = ops.deform_conv2d(*leaves, *options, use_mask)
    through = torch.autograd.grad(result, leaves, grad, materialize_grads=True)
    torch.testing.assert_close(ops._deform_conv2d_backward(grad, *leaves, *options, use_mask), through)


def test_bad_arguments_are_named(rng):
    tensors, options = deformable_arguments(rng)
    images, rois = torch.ones(1, 5, 4, 4), torch.zeros(1, 5)
    for call, message in (
        (lambda: ops.nms(rois, rois[0, :1], 0.5), r"\(N, 4\)"),
        (lambda: ops.nms(rois[:, 1:], rois[0], 0.5), "a score for each"),
        (lambda: ops.nms(rois[:, 1:], rois[0, :1].double(), 0.5), "one dtype"),
        (lambda: POOLS["roi_align"](images.long(), rois.long()), "floating-point"),
        (lambda: POOLS["roi_pool"](images[0], rois), "N, C, H, W"),
        (lambda: POOLS["ps_roi_pool"](images, rois), "cannot be shared"),
        (lambda: ops.roi_align(images, rois, 1.0, 2, 2, 2**40, True), "sampling_ratio"),
        (lambda: ops.roi_align(images, rois, 1.0, -2, 2, 2, True), "negative"),
        (lambda: ops._roi_align_backward(images, rois, 1.0, 4, 4, 1, 2, 9, 9, 2, True), "do not fit"),
        (lambda: ops.deform_conv2d(*tensors, 1, *options[1:], True), "offset must have"),
        (lambda: ops.deform_conv2d(*tensors, 0, *options[1:], True), "positive"),
        (lambda: ops.deform_conv2d(*tensors, *options[:-1], 4, True), "groups"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()


def test_a_mode_sees_each_op_whole_and_vmap_loops(rng):
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **kwargs or {})

    stack, rois = torch.tensor(rng.normal(size=(3, 2, 6, 4, 4))), torch.tensor(regions(rng, 4))
    images = stack[0]
    with Watcher():
        POOLS["aligned"](images, rois)
    assert seen == ["torchvision.roi_align.default"]
    mapped = torch.vmap(POOLS["aligned"], (0, None))(stack, rois)
    assert torch.equal(mapped, torch.stack([POOLS["aligned"](each, rois) for each in stack]))
