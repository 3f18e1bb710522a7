"""The quickest cases of `exports.py`, and torchvision's ops in ONNX."""

import pytest
import torch
from torchvision import ops

from tests.libraries import exports
from tests.onnx.runtime import check


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("case", "allowed"),
    [("minilm", ()), ("resnet18", ()), ("swin", ("refused",)), ("mobilevit", ("refused",))],
)
def test_a_file_agrees_at_other_sizes_or_refuses_them(case, allowed):
    found = list(exports.check(case))
    assert [row for row in found if row[1] not in ("agrees", *allowed)] == []
    assert {route for route, outcome, _ in found if outcome == "agrees"} == {"onnx", "pt2"}


def boxes(count):
    """Some are inverted, and some reach beyond an image."""
    corners = torch.rand(count, 2) * 14 - 2
    return torch.cat([corners, corners + torch.rand(count, 2) * 9 - 1], 1)


@pytest.mark.parametrize("threshold", [0, 0.3, 1])
def test_nms(threshold):
    torch.manual_seed(0)
    examples = [(boxes(count), torch.randint(-5, 5, (count,)).float()) for count in (9, 1, 200, 0)]
    check(lambda boxes, scores: boxes[ops.nms(boxes, scores, threshold)], *examples)


def test_a_programs_own_symbolic_for_an_op_of_torchvision_is_not_passed_over():
    example = boxes(3), torch.rand(3)
    torch.onnx.register_custom_op_symbolic("torchvision::nms", lambda g, *args: g.op("mine::Nms", *args), 19)
    try:
        with pytest.raises(torch.onnx.OnnxExporterError, match="symbolic function"):
            torch.onnx.export(lambda *given: ops.nms(*given, 0.5), example, dynamo=False)
    finally:
        torch.onnx.unregister_custom_op_symbolic("torchvision::nms", 19)


@pytest.mark.parametrize(("aligned", "opset"), [(False, 11), (False, 20), (True, 16)])
@pytest.mark.parametrize("samples", [-1, 2])
def test_roi_align(aligned, opset, samples):
    def example(batch, height, width, count):
        regions = torch.cat([torch.randint(batch, (count, 1)).float(), boxes(count)], 1)
        return torch.randn(batch, 3, height, width), regions

    torch.manual_seed(0)
    layer = ops.RoIAlign((2, 3), 0.7, samples, aligned)
    check(layer, example(2, 8, 9, 4), example(3, 5, 12, 60), example(1, 7, 7, 0), opset_version=opset)
