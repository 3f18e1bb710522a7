"""`lobpcg` against the dense eigensolver."""

import pytest

import penlight as torch
from penlight.testing import assert_close


def definite(*batch):
    factor = torch.randn(*batch, 30, 30, dtype=torch.float64)
    return factor @ factor.mT / 30 + torch.eye(30)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("form", [torch.Tensor.to_dense, torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_a_generalised_problem(form, largest):
    torch.manual_seed(0)
    a, b = definite(), definite()
    values, vectors = torch.lobpcg(form(a), 3, form(b), n=4, iK=torch.eye(30) / 2, largest=largest)
    root = torch.linalg.inv(torch.linalg.cholesky(b))
    wanted = torch.linalg.eigvalsh(root @ a @ root.mT)
    assert_close(values, (wanted.flip(0) if largest else wanted)[:3])
    assert_close(a @ vectors, b @ vectors * values, atol=1e-6, rtol=0)
    assert_close(vectors.mT @ b @ vectors, torch.eye(3).double())


def test_a_batch_in_float32_and_a_repeated_eigenvalue():
    torch.manual_seed(0)
    a = torch.cat((definite(2).float(), torch.eye(30)[None]))
    assert_close(torch.lobpcg(a, 2)[0], torch.linalg.eigvalsh(a).flip(1)[:, :2], atol=1e-4, rtol=1e-4)


def test_the_gradient_of_an_eigenvalue_is_its_vector_times_itself():
    torch.manual_seed(0)
    a = definite().requires_grad_()
    values, vectors = torch.lobpcg(a.detach(), 2, largest=False, tol=1e-12)
    torch.lobpcg(a, 2, largest=False)[0].backward(values)
    assert_close(a.grad, vectors * values @ vectors.mT)


def test_refusals():
    with pytest.raises(ValueError, match="third"):
        torch.lobpcg(torch.eye(5), 2)
    with pytest.raises(ValueError, match="gradients"):
        torch.lobpcg(torch.eye(5).to_sparse().requires_grad_())
    with pytest.raises(torch.linalg.LinAlgError, match="finite"):
        torch.lobpcg(torch.eye(5) * torch.nan)
    with pytest.raises(RuntimeError, match="definite"):
        torch.lobpcg(torch.eye(5), B=-torch.eye(5))
