"""`linalg.lstsq` against LAPACK's drivers."""

import numpy as np
import pytest
import scipy.linalg

import penlight as torch


def graded(shape, unit):
    rng = np.random.default_rng(shape)
    turn = np.linalg.qr(rng.standard_normal((shape[1], shape[1])))[0]
    A = rng.standard_normal(shape) + unit * rng.standard_normal(shape)
    return A * np.logspace(0, -3, shape[1]) @ turn, rng.standard_normal((shape[0], 2)).astype(A.dtype)


@pytest.mark.parametrize("driver", ["gelsy", "gelsd"])
@pytest.mark.parametrize("unit", [0, 1j])
@pytest.mark.parametrize("shape", [(9, 6), (6, 6), (4, 7), (40, 30), (1, 4), (5, 1)])
def test_ranks_and_solutions(shape, unit, driver):
    A, b = graded(shape, unit)
    for rcond in (0, 1e-12, 0.003, 0.01, 0.03, 0.1, 0.3, 2):
        solution, _, rank, _ = scipy.linalg.lstsq(A, b, rcond, lapack_driver=driver)
        found = torch.linalg.lstsq(torch.tensor(A), torch.tensor(b), rcond, driver=driver)
        assert found.rank == rank
        np.testing.assert_allclose(found.solution, solution, atol=1e-8)


def test_a_batch_of_every_rank_at_any_scale():
    A = torch.tensor([[[0, 0], [0, 0], [0, 0]], [[1, 1], [1, 1], [1, 1]], [[1, 0], [1, 1], [1, 2]]]).double()
    for scale in (1, 1e-200, 1e200):
        found = torch.linalg.lstsq(A * scale, A.new_full((3, 3), 2 * scale))
        assert found.rank.tolist() == [0, 1, 2]
        np.testing.assert_allclose(found.solution, [[0, 0], [1, 1], [2, 0]], atol=1e-12)
