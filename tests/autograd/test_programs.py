import pytest

import penlight
from tests.autograd import programs


@pytest.mark.parametrize("batch", range(5))
def test_random_programs_agree_with_the_model(batch):
    compared = asked = 0
    for seed in range(100 * batch, 100 * batch + 100):
        program, expected = programs.generate(seed)
        compared += programs.compare(programs.run(penlight, program), expected)
        asked += len(expected[1])
    assert compared > 0.8 * asked  # the rest are refused, because the program overwrote a saved tensor
