"""The Sobol sequence. tests/parity/test_quasirandom.py compares its points with PyTorch's."""

import pytest

import penlight as torch
from penlight.quasirandom import SobolEngine


@pytest.mark.parametrize("scramble", [False, True])
def test_each_stratum_gets_one_point(scramble):
    engine = SobolEngine(9, scramble, seed=3)
    points = engine.draw_base2(6)
    assert (points * 64).long().sort(0).values.equal(torch.arange(64)[:, None].expand(-1, 9))
    assert engine.reset().fast_forward(5).draw(7).equal(points[5:12])
    with pytest.raises(ValueError, match="power of two"):
        engine.draw_base2(3)
