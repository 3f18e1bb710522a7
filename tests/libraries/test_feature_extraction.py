"""torchvision's and timm's feature extractors, which are built on fx."""

import copy
import io

import pytest
import timm
import torch
import torchvision
from torchvision.models import feature_extraction


def outputs_by_hooks(model, paths, x):
    seen = {}
    for path in paths:
        model.get_submodule(path).register_forward_hook(
            lambda module, args, output, path=path: seen.update({path: output.clone()})
        )
    model(x)
    return seen


@pytest.mark.parametrize(
    ("build", "library", "paths"),
    [
        (torchvision.models.shufflenet_v2_x0_5, feature_extraction, ["conv1.2", "stage3"]),
        (lambda: timm.create_model("test_convnext"), timm.models, ["stem", "stages.2"]),
        (lambda: timm.create_model("test_vit", img_size=64), timm.models, ["blocks.0.attn", "blocks.2"]),
    ],
)
def test_features_are_what_hooks_see(build, library, paths):
    model, x = build().eval(), torch.randn(2, 3, 64, 64)
    extractor = library.create_feature_extractor(copy.deepcopy(model), paths).eval()
    assert len(list(extractor.parameters())) < len(list(model.parameters()))
    torch.save(extractor, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    expected = outputs_by_hooks(model, paths, x)
    for each in (extractor, copy.deepcopy(extractor).eval(), loaded):  # a copy starts in training mode
        torch.testing.assert_close(each(x), expected)
    sum(feature.sum() for feature in extractor.train()(x).values()).backward()
    assert all(parameter.grad is not None for parameter in extractor.parameters())


def test_node_names():
    training, inference = feature_extraction.get_graph_node_names(torchvision.models.resnet18())
    assert training == inference and inference[-3:] == ["avgpool", "flatten", "fc"]
    assert inference[9:12] == ["layer1.0.bn2", "layer1.0.add", "layer1.0.relu_1"]
