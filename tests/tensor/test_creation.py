"""What the table of samples cannot say about new tensors: their strides, devices and text."""

import itertools
import sys
import threading

import numpy as np
import pytest

import penlight as torch


def test_uninitialised_tensors_have_the_geometry_asked_for():
    like = torch.ones(2, 3, dtype=torch.int8).t()
    made = [
        (torch.empty(3, 2, dtype=torch.int8), (2, 1)),
        (torch.empty_like(like), (1, 3)),
        (torch.empty_like(like, memory_format=torch.contiguous_format), (2, 1)),
        (torch.empty_permuted((3, 2), (1, 0), dtype=torch.int8), (1, 3)),
        (torch.empty_strided((3, 2), (5, 0), dtype=torch.int8), (5, 0)),
        (like.new_empty(3, 2), (2, 1)),
        (like.new_empty_strided((3, 2), (2, 7)), (2, 7)),
    ]
    for tensor, strides in made:
        assert (tensor.shape, tensor.stride(), tensor.dtype) == ((3, 2), strides, torch.int8)


def test_python_types_stand_for_dtypes():
    made = [torch.zeros(1, dtype=kind).dtype for kind in (bool, int, float, complex)]
    assert made == [torch.bool, torch.int64, torch.float64, torch.complex128]


def test_a_default_device_holds_for_one_block_and_one_thread():
    seen = []
    with torch.device("meta"):
        thread = threading.Thread(target=lambda: seen.append(torch.ones(1).is_meta))
        thread.start()
        thread.join()
        seen += [torch.ones(1).is_meta, torch.ones(1, device="cpu").is_meta]
    assert [*seen, torch.ones(1).is_meta] == [False, True, False, False]


def test_what_needs_a_gpu_names_the_extra():
    x = torch.ones(1)
    for mistake in (
        *(x.cuda, x.pin_memory, torch.nn.Linear(1, 1).cuda, torch.cuda.synchronize, torch.cuda.Event),
        *(lambda: torch.ones(1, device="cuda"), lambda: torch.ones(1, pin_memory=True)),
    ):
        with pytest.raises(RuntimeError, match=r"penlight\[cuda\]"):
            mistake()


def test_legacy_types_make_and_recognise_tensors():
    tensor = torch.LongTensor([2, 3])
    assert (tensor.tolist(), tensor.type(), type(tensor)) == ([2, 3], "torch.LongTensor", torch.Tensor)
    assert isinstance(tensor, torch.LongTensor) and not isinstance(tensor, torch.FloatTensor)
    assert torch.LongTensor(2, 3).shape == (2, 3)


def test_a_huge_tensor_is_shown_by_its_edges():
    text = repr(torch.tensor(0.5, dtype=torch.float64).expand(2**40))
    assert (
        text == "tensor([0.5000, 0.5000, 0.5000,  ..., 0.5000, 0.5000, 0.5000],\n       dtype=torch.float64)"
    )


def test_assert_close_says_where_and_by_how_much():
    actual, expected = {"a": [torch.tensor([1.0, 2.0, 3.5])]}, {"a": [torch.tensor([1.0, 2.0, 3.0])]}
    with pytest.raises(AssertionError, match=r"(?s)1 of 3 elements.*0\.5 at index \(2,\).*\['a'\]\[0\]"):
        torch.testing.assert_close(actual, expected)
    with pytest.raises(AssertionError, match=r"^THE VALUES"):
        torch.testing.assert_close(actual, expected, msg=str.upper)


def test_only_rare_functions_need_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    x, special = torch.tensor([0.5], requires_grad=True), torch.special
    for function in (torch.lgamma, torch.digamma, torch.erfinv, special.i0e, special.i1e, special.log_ndtr):
        assert torch.autograd.grad(function(x), x)[0].isfinite()
    for value in (x, x.double(), x.bfloat16()):
        assert special.bessel_j0(value).isfinite() and special.gammainc(value, value).isfinite()
    with pytest.raises(ImportError, match=r"zeta needs SciPy.*penlight\[special\]"):
        special.zeta(x, x)


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_triangle_indices_of_every_small_matrix(name):
    for row, col, offset in itertools.product(range(4), range(4), range(-5, 6)):
        expected = [part.tolist() for part in getattr(np, name)(row, offset, col)]
        assert getattr(torch, name)(row, col, offset).tolist() == expected


def test_impossible_counts_are_refused_at_once():
    with pytest.raises(RuntimeError):
        torch.tril_indices(2**62, 3)
    with pytest.raises(RuntimeError):
        torch.ones(3).tensor_split(2**62)
    assert torch.triu_indices(2**62, 2).tolist() == [[0, 0, 1], [0, 1, 1]]


def test_a_small_triangle_of_a_huge_matrix():
    assert torch.tril_indices(2**40, 2**40, 1 - 2**40).tolist() == [[2**40 - 1], [0]]


def test_a_range_from_a_floating_zero_is_floating():
    steps = torch.arange(0.0, 4)
    steps[1] = 0.5
    assert steps.tolist() == [0, 0.5, 2, 3]
    assert torch.arange(0.0, 8, 2).dtype == torch.float32


@pytest.mark.parametrize(
    "fill",
    [
        lambda out: torch.arange(1, 5, out=out),
        lambda out: torch.linspace(1, 4, 4, out=out),
        lambda out: torch.add(torch.arange(4.0), 1, out=out),
        lambda out: torch.cat([torch.tensor([1.0]), torch.tensor([2.0, 3, 4])], out=out),
    ],
)
def test_a_result_written_into_a_block_stays_inside_it(fill):
    table = torch.full((2, 4), -1.0)
    fill(table[:, :2])
    assert table.tolist() == [[1, 2, -1, -1], [3, 4, -1, -1]]
    for block in (table[:, :1], table[:, :3]):
        with pytest.raises(RuntimeError, match="beside it"):
            fill(block)
    assert table.tolist() == [[1, 2, -1, -1], [3, 4, -1, -1]]


@pytest.mark.parametrize(
    ("dtype", "value"), [(torch.half, -1e9), (torch.bfloat16, -3.4e38), (torch.float, 1e39)]
)
def test_a_fill_value_that_would_become_infinite_is_refused(dtype, value):
    x, mask, index = torch.ones(2, dtype=dtype), torch.tensor([True, False]), torch.tensor([0])
    for fill in (
        lambda value: x.masked_fill(mask, value),
        lambda value: x.clone().masked_fill_(mask, value),
        lambda value: x.clone().fill_(value),
        lambda value: torch.full_like(x, value),
        lambda value: x.index_fill(0, index, value),
        lambda value: x.scatter(0, index, value),
        lambda value: torch.nn.functional.pad(x, (1, 0), value=value),
    ):
        with pytest.raises(RuntimeError, match="out of range"):
            fill(value)
        for fitting in (torch.finfo(dtype).min, float("inf")):
            assert fill(fitting)[0].item() == fitting


@pytest.mark.parametrize("index", [0, slice(None), torch.tensor([True, False]), torch.tensor([0])])
def test_assigning_too_large_a_number_to_halves_gives_infinity_as_in_pytorch(index):
    x = torch.ones(2, dtype=torch.half)
    x[index] = -1e9
    assert x[0].isneginf()
