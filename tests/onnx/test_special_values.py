"""NaN, infinities and empty tensors, which ONNX leaves to the runtime."""

import pytest

import penlight as torch
from penlight import inf, nan
from tests.onnx.runtime import check

SPECIAL = torch.tensor([[nan, 1, 2], [1, nan, nan], [inf, 2, nan], [-inf, 0, inf], [inf, 1, inf], [3, 1, 2]])


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.amax(1), x.amin(0, True), x.max(), x.min(), *x.aminmax(dim=-1)),
        lambda x: (x.argmax(1), x.argmin(-1, True), x.argmax(0), x.argmax(), x[1:].argmin(keepdim=True)),
        lambda x: (*x.max(1), *x.min(1, True), x.half().amax(1), x.double().argmax(1)),
        lambda x: (torch.atan2(x, x.flip(1)), torch.atan2(-x, -x)),
    ],
)
def test_nan_and_infinity(function, opset):
    check(function, (torch.randn(4, 3),), (SPECIAL,), opset_version=opset)


def test_the_mean_of_nothing():
    check(lambda x: (x[x > 0].mean(), x[x[:, 0] > 0].mean(0)), (torch.rand(4, 3),), (-torch.rand(2, 3),))
