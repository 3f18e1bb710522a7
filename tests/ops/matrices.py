"""Samples of matrices with special properties, for the entries of linear algebra."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

from tests.ops.table import Data

LAPACK = ("float64", "float32", "complex128")


@dataclass(frozen=True)
class Shaped(Data):
    reshape: object

    def draw(self, rng, dtype):
        return np.array(self.reshape(super().draw(rng, dtype)), order="C")


def adjoint(a):
    return a.conj().mT


def _with_heavy_diagonal(a):
    return a + 3 * max(1, a.shape[-1] // 32) * np.eye(*a.shape[-2:])


def _squared(a):
    return a @ adjoint(a) + np.eye(a.shape[-1])


def regular(*shape):
    """Far from singular, as is either triangle."""
    return Shaped(shape, -1.0, 1.0, True, _with_heavy_diagonal)


def definite(*shape):
    """Differences would leave the Hermitian matrices, so test_linalg.py checks these gradients."""
    return Shaped(shape, -1.0, 1.0, False, _squared)


def fixed(*shape):
    return np.random.default_rng(3).uniform(-1, 1, shape)


def each(function, *arrays, ranks=None):
    """Calls a function of single matrices across broadcast batches, and stacks what it returns."""
    ranks = ranks or [2] * len(arrays)
    batch = np.broadcast_shapes(*(a.shape[: a.ndim - rank] for a, rank in zip(arrays, ranks)))
    arrays = [np.broadcast_to(a, batch + a.shape[a.ndim - rank :]) for a, rank in zip(arrays, ranks)]
    results = [function(*(a[at] for a in arrays)) for at in np.ndindex(batch)]

    def stacked(parts):
        return np.reshape(parts, batch + np.shape(parts[0]))

    return tuple(map(stacked, zip(*results))) if isinstance(results[0], tuple) else stacked(results)


def lapack(name, a):
    return get_lapack_funcs(name, (a,))


def close(actual, expected):
    """For the oracles that check what a result must satisfy, because there is more than one right answer."""
    np.testing.assert_allclose(actual, np.broadcast_to(expected, np.shape(actual)), atol=2e-5)
