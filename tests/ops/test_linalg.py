"""What the table of samples cannot say about linear algebra: constrained gradients, failures and sizes."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import penlight
from penlight import linalg
from tests.ops.harness import assert_close, assert_same_bits, gradients, tensors, weighted_sum
from tests.ops.matrices import regular
from tests.ops.table import call, data
from tests.ops.test_ops import check_slopes


def random(*shape, dtype="float64"):
    return penlight.from_numpy(data(*shape).draw(np.random.default_rng(5), dtype))


def gram(a):
    return a @ a.mH


def sizes(results):
    return [result.abs() for result in results]


def rebuilt(values, vectors):
    return (vectors * values.exp().unsqueeze(-2)) @ linalg.inv(vectors)


def polar_factor(a, full):
    U, S, Vh = linalg.svd(a, full)
    return U[..., : len(S)] @ Vh[..., : len(S), :], S, U[..., : len(S)].abs()


WELL_DEFINED = {
    "cholesky": (lambda a: linalg.cholesky(gram(a)), regular(2, 3, 3)),
    "cholesky upper": (lambda a: linalg.cholesky(gram(a), upper=True), regular(3, 3)),
    "cholesky_solve": (lambda a, b: b.cholesky_solve(a.tril()), regular(3, 3), data(2, 3, 2)),
    "cholesky_inverse": (lambda a: a.triu().cholesky_inverse(True), regular(3, 3)),
    "eigh": (lambda a: sizes(linalg.eigh(a + a.mH)), data(2, 3, 3)),
    "eigvalsh": (lambda a: linalg.eigvalsh(a + a.mH, "U"), data(3, 3)),
    "eig": (lambda a: (rebuilt(*linalg.eig(a)), linalg.eig(a)[1].abs().sum(-1)), data(3, 3)),
    "svd square": (lambda a: polar_factor(a, False), data(3, 3)),
    "svd tall": (lambda a: polar_factor(a, True), data(4, 2)),
    "svd wide": (lambda a: polar_factor(a, False), data(2, 4)),
    "older svd": (lambda a: sizes(a.svd()), data(2, 3, 2)),
    "pinv of low rank": (lambda a, b: linalg.pinv(a @ b, rtol=1e-9), data(4, 2), data(2, 3)),
    "pinv hermitian": (lambda a: linalg.pinv(gram(a), rtol=1e-9, hermitian=True), data(3, 2)),
    "logcumsumexp": (lambda a: a.logcumsumexp(1), data(2, 5)),
    "istft": (lambda a, w: (a * (1 + 1j)).istft(6, 2, window=w.abs()), data(4, 3), data(6)),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", WELL_DEFINED)
def test_first_and_second_gradients(name, dtype):
    function, *inputs = WELL_DEFINED[name]

    def value(arguments):
        return weighted_sum(tensors(arguments.to(function)))

    def slope(arguments):
        return weighted_sum(gradients(value(arguments) ** 2, arguments.inputs, create_graph=True))

    for scalar_of in (value, slope):
        check_slopes(SimpleNamespace(tolerance=1), call(*inputs), dtype, scalar_of)


@pytest.mark.parametrize("function", [linalg.svdvals, linalg.eigvalsh, lambda a: linalg.eigvals(a).real])
def test_equal_values_have_a_gradient_when_their_vectors_go_unused(function):
    a = penlight.eye(3, requires_grad=True)
    function(a).sum().backward()
    assert_close(a.grad, np.eye(3), "float32")


@pytest.mark.parametrize(
    "vectors", [lambda a: linalg.svd(a).U, lambda a: linalg.eigh(a)[1], lambda a: linalg.eig(a)[1]]
)
def test_a_gradient_that_depends_on_a_phase_is_refused(vectors):
    with pytest.raises(RuntimeError, match="phase"):
        vectors(random(3, 3, dtype="complex128").requires_grad_()).imag.sum().backward()


@pytest.mark.parametrize("function", [lambda a: linalg.qr(a, "r").R, lambda a: linalg.qr(a, "complete").Q])
def test_qr_says_when_it_has_no_derivative(function):
    with pytest.raises(RuntimeError, match="no derivative"):
        function(random(4, 2).requires_grad_()).sum().backward()


def test_a_singular_matrix_has_its_cofactors_as_gradient():
    a = penlight.tensor([[[1.0, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]]], requires_grad=True)
    a.det().sum().backward()
    assert_close(a.grad, np.array([[[4.0, -2], [-2, 1]], [[0, 0], [0, 0]], [[4, -3], [-2, 1]]]), "float32")


def test_one_failure_leaves_the_rest_of_a_batch_right():
    a = penlight.tensor([[[4.0, 2], [2, 2]], [[1, 2], [2, 4]], [[0, 0], [0, 1]]])
    inverse, factor = linalg.inv_ex(a), linalg.cholesky_ex(a)
    for result in (inverse, factor, linalg.lu_factor_ex(a), linalg.solve_ex(a, a[..., :0])):
        assert (result.info.tolist(), result.info.dtype) == ([0, 2, 1], penlight.int32)
    assert inverse.inverse[0].tolist() == [[0.5, -0.5], [-0.5, 1]]
    assert not inverse.inverse[1].isfinite().any()
    assert factor.L[0].tolist() == [[2, 0], [1, 1]]
    with pytest.raises(linalg.LinAlgError, match=r"at \(1,\) is singular"):
        linalg.inv(a)


def test_values_that_are_not_finite_never_give_finite_spectra():
    a = penlight.tensor([[[1.0, np.nan], [1, 1]], [[np.nan, 1], [1, 1]]])
    assert linalg.eigvalsh(a).isnan().tolist() == [[False, False], [True, True]]
    a = penlight.tensor([[[2.0, 0], [0, 1]], [[np.inf, 1], [1, 1]]])
    assert_close(linalg.svdvals(a), np.array([[2, 1], [np.nan, np.nan]]), "float32")
    assert linalg.pinv(a)[1].isnan().all()


def test_the_norm_of_complex_numbers_goes_to_a_real_out():
    assert linalg.norm(penlight.tensor([3 + 4j]), out=penlight.empty(0)).item() == 5


def test_cholesky_refuses_nan():
    with pytest.raises(linalg.LinAlgError, match="positive-definite"):
        linalg.cholesky(penlight.tensor([[1.0, 0], [np.nan, 1]]))


def test_a_triangular_solve_reads_one_triangle_and_divides_by_zero():
    a = penlight.tensor([[0.0, 1], [np.nan, 2]])
    assert linalg.solve_triangular(a, penlight.ones(2, 1), upper=True).tolist() == [[np.inf], [0.5]]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_elimination_of_matrices_larger_than_a_block(dtype):
    a = random(90, 75, dtype=dtype)
    for matrix in (a, a.mH):
        packed, pivots = scipy.linalg.lu_factor(matrix.numpy(force=True))
        assert_close(linalg.lu_factor(matrix), (packed, pivots + 1), dtype)
    square, b = a[:75], random(2, 75, 3, dtype=dtype)
    assert_close(square @ linalg.lu_solve(*linalg.lu_factor(square), b), b, dtype)
    for hermitian, matrix in ((False, square + square.mT), (True, square + square.mH)):
        factors = linalg.ldl_factor(matrix, hermitian=hermitian)
        assert_close(matrix @ linalg.ldl_solve(*factors, b, hermitian=hermitian), b, dtype)
    assert_close(
        linalg.householder_product(*a.geqrf()), scipy.linalg.qr(a.numpy(), mode="economic")[0], dtype
    )


def test_matrix_exp_scales_each_matrix_by_itself():
    rotation = np.array([[0.0, 1], [-1, 0]])
    a = np.stack([1e-8 * rotation, 300 * rotation, np.nan * rotation])
    result = penlight.from_numpy(a).matrix_exp()
    np.testing.assert_allclose(result[:2, 0, 1], np.sin([1e-8, 300]), rtol=1e-12)
    assert result[2].isnan().all()


def test_multi_dot_avoids_a_huge_product():
    column = penlight.ones(100_000, 1)
    assert linalg.multi_dot([column, column.T, column]).unique().tolist() == [100_000]


def test_results_are_named_and_can_go_to_out():
    a, outs = random(3, 2), [penlight.empty(0, dtype=penlight.float64) for _ in range(3)]
    result = linalg.svd(a, False, out=outs)
    assert (type(result), result._fields) == (penlight.return_types.linalg_svd, ("U", "S", "Vh"))
    assert result.S is outs[1]
    assert_close(outs[0] * outs[1] @ outs[2], a, "float64")


def test_the_error_type_pickles():
    assert type(pickle.loads(pickle.dumps(linalg.LinAlgError("x")))) is linalg.LinAlgError


@pytest.mark.beyond_torch
def test_bits_do_not_follow_the_threads_of_numpy():
    a, z = (
        penlight.randn(400, 400, dtype=penlight.float64),
        penlight.randn(300, 333, dtype=penlight.complex64),
    )
    square = a @ a.T + penlight.eye(400)

    def results(threads):
        with threadpoolctl.threadpool_limits(threads, "blas"):
            found = [linalg.inv(a), z @ z.mH, linalg.cholesky(square), linalg.eigh(square)]
            found += [linalg.qr(a), linalg.svdvals(z), linalg.slogdet(a), (a / 20).matrix_exp()]
            found += [linalg.lu_factor(a), linalg.solve_triangular(square, a, upper=True)]
            found.append(penlight.conv1d(z[None], z.view(333, 300, 1)))
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            assert {pool["num_threads"] for pool in pools} == {threads}
        return found

    assert_same_bits(results(2), results(1))
