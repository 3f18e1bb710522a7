"""The tuned factorisations and complex products, at sizes that reach their lanes, leaves and blocks."""

import numpy as np
import pytest

import penlight
from penlight import linalg
from tests.ops import harness

SQUARES = [(1, 1), (37, 3, 3), (19, 16, 16), (3, 17, 17), (2, 70, 70), (211, 211)]
OBLONGS = [(21, 5, 3), (21, 3, 5), (2, 90, 37), (2, 37, 90), (5000, 3), (300, 1), (1, 300)]
pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def noise(shape, dtype, seed=0):
    return penlight.from_numpy(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def definite(shape, dtype):
    a = noise(shape, dtype)
    return a @ a.mT / shape[-1] + penlight.eye(shape[-1], dtype=a.dtype)


def check(function, *inputs):
    """Against the definition, and for equal bits across layouts and thread counts."""
    with harness.threads(1):
        results = harness.tensors(function(*inputs))
    with harness.threads(3):
        for layout in (harness.permuted, harness.stepped):
            harness.assert_same_bits(harness.tensors(function(*map(layout, inputs))), results)
    with harness.portable_kernels():
        references = harness.tensors(function(*inputs))
    for result, reference in zip(results, references, strict=True):
        assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
        actual, expected = result.numpy(), reference.numpy()
        rounding = 0 if expected.dtype.kind == "i" else 500 * np.finfo(expected.dtype).eps
        largest = abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=rounding * largest)


@pytest.mark.parametrize("shape", SQUARES)
def test_cholesky(shape, dtype):
    a = definite(shape, dtype)
    unread = penlight.full_like(a, float("nan")).triu(1)
    check(linalg.cholesky_ex, a + unread)
    check(penlight.cholesky_inverse, linalg.cholesky(a) + unread)
    for fault in (-1.0, float("nan")):
        a[(0,) * (a.ndim - 2)][shape[-1] // 3, shape[-1] // 3] = fault
        check(linalg.cholesky_ex, a)


@pytest.mark.parametrize("shape", SQUARES + OBLONGS)
def test_lu_and_qr(shape, dtype):
    a = noise(shape, dtype)
    for _ in range(2):
        check(linalg.lu_factor_ex, a)
        for mode in ["reduced", "r"] + ["complete"] * (shape[-2] < 1000):
            check(lambda a, mode=mode: linalg.qr(a, mode), a)
        a[..., shape[-1] // 2] = 0


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_qr_of_tiny_and_huge_elements(scale, dtype):
    check(linalg.qr, noise((50, 40), dtype) * (scale if dtype == "float32" else scale**9))


@pytest.mark.parametrize("columns", [1, 7, 150])
@pytest.mark.parametrize("shape", SQUARES)
def test_solving(shape, columns, dtype):
    a, b = definite(shape, dtype), noise((2, *[1] * (len(shape) - 2), shape[-1], columns), dtype)
    for upper, unit in [(False, False), (True, False), (False, True), (True, True)]:
        check(lambda a, b, u=upper, one=unit: linalg.solve_triangular(a, b, upper=u, unitriangular=one), a, b)
    check(linalg.solve_ex, a.roll(1, -2), b)
    check(linalg.lu_solve, *linalg.lu_factor(a.roll(1, -2)), b)


@pytest.mark.parametrize("shape", SQUARES)
def test_determinants(shape, dtype):
    def gradient(a):
        a = a.detach().requires_grad_()
        return penlight.autograd.grad(a.det().sum(), a)

    a = definite(shape, dtype).roll(1, -2) / 2
    for function in (linalg.det, linalg.slogdet, gradient, lambda a: linalg.slogdet(a * 1e30)):
        check(function, a)
    a[..., 0] = 0
    check(linalg.slogdet, a)
    assert linalg.inv_ex(a).info.eq(1).all()


@pytest.mark.parametrize(
    ("left", "right"), [((9, 5), (5, 7)), ((3, 1, 8, 33), (2, 33, 20)), ((4, 6, 5), (5,)), ((6, 0), (0, 3))]
)
def test_complex_products(left, right, dtype):
    a, b = (penlight.complex(noise(shape, dtype), noise(shape, dtype, 1)) for shape in (left, right))
    check(penlight.matmul, a.conj(), b)
    if a.ndim == 2:
        check(lambda a, b: penlight.addmm(a.new_full((1,), 1 + 2j), a, b, beta=0.5, alpha=2), a, b)


def test_gradient_of_cholesky_solve_is_the_sum_over_its_columns(dtype):
    factor, b = linalg.cholesky(definite((2, 9, 9), dtype)).requires_grad_(), noise((9, 3), dtype)
    whole, *columns = (
        penlight.autograd.grad(penlight.cholesky_solve(part, factor).square().sum(), factor)[0]
        for part in (b, *b.split(1, -1))
    )
    harness.assert_close(sum(columns), whole, dtype)


@pytest.mark.parametrize("size", [1, 2, 3, 6, 12])
def test_small_eigenvalues(size, dtype):
    a = noise((45, size, size), dtype)
    a[0], a[1], a[2] = 0, 1, penlight.eye(size).flip(0)
    a[3] = a[3, :1].T @ a[3, :1]
    a[4].diagonal().zero_()
    limits = penlight.finfo(a.dtype)
    for scale in (1, limits.tiny * 1e6, limits.max / 20):
        for triangle in "LU":
            check(lambda a, triangle=triangle: linalg.eigvalsh(a, triangle), a * scale)
    expected = linalg.eigvalsh(a)
    a[5, -1, 0], a[6, 0, 0] = float("nan"), float("inf")
    values = linalg.eigvalsh(a)
    assert values[5:7].isnan().all()
    assert penlight.equal(values[7:], expected[7:])


@pytest.mark.parametrize("shape", SQUARES)
def test_matrix_exp(shape, dtype):
    a = noise(shape, dtype) / shape[-1] ** 0.5
    for scale in (0, 0.01, 2):
        check(linalg.matrix_exp, a * scale)
    a.view(-1)[-1] = float("inf")
    check(linalg.matrix_exp, a)
