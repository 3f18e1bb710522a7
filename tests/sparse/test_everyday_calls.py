"""Calls that programs make on any tensor, beside their dense results."""

import pytest

import penlight as torch
from penlight.testing import assert_close

DENSE = torch.tensor([[0, 1 + 2j, 0], [3, 0, 4j]])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.mH,
        lambda x: x[..., 2],
        lambda x: x.sum(axis=0),
        lambda x: torch.cat([x, x], axis=1),
        lambda x: torch.hstack([x, x]),
        lambda x: torch.vstack([x, x]),
        lambda x: x.new_zeros(4, 2),
        lambda x: x.new_tensor([1, 2]),
        lambda x: x.resolve_conj(),
        lambda x: torch.zeros(2, 3, layout=x.layout),
        lambda x: DENSE.flip(1).mul_(x),
        lambda x: DENSE[:, :2].clone().addmm_(x, DENSE.T, beta=2),
        lambda x: torch.mm(x, DENSE.T, out=DENSE.new_empty(2, 2)),
    ],
)
def test_as_for_a_dense_tensor(call):
    assert_close(call(DENSE.to_sparse()).to_dense(), call(DENSE))


def test_empty_tensors_keep_the_layout():
    made = torch.zeros(2, 3, layout=torch.sparse_csr, dtype=torch.int32)
    for each in (made, torch.empty_like(made), made.new_empty((2, 3))):
        assert (each.layout, each.dtype, each.shape, each._nnz()) == (
            torch.sparse_csr,
            torch.int32,
            (2, 3),
            0,
        )


def test_a_mask_keeps_its_entries_in_their_order():
    mask = torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 1.0, 1.0])
    masked = torch.tensor([5.0, 6.0, 7.0]).sparse_mask(mask)
    assert (masked._indices().tolist(), masked._values().tolist()) == ([[2, 0, 2]], [7, 5, 7])


def test_dtypes():
    x = torch.eye(2, dtype=torch.int32).to_sparse()
    assert (torch.sparse.sum(x, 0).dtype, torch.sparse.sum(x).dtype) == (torch.int32, torch.int64)
    assert torch.sparse.softmax(x, 0, torch.float64).values().tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="bool"):
        x.bool() - x.bool()


@pytest.mark.parametrize("width", [1, 7, 16, 37])
def test_a_product_has_the_same_bits_whether_or_not_the_rows_are_in_order(width):
    torch.manual_seed(0)
    x, dense = (
        torch.randn(300, 90).sub(1).relu().index_fill(0, torch.tensor([0, 299]), 0),
        torch.randn(90, width),
    )
    assert torch.equal(x.to_sparse_csr() @ dense, x.to_sparse_csc() @ dense)
    assert_close(x.to_sparse_csr() @ dense, x @ dense)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: torch.sparse.mm(x, y) ** 2,
        lambda x, y: torch.sparse.mm(torch.sparse.softmax(x, 1), y),
        lambda x, y: torch.sparse.mm(x * x + x, x.t()).to_dense(),
    ],
)
def test_second_gradients_where_places_repeat(function):
    torch.manual_seed(0)
    places = [[1, 0, 1, 1, 0], [2, 1, 0, 2, 2]]
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((5,), (3, 2))]
    assert torch.autograd.gradgradcheck(
        lambda values, y: function(torch.sparse_coo_tensor(places, values), y), given
    )
