"""Paths that only long or contiguous inputs take give what the general ones do."""

import itertools

import pytest

import penlight
import penlight.nn.functional as F

_NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64", "complex64", "complex128"]
_VALUES = [0.0, -0.0, 0.9, -1.5, 200.0, -300.0, 7e4, -3e9, 1e19, float("inf"), float("nan")] * 7


@pytest.mark.parametrize(("source", "target"), list(itertools.product(_NAMES[:-2], _NAMES)))
def test_a_cast_does_not_depend_on_gaps(source, target):
    dense = penlight.tensor(_VALUES, dtype=penlight.float64).to(getattr(penlight, source))
    spaced, target = penlight.stack([dense, dense], 1)[:, 0], getattr(penlight, target)
    assert dense.to(target).numpy().tobytes() == spaced.to(target).numpy().tobytes()


@pytest.mark.parametrize("place", [0, 4095, 4096, 65535, 65536, 69999])
def test_equal_finds_a_difference_anywhere(place):
    first, second = penlight.zeros(70000), penlight.zeros(70000)
    assert penlight.equal(first, second)
    second[place] = 1
    assert not penlight.equal(first, second)


def test_renorm_with_more_indices_than_rows_leaves_the_unused_rows():
    table = penlight.tensor([[3.0, 4.0], [6.0, 8.0], [0.3, 0.4]])
    penlight.embedding_renorm_(table, penlight.tensor([0, 2, 0, 0]), 1.0, 2.0)
    penlight.testing.assert_close(table, penlight.tensor([[0.6, 0.8], [6.0, 8.0], [0.3, 0.4]]))


def test_multilabel_margin_loss_of_many_classes_is_that_of_each_row():
    random = penlight.Generator().manual_seed(0)
    scores = penlight.randn(16, 300, generator=random)
    targets = penlight.randint(-1, 300, (16, 300), generator=random)
    rows = [F.multilabel_margin_loss(*row) for row in zip(scores, targets, strict=True)]
    found = F.multilabel_margin_loss(scores, targets, reduction="none")
    penlight.testing.assert_close(found, penlight.stack(rows))
