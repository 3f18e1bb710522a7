"""torchvision reaches penlight's versions of its ops, with the derivatives and casts that it registers."""

import torch
import torchvision
from torchvision import ops
from torchvision.models import detection


def test_a_detector_takes_a_training_step_and_finds_boxes():
    torch.manual_seed(0)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=2, min_size=64, max_size=64, box_score_thresh=0.0
    )
    images = list(torch.rand(2, 3, 64, 64))
    target = {"boxes": torch.tensor([[8.0, 8, 40, 50]]), "labels": torch.tensor([1])}
    model(images, [target, target])["loss_classifier"].backward()
    assert model.backbone.fpn.layer_blocks[0][0].weight.grad.abs().sum() > 0
    found = model.eval()(images[:1])[0]["boxes"]
    assert len(found) and ops.box_iou(found, found).triu(1).max() <= model.roi_heads.nms_thresh


def test_registered_derivatives():
    torch.manual_seed(0)
    images, boxes = (
        torch.rand(1, 4, 4, 4).double().requires_grad_(),
        [torch.tensor([[0.2, 0, 3, 2.6]]).double()],
    )
    for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
        assert torch.autograd.gradcheck(pool, (images, boxes, 2))
    offset, weight = (torch.rand(shape).double().requires_grad_() for shape in ((1, 8, 3, 3), (2, 4, 2, 2)))
    assert torch.autograd.gradcheck(ops.deform_conv2d, (images, offset, weight))


def test_autocast_mixes_types_and_meta_gives_shapes():
    images, boxes = torch.rand(1, 2, 6, 6).bfloat16(), torch.tensor([[0.0, 1, 1, 5, 4]])
    with torch.autocast("cpu"):
        pooled = ops.roi_align(images, boxes, 2)
        assert torch.is_autocast_enabled("cpu")
    assert torch.equal(pooled, ops.roi_align(images.float(), boxes, 2).bfloat16())
    assert ops.roi_align(images.float().to("meta"), boxes.to("meta"), 3).shape == (1, 2, 3, 3)


def test_an_image_is_written_and_read(tmp_path):
    pixels = torch.randint(256, (3, 5, 7), dtype=torch.uint8)
    torchvision.io.write_png(pixels, tmp_path / "a.png")
    assert torch.equal(torchvision.io.decode_image(tmp_path / "a.png"), pixels)
