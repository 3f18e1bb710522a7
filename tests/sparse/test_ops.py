"""Sparse ops against the same ops on dense tensors, and their gradients against differences."""

import pytest

import penlight as torch
from penlight.testing import assert_close
from tests.sparse import programs

SPARSE_ONLY = ("S.", "indices", "values", "coalesce", "sparse", "spmm")
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


@pytest.mark.parametrize("case", [c for c in programs.CASES if not any(word in c for word in SPARSE_ONLY)])
def test_as_on_dense_tensors(case):
    given = programs.operands(torch)[0]
    wanted = programs.evaluate(torch, case, {name: each.to_dense() for name, each in given.items()})
    assert_close(programs.evaluate(torch, case, given).to_dense(), wanted)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        torch.sparse.mm,
        lambda s, x: s @ x,
        lambda s, x: x @ s,
        lambda s, x: (s @ s.t()).to_dense() + x,
        lambda s, x: torch.sparse.mm(s, x, "mean") + torch.sparse.mm(s, x, "amax"),
        lambda s, x: torch.sparse.sampled_addmm(s, x, x.sin(), alpha=2).values(),
        lambda s, x: (torch.sparse.softmax(s, 1) * x + torch.sparse.log_softmax(s, 0)).to_dense(),
        lambda s, x: x + (s * s - s / 2).sin(),
        lambda s, x: s[2].to_dense() * s.sum(0).to_dense() * s.sum() * x,
    ],
)
def test_first_and_second_derivatives(function, layout):
    torch.manual_seed(0)

    def through(values, x):
        repeating = torch.sparse_coo_tensor([[2, 0, 2, 2, 0], [1, 0, 1, 2, 2]], values, (3, 3))
        return function(repeating.to_sparse(layout=layout), x)

    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((5,), (3, 3))]
    assert torch.autograd.gradcheck(through, inputs)
    assert torch.autograd.gradgradcheck(through, inputs)


def test_softmax_leaves_out_what_is_not_stored():
    x = torch.tensor([[0, 1000.0, 1001], [0, 0, 0], [2, 0, 0]])
    wanted = x.where(x != 0, -torch.inf).softmax(1).nan_to_num()
    assert_close(torch.sparse.softmax(x.to_sparse(), 1).to_dense(), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_product_has_the_same_bits_on_any_number_of_threads(dtype):
    torch.manual_seed(0)
    matrix = torch.sparse_coo_tensor(
        torch.randint(900, (2, 9000)), torch.randn(9000), (900, 900), dtype=dtype
    )
    x, before, found = torch.randn(900, 37, dtype=dtype), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append((matrix @ x, torch.sparse.sampled_addmm(matrix, x, x.t()).values()))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *found))
    assert_close(found[0][0], (matrix.double().to_dense() @ x.double()).to(dtype), atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize("case", ["s * 2", "s.clone()", "s.abs()", "s.double()", "s.t()", "s + s"])
def test_a_result_has_indices_and_values_of_its_own(case):
    s = torch.eye(2).to_sparse()
    result = eval(case, {"s": s})
    result._indices().zero_(), result._values().zero_()
    assert s.to_dense().equal(torch.eye(2))


def test_a_huge_shape_takes_no_memory():
    huge = torch.sparse_coo_tensor([[5, 10**9 - 1], [7, 5]], [2.0, 3.0], (10**9, 10**9), requires_grad=True)
    torch.sparse.sum((huge @ huge + huge.t()).relu()).backward()
    assert (huge.grad[5, 7], huge.grad[-1, 5]) == (4, 3)


def test_columns_may_come_in_any_order_unless_invariants_are_checked():
    parts = [0, 3, 3], [2, 0, 2], [1.0, 2.0, 4.0]
    assert torch.sparse_csr_tensor(*parts).square().to_dense().tolist() == [[4, 0, 25], [0, 0, 0]]
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match="order"):
        torch.sparse_csr_tensor(*parts)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.sparse_coo_tensor([[2]], [1.0], (2,)),
        lambda: torch.sparse_coo_tensor([[-1]], [1.0]),
        lambda: torch.sparse_coo_tensor([[0, 1]], [1.0], (2,)),
        lambda: torch.sparse_coo_tensor([0, 1], [1.0, 2.0], (2,)),
        lambda: torch.sparse_coo_tensor([[0]], [1.0], (2, 2)),
        lambda: torch.sparse_csr_tensor([0, 1], [3], [1.0], (1, 3)),
        lambda: torch.sparse_csr_tensor([0, 10**12], [0], [1.0], (1, 3)),
        lambda: torch.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 3)),
        lambda: torch.sparse_csc_tensor([0, 1], [0], [1.0], (1, 3)),
    ],
)
def test_parts_that_do_not_fit_are_refused(make):
    with pytest.raises(RuntimeError, match=r"index|indices"):
        make()


@pytest.mark.parametrize("index", [-1, 10**12])
@pytest.mark.parametrize(
    "case",
    ["s @ x", "x @ s", "s.to_dense()", "x + s", "s * x", "s.t().coalesce()", "s @ s", "s.long() @ x.long()"],
)
def test_an_index_that_was_changed_later_is_caught(case, index):
    s = torch.eye(3).to_sparse()
    s._indices()[1, 0] = index
    with pytest.raises((RuntimeError, IndexError), match=r"index|indices"):
        eval(case, {"s": s, "x": torch.ones(3, 3)})


@pytest.mark.parametrize(
    "case",
    ["s.cos()", "s + 1", "1 / s", "s ** 0", "s.view(9)", "s.softmax(1)", "s == s", "s[1:]",
     "s.numpy()", "torch.add(s, s, out=x)", "torch.conv1d(s, x[None])", "s.requires_grad_().mul_(2)",
     "x.copy_(s)", "s.tolist()", "s.max()",
     "torch.vmap(torch.Tensor.to_sparse)(x)", "x.masked_fill(s.bool(), 1)", "torch.add(x, x, out=s)"],
)  # fmt: skip
def test_other_ops_say_that_they_are_unsupported(case):
    with pytest.raises((RuntimeError, TypeError), match=r"not supported for sparse|vmap"):
        eval(case, {"torch": torch, "s": torch.eye(3).to_sparse(), "x": torch.ones(3, 3)})
