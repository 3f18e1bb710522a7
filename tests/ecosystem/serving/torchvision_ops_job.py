"""torchvision: suppression of boxes, pooling over regions, and deformable convolution."""

import json

import torch
from torchvision import ops

torch.manual_seed(0)
corners = torch.rand(40, 2) * 12
boxes = torch.cat([corners, corners + 3 + torch.rand(40, 2) * 8], 1)
scores, features = torch.rand(40), torch.rand(1, 8, 24, 24)
out = [ops.box_iou(boxes, boxes).mean().item()]
out += ops.nms(boxes, scores, 0.3).float().tolist()
out += ops.batched_nms(boxes, scores, torch.arange(40) % 2, 0.3)[:8].float().tolist()
for pool in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool):
    out += pool(features, [boxes[:2]], 2)[:, 0].flatten().tolist()
bent = ops.deform_conv2d(
    features, torch.randn(1, 18, 22, 22), torch.rand(2, 8, 3, 3), mask=torch.rand(1, 9, 22, 22)
)
print(json.dumps(out + bent[0, :, 5, 7].tolist()))
