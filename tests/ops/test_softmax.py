"""Softmax and cross-entropy at sizes that cross the kernels' blocks, and what their fused forms must keep."""

import subprocess
import sys

import numpy as np
import pytest

import penlight
import penlight.nn.functional as F
from tests.ops import harness
from tests.ops.harness import array, assert_close, assert_same_bits


def normal(*shape, seed=0):
    return penlight.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def with_gradient(function, x, layout=harness.dense):
    x = layout(x).requires_grad_()
    result = function(x)
    return result, penlight.autograd.grad(result, x, layout(normal(*result.shape, seed=1).to(x.dtype)))


def check(function, x):
    with harness.threads(1):
        found = with_gradient(function, x)
    with harness.portable_kernels():
        assert_close(found, with_gradient(function, x.double()), "float32")
    with harness.threads(3):
        assert_same_bits(with_gradient(function, x, harness.permuted), found)


@pytest.mark.parametrize("function", [penlight.softmax, penlight.log_softmax])
@pytest.mark.parametrize(
    "shape", [(3, 9001, 1), (700, 10, 1), (50, 333, 1), (3, 21, 600), (2, 3000, 37), (1, 4000, 1)]
)
def test_softmax_of_large_tensors(function, shape):
    check(lambda x: function(x, 1), normal(*shape) * 3)


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float16])
def test_a_strided_operand_is_copied_in_slices(dtype):
    x = normal(2, 50, 47, 33).to(dtype).transpose(2, 3)
    for dim in range(4):
        assert_same_bits(x.softmax(dim), x.float().contiguous().softmax(dim).to(dtype))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("rows", "classes"), [(3000, 10), (37, 5003)])
def test_cross_entropy_of_large_tensors(rows, classes, reduction):
    target = penlight.from_numpy(np.random.default_rng(0).integers(-1, classes, rows))
    check(
        lambda x: F.cross_entropy(x, target, ignore_index=-1, reduction=reduction), normal(rows, classes) * 3
    )


def test_small_probabilities_keep_their_relative_accuracy():
    x = penlight.linspace(-80, 0, 999)
    np.testing.assert_allclose(array(x.softmax(0)), np.exp(array(x)) / np.exp(array(x)).sum(), rtol=1e-6)


def test_large_scores_do_not_swallow_the_loss():
    scores = penlight.full((1, 2), 1e30)
    assert scores.log_softmax(1).tolist()[0] == pytest.approx([-np.log(2)] * 2)
    assert F.cross_entropy(scores, penlight.tensor([0])).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_ignored_rows_count_for_nothing(loss):
    scores = penlight.tensor([[float("nan"), 0.0], [1.0, 2.0]], requires_grad=True)
    result = loss(scores, penlight.tensor([-100, 1]))
    result.backward()
    assert result.item() == loss(scores[1:], penlight.tensor([1])).item()
    assert scores.grad[0].tolist() == [0, 0]
    assert loss(scores, penlight.tensor([-100, -100])).isnan()


def test_scores_may_change_before_the_backward_pass():
    x, target = normal(4, 3).requires_grad_(), penlight.tensor([0, 1, 2, 0])
    scores = x * 1
    loss = F.cross_entropy(scores, target)
    scores.zero_()
    assert_same_bits(penlight.autograd.grad(loss, x), penlight.autograd.grad(F.cross_entropy(x, target), x))


def test_deprecated_arguments_warn_and_count():
    scores, target = normal(4, 3), penlight.tensor([0, 1, 2, 0])
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert F.nll_loss(scores, target, size_average=False) == F.nll_loss(scores, target, reduction="sum")
    with pytest.warns(UserWarning, match="dim=1"):
        assert_same_bits(F.softmax(scores), scores.softmax(1))


def test_normalising_and_scoring_do_not_import_numpy():
    program = """
import sys, penlight, penlight.nn.functional as F
x, target = penlight.ones(4, 3, requires_grad=True), penlight.tensor([0, 1, 2, 0])
y = F.layer_norm(F.batch_norm(x, penlight.zeros(3), penlight.ones(3), training=True), (3,))
(F.cross_entropy(y, target) + F.nll_loss(y.log_softmax(1), target) + y.mean()).backward()
(y.argmax(1) == target).sum().item()
print("numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("dim", [0, 1])
def test_a_subnormal_probability_keeps_its_logarithm(dim):
    scores = penlight.tensor([[0.0, -95.0], [-95.0, 0.0]])
    assert scores.softmax(dim).log().flatten().tolist() == pytest.approx([0, -95, -95, 0], abs=1e-3)
