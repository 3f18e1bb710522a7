"""`eigh` and `svd` at the sizes that have tuned kernels, on spectra that are hard to iterate on."""

import math

import numpy as np
import pytest

import penlight
from penlight import _C, linalg
from tests.ops import harness


def matrices(rows, columns):
    rng = np.random.default_rng(rows)
    noise, count = rng.standard_normal((rows, columns)), min(rows, columns)
    u, _, vh = np.linalg.svd(noise, full_matrices=False)
    grades = np.logspace(-15, 15, rows)[:, None] * np.logspace(-15, 15, columns)
    band = np.eye(rows, columns, 1) + np.eye(rows, columns, -1)
    kinds = [
        *(noise * scale for scale in (1, 0, 1e-36, 1e35, grades, grades[::-1, ::-1])),
        *(np.ones_like(noise), np.eye(rows, columns), np.eye(rows, columns, 1), band, u @ vh),
        *(noise[:, :3] @ noise[:3], noise * (rng.random(noise.shape) < 0.02), np.triu(noise)),
        u * np.logspace(0, -20, count) @ vh,
        band + np.eye(rows, columns) * abs(np.arange(columns) - columns // 2),
    ]
    return penlight.from_numpy(np.stack(kinds)).float()


def assert_small(error, scale, tolerance):
    assert (error.abs().flatten(1).amax(1) <= tolerance * scale).all()


def assert_orthonormal(columns):
    assert_small(columns.double().mT @ columns.double() - penlight.eye(columns.shape[-1]), 1, 2e-7)


@pytest.mark.parametrize("triangle", "LU")
@pytest.mark.parametrize("size", [33, 64, 150])
def test_eigh(size, triangle):
    given = matrices(size, size)
    half = (given if triangle == "L" else given.mT).double()
    whole = half.tril() + half.tril(-1).mT
    values, vectors = _C.eigh(given, triangle, True)
    exact = linalg.eigvalsh(whole)
    scale = exact.abs().amax(1)
    assert_small(values - exact, scale, 1e-7)
    assert_small(whole @ vectors.double() - vectors.double() * exact[:, None], scale, 3e-7)
    assert_orthonormal(vectors)
    harness.assert_same_bits(linalg.eigvalsh(given, triangle), values)
    with harness.threads(1):
        harness.assert_same_bits(linalg.eigh(harness.stepped(given[0]), triangle)[1], vectors[0])
    harness.assert_same_bits(linalg.eigh(given[0], triangle)[1], vectors[0])


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(33, 33), (40, 71), (96, 48), (150, 150)])
def test_svd(shape, full):
    given, count = matrices(*shape), min(shape)
    u, values, vh = _C.svd(given, full, True)
    exact = linalg.svd(given.double(), full)
    assert (u.shape, vh.shape) == (exact.U.shape, exact.Vh.shape)
    assert_small(values - exact.S, exact.S[:, 0], 1e-7)
    assert_small(u[..., :count] * exact.S[:, None] @ vh[:, :count].double() - given, exact.S[:, 0], 3e-7)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    harness.assert_same_bits(linalg.svdvals(given), values)
    with harness.threads(1):
        harness.assert_same_bits(linalg.svd(harness.stepped(given[0]), full)[0], u[0])
    harness.assert_same_bits(linalg.svd(given[0], full)[2], vh[0])


def test_a_nan_gives_no_finite_spectrum():
    given = penlight.eye(40)
    given[7, 3] = math.nan
    assert linalg.eigvalsh(given, "U").equal(penlight.ones(40))
    assert _C.eigh(given, "L", True) is NotImplemented
    with pytest.raises(linalg.LinAlgError):
        linalg.svd(given)
