"""Sobol points beside PyTorch's."""

import pytest


@pytest.mark.parametrize(
    "program",
    [
        "E(40).draw(300)",
        "E(21201).fast_forward(1000).draw(3, dtype=torch.float64)",
        "E(7, True, 5).draw(100)",
        "E(7, True).fast_forward(9).draw(100, dtype=torch.float64)",
        "repr(E(2, True, 0)), repr(E(3))",
        "E(0)",
    ],
)
def test_points(pytorch, program):
    pytorch.check(f"E = torch.quasirandom.SobolEngine; {program}", exact=True)
