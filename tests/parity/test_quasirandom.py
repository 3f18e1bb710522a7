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
        "e = E(5, True, 1); e.draw(256), e.draw(1), e.fast_forward(70000).draw(9), e.reset().draw(2)",
        "E(2).draw(-1)",
        "E(0)",
    ],
)
def test_points(pytorch, program):
    pytorch.check(f"E = torch.quasirandom.SobolEngine; {program}", exact=True)
